"""`headrace saved-model`: the `show` and `run` commands of saved_model_cli, with its flags."""

import argparse
import ast
import io
import re
import sys
import zipfile
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.formats import files, schemas
from headrace.formats.tensors import dtype_from_enum
from headrace.saving import load, model_files

_FEATURE_LISTS = {float: "float_list", int: "int64_list", bytes: "bytes_list"}


def _tensors(side: str, infos: Any) -> list[str]:
    lines = [f"The given SavedModel SignatureDef contains the following {side}(s):"]
    for key, info in sorted(infos.items()):
        sizes = ", ".join(str(dim.size) for dim in info.tensor_shape.dim)
        lines += [
            f"  {side}s['{key}'] tensor_info:",
            f"      dtype: {schemas.DataType.Name(info.dtype)}",
            f"      shape: {'unknown_rank' if info.tensor_shape.unknown_rank else f'({sizes})'}",
            f"      name: {info.name}",
        ]
    return lines


def _signature(signature: Any) -> list[str]:
    sides = _tensors("input", signature.inputs) + _tensors("output", signature.outputs)
    return [*sides, f"Method name is: {signature.method_name}"]


def _chosen(meta_graphs: Any, options: argparse.Namespace) -> Any:
    signatures = load.choose(meta_graphs, options.tag_set.split(",")).signature_def
    if options.signature_def not in signatures:
        raise ValueError(f"There is no signature {options.signature_def!r}, only {', '.join(sorted(signatures))}")
    return signatures[options.signature_def]


def _show(options: argparse.Namespace) -> None:
    meta_graphs = model_files.read_meta_graphs(options.dir)
    tag_sets = [", ".join(sorted(each.meta_info_def.tags)) for each in meta_graphs]
    if options.all:
        lines = []
        for tags, meta_graph in zip(tag_sets, meta_graphs):
            lines += ["", f"MetaGraphDef with tag-set: '{tags}' contains the following SignatureDefs:"]
            for key, signature in sorted(meta_graph.signature_def.items()):
                lines += ["", f"signature_def['{key}']:", *(f"  {line}" for line in _signature(signature))]
    elif options.tag_set is None:
        lines = ["The given SavedModel contains the following tag-sets:", *map(repr, sorted(tag_sets))]
    elif options.signature_def is None:
        keys = sorted(load.choose(meta_graphs, options.tag_set.split(",")).signature_def)
        lines = ["The given SavedModel MetaGraphDef contains SignatureDefs with the following keys:"]
        lines += [f'SignatureDef key: "{key}"' for key in keys]
    else:
        lines = _signature(_chosen(meta_graphs, options))
    print("\n".join(lines))


def _assignments(text: str) -> list[list[str]]:
    pairs = [item.split("=", 1) for item in text.split(";") if item]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"Inputs are written KEY=VALUE;KEY=VALUE, not {text!r}")
    return pairs


def _from_file(source: str) -> Any:
    """The array in FILE.npy or FILE.npz[NAME]."""
    named = re.fullmatch(r"(.+)\[([^\]]+)\]", source)
    try:
        found = np.load(io.BytesIO(files.read(named[1] if named else source)))
    except (EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} cannot be read as NumPy's .npy or .npz: {error}") from None
    if isinstance(found, np.ndarray):
        return found
    if not (named[2] in found if named else len(found) == 1):
        raise ValueError(f"{source} must name one of its arrays, as FILE[NAME]: {', '.join(found)}")
    return found[named[2] if named else found.files[0]]


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{text[:60]!r} is not a Python literal; put other arrays in a file for --inputs") from None


def _examples(listed: Any) -> list[bytes]:
    if not isinstance(listed, list) or not all(isinstance(features, dict) for features in listed):
        raise ValueError("--input_examples takes a list of dicts for each key")
    return list(map(_example, listed))


def _example(features: dict[str, Any]) -> bytes:
    example = schemas.Example()
    for name, values in features.items():
        if not isinstance(values, list) or not all(isinstance(value, (str, *_FEATURE_LISTS)) for value in values):
            raise ValueError(f"The feature {name!r} must be a list of numbers or strings, not {values!r}")
        values = [value.encode() if isinstance(value, str) else value for value in values]
        feature = example.features.feature[name]
        if kind := next((kind for kind in _FEATURE_LISTS if any(isinstance(value, kind) for value in values)), None):
            getattr(feature, _FEATURE_LISTS[kind]).value.extend(values)
    return example.SerializeToString()


def _array(key: str, value: Any, dtype: Any) -> Any:
    with np.errstate(invalid="ignore"):
        array = np.asarray(value, dtype.numpy)
    if dtype.is_integer and not np.array_equal(array, value):
        raise ValueError(f"The input {key!r} is of type {dtype.name}, which cannot hold the values given")
    return array


def _run(options: argparse.Namespace) -> None:
    signature = _chosen(model_files.read_meta_graphs(options.dir), options)
    given = {key: _from_file(source) for key, source in _assignments(options.inputs)}
    given |= {key: _literal(text) for key, text in _assignments(options.input_exprs)}
    given |= {key: _examples(_literal(text)) for key, text in _assignments(options.input_examples)}
    if given.keys() != signature.inputs.keys():
        raise ValueError(f"The signature takes {sorted(signature.inputs)}, but was given {sorted(given)}")
    arrays = {key: _array(key, given[key], dtype_from_enum(info.dtype)) for key, info in signature.inputs.items()}
    saved = signature.outputs if options.outdir else ()
    paths = {key: files.join(options.outdir, f"{key.replace('/', '_')}.npy") for key in saved}
    if not options.overwrite and (taken := sorted(filter(files.exists, paths.values()))):
        raise ValueError(f"{taken[0]} exists; pass --overwrite to replace it")
    results = load.load(options.dir, options.tag_set.split(",")).signatures[options.signature_def](**arrays)
    for key, value in sorted(results.items()):
        print(f"Result for output key {key}:\n{value.numpy()}")
        if key in paths:
            with files.replacing(paths[key]) as file:
                np.save(file, value.numpy())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("headrace saved-model", description="Shows or runs a SavedModel's signatures.")
    commands = parser.add_subparsers(dest="command", required=True)
    show, run = commands.add_parser("show", help="list signatures"), commands.add_parser("run", help="call one")
    for command in show, run:
        command.add_argument("--dir", required=True, help="the SavedModel's folder")
        command.add_argument("--tag_set", required=command is run, help="tags with commas between, usually 'serve'")
        command.add_argument("--signature_def", required=command is run, help="the signature's key")
    show.add_argument("--all", action="store_true", help="show every signature")
    run.add_argument("--inputs", default="", help="KEY=FILE.npy;KEY=FILE.npz[NAME]")
    run.add_argument("--input_exprs", default="", help="KEY=PYTHON_LITERAL;...")
    run.add_argument("--input_examples", default="", help="KEY=[{'feature': [value, ...]}, ...];...")
    run.add_argument("--outdir", help="a folder for the results, as KEY.npy")
    run.add_argument("--overwrite", action="store_true", help="replace files in --outdir")
    options = parser.parse_args(arguments)
    try:
        (_show if options.command == "show" else _run)(options)
    except (errors.OpError, OSError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        sys.exit(f"headrace saved-model: {error}")

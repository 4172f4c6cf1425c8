"""`headrace compile`: turns a saved model into an object file and a C header."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from headrace.compat.namespace import claim
from headrace.core import errors, nest, shapes
from headrace.core.specs import TensorSpec
from headrace.formats import files
from headrace.function.concrete import output_names
from headrace.function.polymorphic import function
from headrace.saving import load, model_files
from headrace.standalone.library import compile_function
from headrace.standalone.program import Port
from headrace.targets.llvm import machine


def _keras_function(path: str) -> Any:
    claim()
    import keras

    model = keras.saving.load_model(path, compile=False)
    if not getattr(model, "inputs", None):
        raise ValueError(f"{path} does not record its inputs; export it as a SavedModel with an input_signature")
    inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    specs = keras.tree.map_structure(lambda x: TensorSpec(x.shape, x.dtype, x.name), inputs)
    return function(lambda inputs: model(inputs, training=False)).get_concrete_function(specs)


def _traced(path: str, signature: str | None) -> tuple[Any, Any]:
    """The function to compile, and what keeps its variables alive."""
    if path.endswith((".keras", ".h5", ".hdf5")):
        if signature:
            raise ValueError(f"{path} is a Keras model, which has no signatures; leave out --signature")
        return _keras_function(path), None
    if path.endswith(".tflite"):
        from headrace.lite.reading import concrete_function

        return concrete_function(files.read(path), signature), None
    if not model_files.contains_saved_model(path):
        raise ValueError(f"{path} is not a SavedModel, nor a .keras, .h5 or .tflite file")
    model = load.load(path)
    key = signature or model_files.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if key not in model.signatures:
        raise ValueError(f"{path} has no signature {key!r}; choose one of {list(model.signatures)} with --signature")
    return model.signatures[key], model


def _inputs(traced: Any, given: list[str], batch: int) -> list[Port]:
    chosen = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"([1-9]\d*(,[1-9]\d*)*)?", sizes):
            raise ValueError(f"--shape takes NAME=SIZE,SIZE,... with positive sizes, not {text!r}")
        chosen[name] = tuple(map(int, filter(None, sizes.split(","))))
    params = traced.inputs[: len(traced.inputs) - len(traced.captured_inputs)]
    specs = [spec for spec in nest.flatten(traced.structured_input_signature) if isinstance(spec, TensorSpec)]
    names = [spec.name or x.op.name for spec, x in zip(specs, params)]
    if len(specs) != len(params):
        raise ValueError("every input must be a dense tensor")
    if len(params) == 1 and "" in chosen:
        chosen[names[0]] = chosen.pop("")
    if unknown := sorted(chosen.keys() - set(names)):
        raise ValueError(f"there is no input {unknown[0]!r}; the inputs are {names}")
    ports = []
    for name, x in zip(names, params):
        shape = chosen.get(name, (batch, *x._dims[1:]) if x._dims and x._dims[0] is None else x._dims)
        if not shapes.is_known(shape) or not shapes.compatible(shape, x._dims):
            raise ValueError(f"the input {name!r} has shape {x.shape}; give sizes that fit it with --shape")
        if not (x.dtype.is_floating or x.dtype.is_integer or x.dtype.is_bool):
            raise ValueError(f"the input {name!r} is of type {x.dtype.name}, which has no native form")
        ports.append(Port(name, shape, x.dtype.numpy))
    return ports


def compile_model(options: argparse.Namespace) -> None:
    try:
        name = options.name or re.sub(r"\W|^(?=\d)", "_", Path(options.model).resolve().stem, flags=re.ASCII)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or options.batch < 1:
            raise ValueError("--name must be a C identifier, and --batch at least 1")
        target = machine.named(options.target, options.cpu)
        traced, _model = _traced(options.model, options.signature)
        inputs = _inputs(traced, options.shape, options.batch)
        code, header = compile_function(traced, inputs, output_names(traced), name, target)
        files.makedirs(options.output)
        paths = [files.join(options.output, name + suffix) for suffix in (".o", ".h")]
        with files.replacing(paths[0]) as object_file, files.replacing(paths[1]) as header_file:
            object_file.write(code)
            header_file.write(header.encode())
    except (errors.OpError, ValueError, TypeError, RuntimeError, OSError) as error:
        sys.exit(f"headrace compile: {error}")
    print(f"{paths[0]} ({len(code):,} bytes, for {target.triple} {target.cpu})\n{paths[1]}")

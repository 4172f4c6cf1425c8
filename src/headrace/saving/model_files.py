"""The folder of a SavedModel: its names, reading its graphs, and replacing it in one step."""

import contextlib
import ctypes
import os
import pathlib
import re
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from headrace.core import errors
from headrace.formats import bundles, files, schemas

SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT = "saved_model.pb", "saved_model.pbtxt"
SAVED_MODEL_SCHEMA_VERSION = 1
ASSETS_DIRECTORY, ASSETS_KEY = "assets", "saved_model_assets"
VARIABLES_DIRECTORY = VARIABLES_FILENAME = "variables"
DEBUG_DIRECTORY, DEBUG_INFO_FILENAME_PB = "debug", "saved_model_debug_info.pb"
SERVING, TRAINING, GPU, TPU = "serve", "train", "gpu", "tpu"
DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
CLASSIFY_OUTPUT_CLASSES, CLASSIFY_OUTPUT_SCORES = "classes", "scores"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"

INIT_SIGNATURE, MAIN_OP_KEY = "__saved_model_init_op", "saved_model_main_op"
LEGACY_INIT_OP_KEY = "legacy_init_op"
FINGERPRINT = "fingerprint.pb"
_PARTS = {SAVED_MODEL_FILENAME_PB, FINGERPRINT, ASSETS_DIRECTORY, VARIABLES_DIRECTORY}
_TEXT_START = re.compile(rb"(\xef\xbb\xbf)?(#|[a-z_]+ ?[:{]\s)")
_AT_CURRENT_FOLDER, _EXCHANGE = -100, 2  # for Linux's renameat2


def variables_prefix(export_dir: Any) -> str:
    return files.join(export_dir, VARIABLES_DIRECTORY, VARIABLES_FILENAME)


def graph_path(export_dir: Any) -> str | None:
    names = SAVED_MODEL_FILENAME_PB, SAVED_MODEL_FILENAME_PBTXT
    return next(filter(files.exists, [files.join(export_dir, name) for name in names]), None)


def contains_saved_model(export_dir: Any) -> bool:
    """Whether the folder has a SavedModel's main file."""
    return graph_path(export_dir) is not None


def read_message(path: Any, message: Any) -> Any:
    """Fills a message from a binary file, or from a text one."""
    from google.protobuf import text_format

    with bundles.parsing(path := os.fsdecode(path)):
        contents = files.read(path)
        if path.endswith("txt") or _TEXT_START.match(contents):
            text_format.Parse(contents.decode("utf-8-sig"), message)
        else:
            message.ParseFromString(contents)
    return message


def read_model(export_dir: Any) -> Any:
    if (path := graph_path(export_dir)) is None:
        raise OSError(f"{os.fsdecode(export_dir)} is not a SavedModel: it has no {SAVED_MODEL_FILENAME_PB}")
    if not (model := read_message(path, schemas.SavedModel())).meta_graphs:
        raise bundles.damaged(path, "it holds no graph")
    return model


def read_meta_graphs(export_dir: Any) -> Any:
    return read_model(export_dir).meta_graphs


def asset_name(taken: dict[str, str], path: str) -> str:
    """The name of a file in a model's assets. `taken` has each name so far, and the path of its file."""
    name = base = os.path.basename(path)
    while taken.setdefault(name, path) != path:
        name = f"{base}_{len(taken)}" if name == base else f"{name}_"
    return name


def asset_path(export_dir: Any, filename: str) -> str:
    """Where an asset is. Links may lead out of the folder only to where that of the main file does."""
    path = files.join(export_dir, ASSETS_DIRECTORY, filename)
    homes = os.path.realpath(export_dir), os.path.dirname(os.path.realpath(graph_path(export_dir) or export_dir))
    if ".." in filename.split("/") or not any(map(pathlib.Path(os.path.realpath(path)).is_relative_to, homes)):
        raise ValueError(f"the asset {filename!r} lies outside the model's folder")
    return path if "://" in path else os.path.abspath(path)


def _exchange(a: str, b: str) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(
        rename and not rename(_AT_CURRENT_FOLDER, os.fsencode(a), _AT_CURRENT_FOLDER, os.fsencode(b), _EXCHANGE)
    )


@contextlib.contextmanager
def replacing_folder(export_dir: Any) -> Iterator[str]:
    """The folder to write a model to. An older model there stays whole until the new one is.

    A folder that holds other things too, or that this process is in, is written in place, a file at a time.
    """
    path = os.fsdecode(export_dir)
    folder = os.path.realpath(path)
    if not (
        os.path.isfile(os.path.join(path, SAVED_MODEL_FILENAME_PB))
        and _PARTS.issuperset(os.listdir(folder))
        and os.access(os.path.dirname(folder), os.W_OK)
        and not os.path.ismount(folder)
        and not (os.getcwd() + os.sep).startswith(folder + os.sep)
    ):
        yield path
        return
    staged = os.path.join(os.path.dirname(folder), f".partial-{os.urandom(8).hex()}")
    try:
        yield staged
        shutil.copymode(folder, staged)
        if not _exchange(staged, folder):
            files.rename(folder, f"{staged}.old")
            files.rename(staged, folder)
            files.rmtree(f"{staged}.old")
    finally:
        with contextlib.suppress(errors.OpError):
            files.rmtree(staged)

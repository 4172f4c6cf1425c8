"""Writing tensors to a checkpoint's files, and reading them back."""

import contextlib
import os
from typing import Any

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, composed, need_rank, need_shape, op, scalar_shape

_FILES: dict[str, Any] = {"host": True, "stateful": True, "effects": True, "partial": True}
_NAMED = "prefix: string, tensor_names: string, shape_and_slices: string"


def _check_names(prefix: X, names: X, slices: X, count: int) -> None:
    need_rank(prefix, 0, "prefix")
    need_shape(names, (count,), "tensor_names")
    need_shape(slices, (count,), "shape_and_slices")


@op(
    "SaveV2",
    f"{_NAMED}, tensors: *dtypes -> ",
    lambda prefix, names, slices, tensors: _check_names(prefix, names, slices, len(tensors)),
    **_FILES,
)
def _save(prefix: X, names: X, slices: X, tensors: list[X]) -> None:
    from headrace.formats import bundles

    if not all(hasattr(tensor, "flat") for tensor in tensors):
        raise Fault("a resource or variant tensor cannot be saved")
    try:
        bundles.write(os.fsdecode(prefix.item()), zip(map(bytes.decode, names), map(bytes.decode, slices), tensors))
    except ValueError as error:
        raise Fault(str(error)) from None


def _restore_shapes(prefix: X, names: X, slices: X, *, dtypes: Any) -> list[None]:
    _check_names(prefix, names, slices, len(dtypes))
    return [None] * len(dtypes)


def _as_saved(reader: Any, name: bytes, part: bytes, dtype: Any) -> X:
    try:
        array = reader.read(name.decode(), part.decode())
    except ValueError as error:
        raise Fault(str(error)) from None
    if dtypes.as_dtype(array.dtype) is not dtype:
        raise Fault(f"{name.decode()} is {dtypes.as_dtype(array.dtype).name} in the checkpoint, not {dtype.name}")
    return array


@op("RestoreV2", f"{_NAMED} -> tensors: *dtypes", _restore_shapes, **_FILES)
def _restore(prefix: X, names: X, slices: X, *, dtypes: Any) -> list[X]:
    from headrace.formats import bundles

    reader = bundles.open_checkpoint(prefix.item())
    return [_as_saved(reader, *wanted) for wanted in zip(names, slices, dtypes)]


@op("ShardedFilename", "basename: string, shard: int32, num_shards: int32 -> filename: string", scalar_shape, host=True)
def _sharded_filename(basename: X, shard: X, count: X) -> X:
    return b"%s-%05d-of-%05d" % (basename.item(), shard.item(), count.item())


def _merge_shape(prefixes: X, destination: X, **_: Any) -> None:
    need_rank(prefixes, 1, "checkpoint_prefixes")
    need_rank(destination, 0, "destination_prefix")


@op("MergeV2Checkpoints", "checkpoint_prefixes: string, destination_prefix: string -> ", _merge_shape, **_FILES)
def _merge(prefixes: X, destination: X, *, delete_old_dirs: bool = True, allow_missing_files: bool = False) -> None:
    from headrace.formats import bundles, files

    paths, target = list(map(os.fsdecode, prefixes)), os.fsdecode(destination.item())
    paths = [path for path in paths if not allow_missing_files or files.exists(f"{path}.index")]
    try:
        bundles.write(target, (entry for path in paths for entry in bundles.CheckpointReader(path).entries()))
    except ValueError as error:
        raise Fault(str(error)) from None
    for path in set(paths) - {target}:
        bundles.remove(path)
        if delete_old_dirs and os.path.dirname(path) != os.path.dirname(target):
            with contextlib.suppress(OSError):  # it holds other files too
                os.rmdir(os.path.dirname(path))


# The ops of the oldest savers. They read either format, and write today's.


@composed("Save", "filename: string, tensor_names: string, data: *T -> ")
def _save_whole(filename: X, names: X, tensors: list[X]) -> None:
    raw.SaveV2(filename, names, [""] * len(tensors), tensors)


@composed("SaveSlices", "filename: string, tensor_names: string, shapes_and_slices: string, data: *T -> ")
def _save_slices(filename: X, names: X, slices: X, tensors: list[X]) -> None:
    raw.SaveV2(filename, names, slices, tensors)


@composed("RestoreSlice", "file_pattern: string, tensor_name: string, shape_and_slice: string -> tensor: dt")
def _restore_slice(pattern: X, name: X, part: X, *, dt: Any, preferred_shard: int = -1) -> X:
    return raw.RestoreV2(pattern, raw.Reshape(name, [1]), raw.Reshape(part, [1]), dtypes=[dt])[0]


@composed("Restore", "file_pattern: string, tensor_name: string -> tensor: dt")
def _restore_whole(pattern: X, name: X, *, dt: Any, preferred_shard: int = -1) -> X:
    return raw.RestoreSlice(pattern, name, "", dt=dt)

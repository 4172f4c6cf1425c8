"""Saved datasets and snapshots, in TensorFlow's layout.

A folder holds `snapshot.metadata`, which names the run that finished last, and `RUN/NNNNNNNN.shard/*.snapshot`:
TFRecord files of TensorProtos. The metadata is written last, so a run that did not finish is never read.
"""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from typing import Any

from headrace.core import context, dtypes, errors, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.data import caching, record_files
from headrace.data.dataset import DatasetV2, made
from headrace.data.elements import NoneTensorSpec, int64, trace_scalar
from headrace.data.mapping import bound
from headrace.data.reader import Reader, Source, Streamed, Tuning, core_count
from headrace.formats import files, records, schemas, wire
from headrace.function.tracing import tensors_in
from headrace.ops.dispatch import values_of
from headrace.saving import structures

_METADATA, _SPEC = "snapshot.metadata", "dataset_spec.pb"


@functools.cache
def _metadata() -> Any:
    fields = "string run_id 2, int64 microseconds 3, int64 version 4, *int32 dtypes 5, int64 count 6, bool whole 1000"
    return wire.message_classes({"Metadata": fields})["Metadata"]


def _parsed(kind: Any, path: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(files.read(path))
    except DecodeError:
        raise errors.DataLossError(None, None, f"{path} is damaged") from None


def _compression(name: Any) -> str:
    if name == "SNAPPY":
        raise NotImplementedError("SNAPPY compression is not implemented; use GZIP or none")
    return records.TFRecordOptions.get_compression_type_string(None if name in ("AUTO", "NONE") else name)


def _shard_of(dataset: DatasetV2, shard_func: Any) -> Any:
    if shard_func is None:
        return None
    traced = trace_scalar(lambda *args: int64(shard_func(*args)), dataset.element_spec, dtypes.int64, "shard_func")
    return bound(traced.subgraph, values_of(traced.captured_inputs))


def _written(reader: Reader, spec: Any, folder: str, compression: str, shard_of: Any) -> Iterator[Any]:
    """The reader's runs, each once it is written."""
    kinds = [int(part.dtype) for part in tensors_in(spec)]
    about = _metadata()(run_id=str(int.from_bytes(os.urandom(8))), version=2, dtypes=kinds, whole=True)
    run_folder, writers = files.join(folder, about.run_id), dict[int, Any]()
    files.makedirs(run_folder)
    try:
        with contextlib.ExitStack() as stack:
            while (run := reader.read()) is not None:
                for shard, part in [(int(shard_of(x)[0]), [x]) for x in run] if shard_of else [(0, run)]:
                    if shard not in writers:
                        path = files.join(run_folder, f"{shard:08}.shard", "00000000.snapshot")
                        writers[shard] = stack.enter_context(records.replacing(path, compression))
                    record_files.write_run(writers[shard], part)
                about.count += len(run)
                yield run
    except BaseException:
        files.rmtree(run_folder)
        raise
    about.microseconds = time.time_ns() // 1000
    files.write(files.join(folder, _METADATA), about.SerializeToString())


def save(
    dataset: DatasetV2, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None
) -> None:
    """Writes a dataset's elements to a folder."""
    if not context.executing_eagerly():
        raise NotImplementedError("A dataset can only be saved eagerly")
    spec, reader = dataset.element_spec, dataset._handle._value.open(Tuning())
    plain = nest.map_structure(lambda leaf: None if type(leaf) is NoneTensorSpec else leaf, spec)
    encoded = schemas.StructuredValue(**structures.encode(plain)).SerializeToString()
    try:
        for _ in _written(reader, spec, os.fsdecode(path), _compression(compression), _shard_of(dataset, shard_func)):
            pass
    except errors.Fault as fault:
        raise fault.public("SaveDataset", errors.user_site()) from None
    files.write(files.join(path, _SPEC), encoded)


def load(
    path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None, wait: bool = False
) -> DatasetV2:
    """A dataset that was saved in a folder."""
    while wait and not files.exists(files.join(path, _SPEC)):
        time.sleep(0.5)
    if element_spec is None:
        saved = structures.decode(_parsed(schemas.StructuredValue, files.join(path, _SPEC)))
        element_spec = nest.map_structure(lambda leaf: NoneTensorSpec() if leaf is None else leaf, saved)
    about, parts = _parsed(_metadata(), files.join(path, _METADATA)), tensors_in(element_spec)
    if not about.whole:
        raise errors.NotFoundError(None, None, f"The dataset in {path} was never finished")
    if list(about.dtypes) != [int(part.dtype) for part in parts]:
        raise errors.InvalidArgumentError(None, None, f"The elements in {path} do not have the types {element_spec}")
    kind, run_folder = _compression(compression), files.join(path, about.run_id)
    folders = [files.join(run_folder, name) for name in sorted(files.listdir(run_folder))] if about.count else []

    def shard(folder: Any) -> DatasetV2:
        names = raw.MatchingFiles(folder + "/*.snapshot")
        return made("Load", raw.SnapshotChunkDataset(names, width=len(parts), compression=kind), element_spec)

    shards = DatasetV2.from_tensor_slices(convert_to_tensor(folders, dtypes.string)).map(shard)
    if reader_func is not None:
        dataset = reader_func(shards)
    else:
        dataset = shards.interleave(lambda x: x, core_count())._then("AssertCardinality", int64(about.count))
    return dataset._derived("Load", dataset._handle)


def snapshot(dataset: DatasetV2, path: Any, compression: Any, reader_func: Any, shard_func: Any) -> DatasetV2:
    spec, shard_of = dataset.element_spec, _shard_of(dataset, shard_func)
    kind = _compression(None if compression == "SNAPPY" else compression)  # nothing else reads these files

    def start(source: Source, root: bytes, tuning: Tuning) -> Reader:
        folder = files.join(root, f"{caching.fingerprint(source)}{kind}")
        if not files.exists(files.join(folder, _METADATA)):
            return Streamed(_written(source.open(tuning), spec, folder, kind, shard_of))
        with context.eager_mode():
            return Streamed(iter(load(folder, spec, kind, reader_func)._handle._value.open(tuning).read, None))

    return dataset._derived("Map", raw.SnapshotDatasetV2(dataset._handle, os.fsdecode(path), start=start))

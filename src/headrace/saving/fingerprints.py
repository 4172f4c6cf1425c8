"""fingerprint.pb, whose hashes identify a SavedModel."""

import dataclasses
import os
from typing import Any

import numpy as np

from headrace.formats import files, schemas
from headrace.ops.hashing import fingerprints
from headrace.saving import model_files

_HASHES = ("graph_def_program_hash", "signature_def_hash", "saved_object_graph_hash", "checkpoint_hash")
_VERSION = 1


@dataclasses.dataclass(repr=False)
class Fingerprint:
    """Hashes of a SavedModel and of its parts."""

    saved_model_checksum: int | None = None
    graph_def_program_hash: int | None = None
    signature_def_hash: int | None = None
    saved_object_graph_hash: int | None = None
    checkpoint_hash: int | None = None
    version: Any = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_proto(cls, proto: Any) -> "Fingerprint":
        """The fingerprint in a FingerprintDef, or in its bytes."""
        proto = schemas.FingerprintDef.FromString(proto) if isinstance(proto, bytes) else proto
        if not hasattr(proto, "saved_model_checksum"):
            raise ValueError(f"A fingerprint is made from a FingerprintDef, not from {type(proto).__name__}")
        return cls(*[getattr(proto, field.name) for field in dataclasses.fields(cls)])

    def singleprint(self) -> str:
        """One string that identifies the model."""
        hashes = [getattr(self, name) for name in _HASHES]
        if None in hashes:
            raise ValueError(f"{self!r} lacks some of its hashes")
        return "/".join(map(str, hashes))

    def __str__(self) -> str:
        lines = [f"  {name}: {getattr(self, name)}" for name in ("saved_model_checksum", *_HASHES)]
        return "\n".join(["SavedModel Fingerprint", *lines])

    def __repr__(self) -> str:
        return f"Fingerprint({', '.join(str(getattr(self, name)) for name in ('saved_model_checksum', *_HASHES))})"


def write_fingerprint(folder: str, model: Any, serialized: bytes) -> None:
    meta_graph = model.meta_graphs[0]
    parts = (
        meta_graph.graph_def,
        schemas.MetaGraphDef(signature_def=meta_graph.signature_def),
        meta_graph.object_graph_def,
    )
    texts = [serialized, *(part.SerializeToString(deterministic=True) for part in parts)]
    texts.append(files.read(f"{model_files.variables_prefix(folder)}.index"))
    hashes = dict(
        zip(("saved_model_checksum", *_HASHES), fingerprints(np.array(texts, object)).view(np.uint64).tolist())
    )
    proto = schemas.FingerprintDef(version={"producer": _VERSION}, **hashes)
    files.write(files.join(folder, model_files.FINGERPRINT), proto.SerializeToString())


def read_fingerprint(export_dir: Any) -> Fingerprint:
    """The fingerprint that was saved with a model."""
    if not files.exists(path := files.join(export_dir, model_files.FINGERPRINT)):
        raise FileNotFoundError(f"{os.fsdecode(export_dir)} has no {model_files.FINGERPRINT}")
    return Fingerprint.from_proto(model_files.read_message(path, schemas.FingerprintDef()))

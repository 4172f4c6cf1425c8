"""A running pipeline's position as bytes for a checkpoint: JSON, with arrays as TensorProtos."""

import base64
import collections
import json
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.errors import Fault
from headrace.data.reader import Cursor, Nested, Reader, Source, in_memory
from headrace.data.runs import Rows
from headrace.formats.arrays import parse_array, serialize_array


def _encoded(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Reader):
        return _position(value)
    if isinstance(value, list | tuple | collections.deque):
        return [_encoded(item) for item in value]
    if isinstance(value, np.ndarray):
        return {"array": base64.b64encode(serialize_array(value)).decode()}
    if isinstance(value, dict):
        return {"pairs": _encoded(list(value.items()))}
    if isinstance(value, Rows):
        return {"rows": _encoded(value.arrays())}
    if isinstance(value, Source) and value.stored is not None:
        return {"dataset": _encoded(value.stored)}
    if isinstance(value, Exception):
        return {"failure": value.problem if isinstance(value, Fault) else str(value)}
    raise Fault(f"an iterator that holds a {type(value).__name__} cannot be saved", running=errors.UnimplementedError)


_DECODERS: dict[str, Any] = {
    "array": lambda text: parse_array(base64.b64decode(text)),
    "pairs": dict,
    "rows": Rows,
    "dataset": in_memory,
    "failure": Fault,
}


def _decoded(data: Any) -> Any:
    if isinstance(data, dict):
        ((kind, content),) = data.items()
        return _DECODERS[kind](_decoded(content))
    return [_decoded(item) for item in data] if isinstance(data, list) else data


def _position(reader: Reader) -> dict[str, Any]:
    reader.settle()
    found = {name: _encoded(getattr(reader, name)) for name in reader.saved}
    found |= {"stage": type(reader).__name__, "held": _encoded(reader.held and reader.held[reader.at :])}
    if isinstance(reader, Nested) and reader.inner is not None:
        found["start"] = _encoded([reader.element, reader.first_seeds, reader.source.seeds])
    return found


def _move(reader: Reader, position: dict[str, Any]) -> None:
    """Takes a reader that has read nothing to a saved position."""
    if position["stage"] != type(reader).__name__:
        raise ValueError(f"it has a {position['stage']} stage where this one has {type(reader).__name__}")
    element, first_seeds, seeds = _decoded(position.get("start", [None] * 3))
    if isinstance(reader, Nested) and element is not None:
        reader.start(element, first_seeds)
    for name in ("held", *reader.saved):
        current = getattr(reader, name)
        if isinstance(current, Reader):
            _move(current, position[name])
        elif isinstance(current, list) and current and isinstance(current[0], Reader):
            for child, data in zip(current, position[name], strict=True):
                _move(child, data)
        else:
            setattr(reader, name, _decoded(position[name]))
    if isinstance(reader, Nested) and element is not None:
        reader.source.seeds = seeds


def save(cursor: Cursor) -> bytes:
    with cursor.lock:
        return json.dumps(_position(cursor.root)).encode()


def restore(cursor: Cursor, data: bytes) -> None:
    with cursor.lock:
        root = cursor.new_root()
        try:
            _move(root, json.loads(data))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Fault(f"the saved position is not one of this pipeline: {error}") from None
        cursor.root = root

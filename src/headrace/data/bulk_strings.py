"""Rules for vectorising the ops that parse, cut and join strings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.data.uneven import Value, lengths_of, need, owners_of
from headrace.function.batching import Call
from headrace.ops.dispatch import execute


def _on_flat(call: Call) -> list[Any]:
    """The op on all the strings of its first input as one vector."""
    return execute(call.op_def, [raw.Reshape(call.inputs[0], [-1]), *call.others()], dict(call.attrs))


def _parse_with_lists(call: Call, lists: list[int]) -> list[Any]:
    """Parses the dense features at these places as ragged ones, which come last. Else they would be padded."""
    names, sparse_keys, dense_keys, ragged_keys, *defaults = call.others()
    keys: Any = constant_value(dense_keys)
    need(keys is not None and ragged_keys.ndim == 1 and all(defaults[at].shape.num_elements() == 1 for at in lists))
    fixed, attrs = [at for at in range(len(defaults)) if at not in lists], call.attrs
    return call.again(
        *(call.inputs[0], names, sparse_keys, keys[fixed], raw.ConcatV2([ragged_keys, keys[lists]], 0)),
        [defaults[at] for at in fixed],
        dense_shapes=[attrs["dense_shapes"][at] for at in fixed],
        ragged_value_types=[*attrs["ragged_value_types"], *[defaults[at].dtype for at in lists]],
        ragged_split_types=[*attrs["ragged_split_types"], *[dtypes.int64] * len(lists)],
    )


def _parse(call: Call) -> list[Value]:
    records, shapes, sparse = call.inputs[0], call.attrs["dense_shapes"], call.attrs["num_sparse"]
    lists, ragged = [at for at, shape in enumerate(shapes) if None in shape], len(call.attrs["ragged_value_types"])
    need(None not in records._dims[1:] and all(len(shapes[at]) == 1 for at in lists))
    need(records.ndim == 1 or not (sparse or ragged or lists))
    results = iter(_parse_with_lists(call, lists) if lists else _on_flat(call))
    counts = sparse, sparse, sparse, len(shapes) - len(lists), ragged + len(lists), ragged + len(lists)
    indices, values, _, fixed, items, splits = ([next(results) for _ in range(count)] for count in counts)
    owners = [each[:, 0] for each in indices]
    dense = [Value(raw.Reshape(y, [call.count, *records._dims[1:], *y._dims[1:]]), True) for y in fixed]
    rows = [Value(y, True, owners_of(bounds[1:])) for y, bounds in zip(items, splits)]
    for at, row in zip(lists, rows[ragged:]):
        dense.insert(at, row)
    return [
        *[Value(y[:, 1:], True, each) for y, each in zip(indices, owners)],
        *[Value(y, True, each) for y, each in zip(values, owners)],
        *[Value(lengths_of(each, call.count), True) for each in owners],
        *dense,
        *rows[:ragged],
        *[_own_splits(bounds, call.count, 1) for bounds in splits[:ragged]],
    ]


def _parse_sequences(call: Call) -> list[Value]:
    """Only dense features. The steps that pad a feature list are taken out again."""
    attrs, shapes = call.attrs, call.attrs["context_dense_shapes"]
    need(call.inputs[0].ndim == 1 and not any(None in shape for shape in shapes))
    need(not any(attrs[name] for name in attrs if "sparse" in name or "ragged" in name))
    results, lists = _on_flat(call), attrs["Nfeature_list_dense"]
    context, padded, lengths = results[: len(shapes)], results[len(shapes) :][:lists], results[len(shapes) + lists :]
    places = [
        raw.Where(raw.Range(0, raw.Shape(x)[1], 1) < raw.Cast(n, DstT=dtypes.int32)[:, None])
        for x, n in zip(padded, lengths)
    ]
    steps = [Value(raw.GatherNd(x, at), True, at[:, 0]) for x, at in zip(padded, places)]
    return [*[Value(y, True) for y in context], *steps, *[Value(y, True) for y in lengths]]


def _own_splits(splits: Any, count: Any, rows: int) -> Value:
    """Each element's row splits, from those of the whole run."""
    bounds = raw.GatherV2(splits, raw.Range(0, count, 1)[:, None] * rows + np.arange(rows + 1, dtype=np.int32), 0)
    return Value(bounds - bounds[:, :1], True)


def _decode_unicode(call: Call) -> list[Value]:
    need(call.inputs[0].ndim == 2 and (rows := call.inputs[0]._dims[1]))
    splits, *parts = _on_flat(call)
    owners = owners_of(splits[rows::rows])
    return [_own_splits(splits, call.count, rows), *[Value(y, True, owners) for y in parts]]


def _split_text(call: Call) -> list[Value]:
    need(call.inputs[0].ndim == 2 and (rows := call.inputs[0]._dims[1]))
    indices, words, _ = _on_flat(call)
    owners = indices[:, 0] // rows
    widths = raw.Max(raw.Reshape(lengths_of(indices[:, 0], call.count * rows), [-1, rows]), 1, keep_dims=True)
    shapes = raw.PadV2(widths, [[0, 0], [1, 0]], rows)
    return [
        Value(indices - owners[:, None] * [rows, 0], True, owners),
        Value(words, True, owners),
        Value(shapes, True),
    ]


def _join(call: Call) -> list[Value]:
    rank = max(map(call.rank, range(len(call.inputs))))
    need(all(call.rank(at) == rank for at, varies in enumerate(call.batched) if varies))
    return [Value(call.again([call.each(at) if call.rank(at) else x for at, x in enumerate(call.inputs)]), True)]


def _substrings(call: Call) -> list[Value]:
    need(call.rank(1) == call.rank(2) == 0)
    return [Value(call.again(call.inputs[0], *call.others()), True)]


STRING_RULES: dict[str, Callable[[Call], list[Value]]] = {
    "ParseExampleV2": _parse,
    "ParseSequenceExampleV2": _parse_sequences,
    "ReduceJoin": lambda call: [Value(call.again(call.inputs[0], call.axes(1)), True)],
    "StringJoin": _join,
    "StringSplit": _split_text,
    "StringSplitV2": _split_text,
    "Substr": _substrings,
    "UnicodeDecode": _decode_unicode,
    "UnicodeDecodeWithOffsets": _decode_unicode,
}

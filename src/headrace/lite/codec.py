"""Between the bytes of a `.tflite` file and a `Model`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.lite import flatbuffer, schema
from headrace.lite.flatbuffer import Damaged
from headrace.lite.model import Model, Operator, Quantization, Signature, Subgraph, Tensor

_MAX_RANK = 32
_MAX_GROWTH = 256  # how many times the file's size its packed, sparse and string constants may take once decoded
_PACKED = {"int4": (4, dtypes.int8), "int2": (2, dtypes.int8), "uint4": (4, dtypes.uint8)}
_CUSTOM = schema.BUILTINS.index("CUSTOM")
_LAST_OLD_CODE = 127
_DENSE = 0  # the format of a sparse tensor's level that lists no indices
# The first version of each builtin that runs these types: int8, and float with int8 weights.
_VERSIONS = {"CONV_2D": (3, 5), "DEPTHWISE_CONV_2D": (3, 6), "FULLY_CONNECTED": (4, 12), "TRANSPOSE_CONV": (3, 5)}
_SECOND_FOR_INT8 = frozenset(
    "ADD AVERAGE_POOL_2D CONCATENATION DEQUANTIZE LOGISTIC MAX_POOL_2D MEAN MUL PAD SOFTMAX SUB TANH".split()
)


def is_model(head: bytes) -> bool:
    """Whether a file that starts with these bytes is marked as a TFLite model."""
    return head[4:8] == schema.IDENTIFIER


def _item(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise Damaged(f"it names {what} {index}, but has {len(items)}")
    return items[index]


def _strings(data: Any) -> Any:
    """A count, the offset of each string and of the end, and then the letters."""
    count = int(data[:4].view("<u4")[0]) if len(data) >= 4 else 0
    if len(data) < 4 * (count + 2):
        raise Damaged("a tensor of strings is cut short")
    offsets, letters = data[4 : 4 * (count + 2)].view("<u4").tolist(), data.tobytes()
    if offsets != sorted(offsets) or offsets[-1] > len(letters):
        raise Damaged("a string lies outside its tensor")
    return np.array([letters[start:end] for start, end in itertools.pairwise(offsets)], object)


def _unpacked(data: Any, bits: int, dtype: Any) -> Any:
    raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (raised.view(dtype) >> (8 - bits)).ravel()


def _densified(values: Any, shape: tuple[int, ...], sparsity: dict[str, Any]) -> Any:
    """Each level of the traversal is dense or in CSR form. The levels after the tensor's own run within blocks."""
    order, blocked, levels = sparsity["traversal_order"], sparsity["block_map"], sparsity["dimensions"]
    if sorted(order) != list(range(len(shape) + len(blocked))) or len(levels) != len(order):
        raise Damaged("a sparse tensor's levels do not fit its shape")
    blocks = [levels[order.index(len(shape) + number)]["dense_size"] for number in range(len(blocked))]
    block_of = dict(zip(blocked, blocks))
    if not all(0 <= axis < len(shape) and size > 0 and shape[axis] % size == 0 for axis, size in zip(blocked, blocks)):
        raise Damaged("a sparse tensor's blocks do not fit its shape")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = [stride * block_of.get(axis, 1) for axis, stride in enumerate(strides)] + [strides[i] for i in blocked]
    extents = [size // block_of.get(axis, 1) for axis, size in enumerate(shape)] + blocks
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels):
        if level["format"] == _DENSE:
            if len(places) * extents[axis] > math.prod(shape):  # which repeated indices lead to
                raise Damaged("a sparse tensor's indices do not fit its shape")
            counts = np.full(len(places), extents[axis])
            indices = np.tile(np.arange(extents[axis]), len(places))
        else:
            ends, indices = (
                np.array((level[part] or {}).get("values", ()), np.int64) for part in ("segments", "indices")
            )
            counts = np.diff(ends)
        fits = len(counts) == len(places) and (counts >= 0).all() and counts.sum() == len(indices) <= math.prod(shape)
        if not fits or not ((indices >= 0) & (indices < extents[axis])).all():
            raise Damaged("a sparse tensor's indices do not fit its shape")
        places = np.repeat(places, counts) + indices * steps[axis]
    if len(places) != len(values):
        raise Damaged("a sparse tensor's values do not fit its indices")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values
    return dense


def _quantization(fields: dict[str, Any] | None, shape: tuple[int, ...]) -> Quantization | None:
    if fields and fields["details"]:
        raise ValueError("The model has blockwise or custom quantization, which headrace does not read")
    if not fields or not fields["scales"]:
        return None
    scales, zero_points = fields["scales"], fields["zero_points"]
    axis = fields["axis"] if len(shape) > 1 else 0
    fits = len(scales) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scales))
    if not fits or len(zero_points) not in (1, len(scales)) or not all(abs(z) < 2**31 for z in zero_points):
        raise Damaged("a tensor's scales or zero points do not fit it")
    return Quantization(scales, zero_points, axis)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self.fields, self._data = flatbuffer.decode(data), data
        self._budget = _MAX_GROWTH * len(data)

    def buffer(self, index: int) -> Any:
        buffer = _item(self.fields["buffers"] or [{"offset": 0, "data": ()}], index, "buffer")
        if buffer["offset"] <= 1:
            return np.asarray(buffer["data"], np.uint8)
        if buffer["offset"] + buffer["size"] > len(self._data):
            raise Damaged(f"buffer {index} lies outside it")
        return np.frombuffer(self._data, np.uint8, buffer["size"], buffer["offset"])

    def _contents(self, tensor: Tensor, fields: dict[str, Any]) -> Any:
        data, count, kind = self.buffer(fields["buffer"]), math.prod(tensor.shape), fields["type"]
        if not len(data) or kind in ("resource", "variant"):
            return None
        if fields["sparsity"] or kind in _PACKED or kind in ("string", "bool"):
            self._budget -= len(data) + count * tensor.dtype.numpy.itemsize
            if self._budget < 0:
                raise Damaged(f"its constants would take over {_MAX_GROWTH} times its size")
        if kind == "string":
            values = _strings(data)
        elif kind in _PACKED:
            values = _unpacked(data, _PACKED[kind][0], tensor.dtype.numpy)
        else:
            whole = len(data) - len(data) % tensor.dtype.size
            values = data != 0 if kind == "bool" else data[:whole].view(tensor.dtype.numpy)
        if fields["sparsity"]:
            values = _densified(values, tensor.shape, fields["sparsity"])
        if len(values) < count:
            raise Damaged(f"the tensor {tensor.name!r} of shape {tensor.shape} has {len(values)} values")
        return values[:count].reshape(tensor.shape)

    def _tensor(self, fields: dict[str, Any]) -> Tensor:
        shape, kind, signature = fields["shape"], fields["type"], fields["signature"]
        if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
            raise Damaged(f"the tensor {fields['name']!r} has the shape {shape[:_MAX_RANK]}")
        if fields["external"]:
            raise ValueError("The model keeps weights in other files, which headrace does not read")
        dims = shapes.from_signed(signature) if len(signature) == len(shape) else shape
        dtype = _PACKED[kind][1] if kind in _PACKED else dtypes.as_dtype(kind)
        quantization = _quantization(fields["quantization"], shape)
        tensor = Tensor(fields["name"], dtype, dims, None, quantization, fields["is_variable"], shape)
        tensor.data, tensor.sparsity = self._contents(tensor, fields), fields["sparsity"] or {}
        return tensor

    def _operator(self, fields: dict[str, Any], tensors: list[Tensor]) -> Operator:
        entry = _item(self.fields["codes"], fields["code"], "operator code")
        code = max(entry["code"], entry["old_code"])
        inputs = [None if index == -1 else _item(tensors, index, "tensor") for index in fields["inputs"]]
        outputs = [_item(tensors, index, "tensor") for index in fields["outputs"]]
        if code == _CUSTOM:
            self._budget -= len(fields["custom"])
            if self._budget < 0:
                raise Damaged("its parts overlap")
            return Operator(entry["custom"], inputs, outputs, {}, bytes(fields["custom"]))
        if code == schema.COMPOSITE_CODE:
            return Operator(schema.COMPOSITE, inputs, outputs, fields["later_options"] or {})
        name = schema.BUILTINS[code] if 0 <= code < len(schema.BUILTINS) else f"builtin {code}"
        tag = schema.OPTION_TAGS.get(name)
        options = fields["options"] if fields["tag"] == tag else None
        return Operator(name, inputs, outputs, options or {})

    def subgraph(self, fields: dict[str, Any]) -> Subgraph:
        tensors = list(map(self._tensor, fields["tensors"]))
        inputs, outputs = ([_item(tensors, i, "tensor") for i in fields[side]] for side in ("inputs", "outputs"))
        operators = [self._operator(operator, tensors) for operator in fields["operators"]]
        return Subgraph(fields["name"], inputs, outputs, operators, tensors)

    def signature(self, fields: dict[str, Any]) -> Signature:
        subgraph, sides = _item(self.fields["subgraphs"], fields["subgraph"], "subgraph"), []
        for side in "inputs", "outputs":
            if not {port["tensor"] for port in fields[side]} <= set(subgraph[side]):
                raise Damaged(f"the signature {fields['key']!r} names {side} that its subgraph lacks")
            sides.append({port["name"]: subgraph[side].index(port["tensor"]) for port in fields[side]})
        return Signature(fields["subgraph"], *sides)


def decode(data: bytes) -> Model:
    """The model in a file's bytes, whose constants are views of them."""
    decoder = _Decoder(data)
    fields = decoder.fields
    if fields["version"] != schema.VERSION or not fields["subgraphs"]:
        raise Damaged(f"it has version {fields['version']} and {len(fields['subgraphs'])} subgraphs")
    return Model(
        list(map(decoder.subgraph, fields["subgraphs"])),
        {signature["key"]: decoder.signature(signature) for signature in fields["signatures"]},
        {entry["name"]: decoder.buffer(entry["buffer"]).data for entry in fields["metadata"]},
    )


def _bytes_of(array: Any) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    offsets = itertools.accumulate(map(len, array.flat), initial=4 * (array.size + 2))
    return np.array([array.size, *offsets], "<i4").tobytes() + b"".join(array.flat)


def _version(operator: Operator) -> int:
    first, second = (getattr(operator.input(position), "dtype", None) for position in (0, 1))
    if operator.name in _VERSIONS and second is dtypes.int8:
        for_int8, for_floats = _VERSIONS[operator.name]
        return for_floats if operator.outputs[0].dtype is dtypes.float32 else for_int8
    if operator.name == "DEQUANTIZE" and first is dtypes.float16:
        return 3
    return 2 if operator.name == "BROADCAST_TO" or (operator.name in _SECOND_FOR_INT8 and first is dtypes.int8) else 1


class _Encoder:
    def __init__(self) -> None:
        self.buffers = {b"": 0}  # equal constants share one
        self.codes: dict[tuple[int, str | None, int], int] = {}

    def buffer(self, contents: bytes) -> int:
        return self.buffers.setdefault(contents, len(self.buffers))

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        dims = tensor.dims or ()
        return {
            "name": tensor.name,
            "type": tensor.dtype.name,
            "shape": tensor.shape,
            "signature": shapes.to_signed(dims) if None in dims else None,
            "has_rank": tensor.dims is not None,
            "buffer": 0 if tensor.data is None else self.buffer(_bytes_of(tensor.data)),
            "quantization": tensor.quantization and tensor.quantization._asdict(),
            "is_variable": tensor.is_variable,
        }

    def _operator(self, operator: Operator, indices: dict[Any, int]) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "inputs": [indices[x] for x in operator.inputs],
            "outputs": [indices[y] for y in operator.outputs],
        }
        code: tuple[int, str | None, int] = (_CUSTOM, operator.name, 1)
        if operator.custom is not None:
            fields["custom"] = np.frombuffer(operator.custom, np.uint8)
        else:
            code = (schema.BUILTINS.index(operator.name), None, _version(operator))
            if operator.name in schema.OPTION_TAGS:
                fields |= {"tag": schema.OPTION_TAGS[operator.name], "options": operator.options}
        return fields | {"code": self.codes.setdefault(code, len(self.codes))}

    def subgraph(self, subgraph: Subgraph) -> dict[str, Any]:
        tensors = subgraph.used()
        indices = {None: -1} | {tensor: index for index, tensor in enumerate(tensors)}
        return {
            "name": subgraph.name,
            "tensors": list(map(self._tensor, tensors)),
            "inputs": [indices[x] for x in subgraph.inputs],
            "outputs": [indices[y] for y in subgraph.outputs],
            "operators": [self._operator(operator, indices) for operator in subgraph.operators],
        }


def encode(model: Model) -> bytes:
    """The bytes of a file that holds the model."""
    encoder = _Encoder()
    subgraphs = list(map(encoder.subgraph, model.subgraphs))
    signatures = [
        {"key": key, "subgraph": index}
        | {
            side: [{"name": name, "tensor": subgraphs[index][side][at]} for name, at in sorted(ports.items())]
            for side, ports in (("inputs", inputs), ("outputs", outputs))
        }
        for key, (index, inputs, outputs) in model.signatures.items()
    ]
    metadata = [{"name": name, "buffer": encoder.buffer(bytes(value))} for name, value in model.metadata.items()]
    codes = [
        {"old_code": min(code, _LAST_OLD_CODE), "code": code, "custom": custom, "version": version}
        for code, custom, version in encoder.codes
    ]
    buffers = [{"data": np.frombuffer(contents, np.uint8)} if contents else {} for contents in encoder.buffers]
    parts = {"codes": codes, "subgraphs": subgraphs, "buffers": buffers, "metadata": metadata, "signatures": signatures}
    return flatbuffer.encode({"version": schema.VERSION, "description": "Converted by headrace.", **parts})

"""Builds `.tflite` files operator by operator, for the builtins and types that the converter does not write."""

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

from headrace.lite import codec
from headrace.lite.model import Model, Operator, Quantization, Subgraph, Tensor

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def tensor(shape, dtype="float32", scale=None, zero_point=0, **fields):
    return Tensor(
        "x", tf.as_dtype(dtype), tuple(shape), None, scale and Quantization((scale,), (zero_point,)), **fields
    )


def weights(*shape):
    return Tensor.constant(np.float32(RNG.normal(0, 0.5, shape)))


def levels(shape, dtype, scales, zero_point=0, axis=0, limit=None):
    scales, kind = tuple(np.float32(np.ravel(scales)).tolist()), np.iinfo(dtype)
    values = RNG.integers(*((-limit, limit) if limit else (kind.min + (kind.min < 0), kind.max + 1)), shape, dtype)
    return Tensor.constant(values, "weights", Quantization(scales, (zero_point,) * len(scales), axis))


def one_operator(name, inputs, outputs, custom=None, **options):
    """A file whose inputs are those of the operator that are neither constants nor states."""
    fed = [x for x in inputs if x is not None and x.data is None and not x.is_variable]
    operator = Operator(name, inputs, outputs, options, custom and bytes(flexbuffers.Dumps(custom)))
    return codec.encode(Model([Subgraph("main", fed, outputs, [operator])]))


def sample(details):
    dtype = np.dtype(details["dtype"])
    if dtype.kind == "f":
        return RNG.random(details["shape"]).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, details["shape"], dtype)


def run(model, *inputs):
    """The outputs of a file's bytes, or of an interpreter, for these inputs."""
    interpreter = tf.lite.Interpreter(model_content=model) if isinstance(model, bytes) else model
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.resize_tensor_input(details["index"], np.shape(x))
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def op_names(data):
    return [operator.name for operator in codec.decode(data).operators()]

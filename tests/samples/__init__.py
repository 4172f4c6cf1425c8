"""Arguments for every op, in NumPy alone, so that the reference can run them too.

Each module of this package covers one family. A sampler takes a `Draw` and yields keyword arguments
for `tf.raw_ops`; the dtypes come from the op's record. `Bad(...)` arguments must be refused.
"""

import importlib
import pkgutil
import zlib

import numpy as np

SAMPLERS = {}
HOST_OPS = set()  # each family lists its ops that have no compiled form, so that none lacks one by default


class Bad(dict):
    """Arguments that raise InvalidArgumentError."""


class Rough(dict):
    """Arguments at which finite differences mean nothing, such as ties and infinities."""


class Departs(Rough):
    """Arguments for which the reference gives a wrong value. docs/compatibility.md lists each kind."""


class BadOnlyHere(Bad, Departs):
    """Bad arguments that the reference reports as a fault of its own, with InternalError or AbortedError."""


def samples(*op_names):
    def register(sampler):
        SAMPLERS.update(dict.fromkeys(op_names, sampler))
        return sampler

    return register


class Draw:
    """Random arrays of the dtype under test, which stay away from zero and from each other."""

    def __init__(self, op_name, dtype, seed=0):
        self.op_name, self.dtype = op_name, dtype
        self.rng = np.random.default_rng([zlib.crc32(op_name.encode()), seed])

    @property
    def is_float(self):
        return self.dtype.kind in "fV"

    def __call__(self, *shape, low=-3.0, high=3.0):
        count = int(np.prod(shape))
        if self.dtype.kind == "O":
            return self.rng.choice(np.array([b"", b"a", b"bc"], object), shape)
        if self.dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if self.dtype.kind in "iu":
            values = self.rng.integers(1, 7, shape)
            return np.asarray(
                values * self.rng.choice([-1, 1], shape) if low < 0 and self.dtype.kind == "i" else values, self.dtype
            )
        values = low + (high - low) * (self.rng.permutation(count) + self.rng.uniform(0.2, 0.4, count)) / max(count, 1)
        if self.dtype.kind == "c":
            values = values + 1j * self.rng.uniform(0.1, 1, count)
        return values.reshape(shape).astype(self.dtype)

    def size(self, low=2, high=6):
        return int(self.rng.integers(low, high))

    def indices(self, limit, *shape, dtype=np.int32):
        return np.asarray(self.rng.integers(0, limit, shape), dtype)

    def array(self, values):
        return np.array(values).astype(self.dtype)


def ints(*values):
    return np.array(values, np.int32)


def main_type_attr(op_def):
    """The type attribute that the tests vary: that of the op's data."""
    usual = [name for name in ("T", "Tparams", "SrcT", "dtype", "Tvalues") if name in op_def.types]
    return next(iter(usual), None) or (op_def.inputs[0].type_attr if op_def.inputs else None)


def cases(op_def, seed=0, only=None):
    """Yields (dtype name, arguments) for each dtype of the record that NumPy and the reference both have."""
    attr = main_type_attr(op_def)
    allowed = {dtype.name: dtype for dtype in op_def.types[attr]} if attr else {"bool": None}
    usual = """float32 float64 float16 bfloat16 int32 int64 int8 uint8 int16 uint16 uint32 uint64 bool complex64
    complex128 string"""
    for name in usual.split():
        if name in allowed and (only is None or name in only):
            dtype = allowed[name].numpy if attr else np.dtype(bool)
            for arguments in SAMPLERS[op_def.name](Draw(op_def.name, dtype, seed)):
                yield name, arguments


def tolerance(dtype):
    return {"float16": 5e-3, "bfloat16": 4e-2, "float32": 2e-5, "complex64": 2e-5}.get(np.dtype(dtype).name, 1e-11)


def assert_close(got, want):
    """Equal in dtype and shape; floats within rounding of the largest finite magnitude."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape} is not {want.dtype}{want.shape}"
    if want.dtype.kind not in "fVc":
        np.testing.assert_array_equal(got, want)
        return
    limit = tolerance(want.dtype)
    got, want = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, want))
    np.testing.assert_allclose(
        got, want, rtol=limit, atol=limit * min(np.abs(want[np.isfinite(want)]).max(initial=0), 100)
    )


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

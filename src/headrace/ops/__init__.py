"""One file for each family of TensorFlow ops. The commonest load with this package, the rest on first use."""

import functools
import importlib
import pkgutil

from headrace.core.registry import OPS, OpDef
from headrace.ops import basics, elementwise, gather_scatter, layout, products, reductions, slicing  # noqa: F401

# Packages further up that declare ops of their own.
_ELSEWHERE = ("headrace.function", "headrace.data.ops")


@functools.cache
def load_all() -> dict[str, OpDef]:
    for name in [*(f"{__name__}.{family.name}" for family in pkgutil.iter_modules(__path__)), *_ELSEWHERE]:
        importlib.import_module(name)
    return OPS

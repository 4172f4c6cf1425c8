"""One file for each family of TensorFlow ops. The commonest load with this package, the rest on first use."""

import functools
import importlib
import pkgutil

from headrace.core.registry import OPS, OpDef
from headrace.ops import basics, elementwise, gather_scatter, layout, products, reductions, slicing  # noqa: F401

# Packages further up that declare ops of their own.
_ELSEWHERE = ("headrace.function", "headrace.data.ops")


def _load(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@functools.cache
def load_families() -> dict[str, OpDef]:
    _load(__name__)
    for name in _ELSEWHERE:
        importlib.import_module(name)
    return OPS


@functools.cache
def load_all() -> dict[str, OpDef]:
    """Also the composed ops, which need most of the API."""
    load_families()
    _load("headrace.api.composed")
    return OPS


def has_op(name: str) -> bool:
    return name in OPS or name in load_families() or name in load_all()

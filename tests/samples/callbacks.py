"""Calls into Python, which conformance/programs/autodiff.py covers."""

from samples import HOST_OPS

HOST_OPS.add("EagerPyFunc")

"""What clients use of TensorFlow's private deprecation module."""

import contextlib


def silence() -> contextlib.AbstractContextManager[None]:
    """A block without deprecation warnings, which headrace never gives. TensorBoard reads files inside one."""
    return contextlib.nullcontext()

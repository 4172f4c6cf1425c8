"""The Python functions and classes of the `tf` namespace. Importing this package installs the operators."""

import headrace.function
import headrace.ops  # noqa: F401
from headrace.api import hints, operators
from headrace.core import errors

operators.install()
hints.install()
errors.hide_frames_when_uncaught()

"""tf.compat.v1.logging, which writes to the logger named tensorflow."""

import collections
import logging
import sys
from typing import Any

from headrace.api.logs import get_logger
from headrace.core.errors import PACKAGE_FOLDER

DEBUG, INFO, WARN, ERROR, FATAL = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL
_logger = get_logger()
debug, info, warning, error, fatal = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical
log, vlog, get_verbosity = _logger.log, _logger.log, _logger.getEffectiveLevel
_calls: collections.Counter[Any] = collections.Counter()  # by the caller's line


def set_verbosity(v: int | str) -> None:
    """Shows the messages of level `v` and above."""
    _logger.setLevel(v)


def callers_line() -> tuple[str, int]:
    """The file and line from which headrace was called."""
    frame: Any = sys._getframe()
    while frame.f_code.co_filename.startswith(PACKAGE_FOLDER) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _earlier_calls() -> int:
    _calls[line := callers_line()] += 1
    return _calls[line] - 1


def log_if(level: int, msg: Any, condition: Any, *args: Any) -> None:
    """Logs if the condition holds."""
    if condition:
        _logger.log(level, msg, *args)


def log_every_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs on the first call from a line, and on every n-th after it."""
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs on the first n calls from a line."""
    log_if(level, msg, _earlier_calls() < n, *args)


def TaskLevelStatusMessage(msg: Any) -> None:
    """Logs an error."""
    _logger.error(msg)


def flush() -> None:
    """Flushes the logger's handlers."""
    for handler in _logger.handlers:
        handler.flush()

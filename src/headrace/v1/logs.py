"""tf.compat.v1.logging, which writes to the logger named tensorflow."""

import logging

from headrace.api.logs import get_logger

DEBUG, INFO, WARN, ERROR, FATAL = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL
_logger = get_logger()
debug, info, warning, error, fatal = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical
log, get_verbosity = _logger.log, _logger.getEffectiveLevel


def set_verbosity(v: int | str) -> None:
    """Shows the messages of level `v` and above."""
    _logger.setLevel(v)

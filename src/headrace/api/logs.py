"""The logger that TensorFlow's users configure."""

import functools
import logging


@functools.cache
def get_logger() -> logging.Logger:
    """The logger named "tensorflow", which writes to standard error unless logging is already set up."""
    logger = logging.getLogger("tensorflow")
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger

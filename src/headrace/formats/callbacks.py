"""The Python functions that graphs of this process call, under the random tokens that stand for them in files."""

import uuid
import weakref
from typing import Any

OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_by_token: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def token_of(callback: Any) -> str:
    token = next((token for token, known in _by_token.items() if known is callback), f"pyfunc_{uuid.uuid4().hex}")
    _by_token[token] = callback
    return token


def find(token: str) -> Any:
    """The function, or None if it is that of another process."""
    return _by_token.get(token)

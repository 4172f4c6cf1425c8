"""Declaring the C API's functions. The headers and the shell's code are generated from these declarations.

A declaration is the C prototype, with marks that say how a parameter reaches Python:

    int64_t* dims[rank]    an array, passed as a tuple (bytes for char or void); `rank` is not passed
    int64_t* >value        a result, which the function returns after its own, if it has one
    float* >values[room]   an array of results; `room` is passed
    TF_Graph* ~graph       an object whose reference the call takes over
    TF_Tensor* &tensor     passed as a bare address; so is any pointer that has no other form

A `TF_Status*` is not passed: it receives whatever the function raises. A result of type `&T*` stays its owner's.
"""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_PROTOTYPE = re.compile(r"(?P<result>.+?) (?P<name>\w+)\((?P<parameters>.*)\)")
_PARAMETER = re.compile(r"(?P<type>.+) (?P<mark>[>~&]?)(?P<name>\w+)(?:\[(?P<length>.+)\])?")


class Parameter(NamedTuple):
    type: str
    mark: str
    name: str
    length: str | None


class Declaration(NamedTuple):
    """One function of the library. Without an implementation, it only releases its argument."""

    header: str
    text: str
    summary: str
    implementation: Callable[..., Any] | None

    def parts(self) -> tuple[str, str, list[Parameter]]:
        """The result's type, the name and the parameters."""
        found: Any = _PROTOTYPE.fullmatch(" ".join(self.text.split()))
        matches: list[Any] = [_PARAMETER.fullmatch(text.strip()) for text in found["parameters"].split(",") if text]
        return found["result"], found["name"], [Parameter(*match.groups()) for match in matches]

    def prototype(self) -> str:
        result, name, parameters = self.parts()
        return f"{result.lstrip('&')} {name}({', '.join(f'{each.type} {each.name}' for each in parameters) or 'void'})"


DECLARATIONS: dict[str, Declaration] = {}


class Header:
    """Declares functions in one header: `@header("int TF_NumInputs(TF_OpKernelContext* ctx)")`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def add(self, text: str, summary: str, implementation: Any) -> None:
        DECLARATIONS[text.partition("(")[0].split()[-1]] = Declaration(self._path, text, summary, implementation)

    def __call__(self, text: str) -> Callable[[Implementation], Implementation]:
        def declare(implementation: Implementation) -> Implementation:
            self.add(text, (implementation.__doc__ or "").partition("\n")[0], implementation)
            return implementation

        return declare

    def deleter(self, name: str, type_name: str) -> None:
        self.add(f"void {name}({type_name}* ~object)", "Gives up the object, which may be NULL.", None)

    def setter(self, text: str, field: str, summary: str) -> None:
        """A function that stores its second argument in a field of its first."""
        self.add(text, summary, lambda target, value: setattr(target, field, value))


c_api, experimental = Header("c_api.h"), Header("c_api_experimental.h")
eager_api, eager_experimental = Header("eager/c_api.h"), Header("eager/c_api_experimental.h")


@functools.cache
def load_all() -> dict[str, Declaration]:
    package = importlib.import_module("headrace.capi.exports")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return DECLARATIONS

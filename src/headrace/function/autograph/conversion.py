"""Finds a function's source, rewrites it, and makes the new function around the old one's closure."""

import __future__

import ast
import copy
import functools
import inspect
import linecache
import logging
import opcode
import os
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import context, errors

# Packages whose code is written to be traced as it is, or never meets tensors.
_LIBRARIES = frozenset(
    """tensorflow headrace keras tf_keras tensorflow_probability numpy scipy pandas matplotlib absl
    google optree wrapt _pytest""".split()
)
LOG = logging.getLogger("tensorflow.autograph")
_JUMPS = frozenset(opcode.hasjrel)
_INCIDENTAL = frozenset({"COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "PUSH_NULL"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_converted_code: weakref.WeakKeyDictionary[types.CodeType, dict[str, Any]] = weakref.WeakKeyDictionary()


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Marks a function that AutoGraph leaves as it is, along with what it calls."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        with context.overridden(autograph=False):
            return func(*args, **kwargs)

    return unconverted


def converted(function: Any, *, recursive: bool = True, requested: bool = False) -> Any:
    """The callable with its control flow converted, or itself where that is needless or impossible.

    A library's function is converted only if that is `requested`, by giving it to tf.function itself.
    """
    kind = type(function)
    if kind is types.FunctionType:
        return _converted_function(function, recursive, requested)
    if kind is types.MethodType:
        inner = converted(function.__func__, recursive=recursive, requested=requested)
        return function if inner is function.__func__ else types.MethodType(inner, function.__self__)
    if kind is functools.partial:
        inner = converted(function.func, recursive=recursive, requested=requested)
        return functools.partial(inner, *function.args, **function.keywords)
    if hasattr(kind, "_with_function"):
        return function._with_function(functools.partial(converted, requested=requested))
    call = (
        None
        if isinstance(function, type)
        else next((vars(cls)["__call__"] for cls in kind.__mro__ if "__call__" in vars(cls)), None)
    )
    if type(call) is types.FunctionType and (inner := _converted_function(call, recursive)) is not call:
        return types.MethodType(inner, function)
    return function


def _is_left_alone(function: types.FunctionType, requested: bool) -> bool:
    code, package = function.__code__, str(function.__globals__.get("__name__")).split(".")[0]
    standard = code.co_filename.startswith(_STANDARD_LIBRARY) and "-packages" not in code.co_filename
    if standard or code.co_filename.startswith(errors.PACKAGE_FOLDER):
        return True
    return package in _LIBRARIES and not (requested and _JUMPS.intersection(code.co_code[::2]))


def _converted_function(function: types.FunctionType, recursive: bool = True, requested: bool = False) -> Any:
    old = function.__code__
    if "ag__" in old.co_freevars or _is_left_alone(function, requested):
        return function
    versions = _converted_code.setdefault(old, {})  # equal code objects may come from different files
    if old.co_filename not in versions:
        try:
            versions[old.co_filename] = _convert(function)
        except RecursionError:
            LOG.warning("%s is traced unconverted, since its code is nested too deeply", function.__qualname__)
            return function
    code = versions[old.co_filename]
    if code is None:
        return function
    from headrace.function.autograph import operators

    used = operators if recursive else types.SimpleNamespace(**vars(operators) | {"callee": operators.plain_callee})
    cells = dict(zip(old.co_freevars, function.__closure__ or ())) | {"ag__": types.CellType(used)}
    closure = tuple([cells.get(name) or types.CellType() for name in code.co_freevars])
    new = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


@functools.lru_cache(32)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _definition(function: types.FunctionType) -> Any:
    """The function's syntax: from its source, or else from its bytecode. None if neither gives it."""
    from headrace.function.autograph.decompile import decompiled

    return _from_source(function) or decompiled(function.__code__)


def _from_source(function: types.FunctionType) -> Any:
    """A private copy of the function's syntax, or None if its source is gone or has changed since."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # the prompt of Python 3.13.3 and later
        lines = linecache._getlines_from_code(code)
    try:
        tree = _parse("".join(lines))
    except SyntaxError:
        return None
    candidates = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and getattr(node, "name", "<lambda>") == code.co_name
        if min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        == code.co_firstlineno
    ]
    wanted = list(_fingerprint(code))
    for node in map(copy.deepcopy, candidates):
        # Lambdas may share a line, and pytest rewrites the asserts in its tests.
        if "@pytest_ar" in str(wanted) or list(_fingerprint(_compile(node, code))) == wanted:
            return node
    return None


def _fingerprint(code: types.CodeType) -> Iterator[Any]:
    """What a function says, apart from where it stands. Calls compile differently after a top-level import."""
    import bisect
    import dis

    collecting = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    count = code.co_argcount + code.co_kwonlyargcount + collecting.bit_count()
    yield code.co_varnames[:count], code.co_posonlyargcount, code.co_argcount, collecting
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]
    for step in steps:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, types.CodeType):
            yield from _fingerprint(value)
        elif step.opcode in _JUMPS:
            yield step.opname, bisect.bisect_left(offsets, value)
        elif "<locals>" not in step.argrepr:
            shown = repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
            yield step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), shown


def _class_of(code: types.CodeType) -> str:
    """The name of the innermost class around a function, or else "_", which mangles no name."""
    owners = code.co_qualname.split(".")[:-1]
    classes = [
        name for name, following in zip(owners, [*owners[1:], ""]) if name.isidentifier() and following != "<locals>"
    ]
    return classes[-1] if classes else "_"


def _compile(node: Any, old: types.CodeType) -> types.CodeType:
    """Compiles a definition inside a function that binds its free names, and its class if it has one."""
    free = ", ".join(["ag__", *(name for name in old.co_freevars if name != "__class__")])
    owner = _class_of(old)
    declaration = "pass" if owner in old.co_freevars else f"global {owner}"  # the method may name its class
    module: Any = ast.parse(f"def factory({free}):\n {declaration}\n class {owner}: pass")
    node = copy.copy(node)
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.name = [], "converted_ag__"
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    module.body[0].body[1].body = [
        node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)
    ]
    code = compile(
        module, old.co_filename, "exec", old.co_flags & __future__.annotations.compiler_flag, dont_inherit=True
    )
    for _ in range(3):
        code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)][-1]
    return code.replace(co_name=old.co_name, co_qualname=old.co_qualname)


def _convert(function: types.FunctionType) -> types.CodeType | None:
    from headrace.function.autograph.analysis import mangle
    from headrace.function.autograph.rewrite import rewritten

    node = _definition(function)
    if node is None:
        LOG.info("%s is traced unconverted, since its source is missing or has changed", function.__qualname__)
        return None
    mangle(node, _class_of(function.__code__))
    node = rewritten(node)
    LOG.info("Converted %s", function.__qualname__)
    if LOG.isEnabledFor(logging.DEBUG):
        LOG.debug("%s", ast.unparse(node))
    return _compile(node, function.__code__)


def definition_of(entity: Any) -> Any:
    """The syntax of a function, a method or a tf.function."""
    function = getattr(entity, "python_function", entity)
    function = getattr(function, "__func__", function)
    node = _definition(function) if type(function) is types.FunctionType else None
    if node is None:
        raise ValueError(f"The source of {entity!r} cannot be found")
    return node


def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """As the first statement of a loop's body, gives the loop these arguments of tf.while_loop.

    AutoGraph reads the call from the source. A Python loop has no use for it, so running it does nothing.
    """

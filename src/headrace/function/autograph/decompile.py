"""Syntax for a function that has no source, such as one typed at the prompt of Python 3.11 or 3.12.

The stack holds the text of expressions. Before each statement, those that have not run yet go into temporaries.
"""

import ast
import dis
import inspect
import itertools
import marshal
import sys
import types
from typing import Any

from headrace.function.autograph.flow import Flow, Unsupported

Stack = list[Any]
Block = list[ast.stmt]

_NULL, _ITERATOR, _EXIT = ("null",), ("iterator",), ("exit",)  # on the stack, these stand for no expression
_BUILTINS = "__import__('builtins')"
_MAX_STEPS = 100_000
_LEAVING = frozenset({"LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "POP_TOP", "RETURN_CONST", "RETURN_VALUE", "SWAP"})
# For instructions that only make a value: how many they take, and the expression.
_EXPRESSIONS = {
    "BINARY_SLICE": (3, "{0}[{1}:{2}]"),
    "BINARY_SUBSCR": (2, "{0}[{1}]"),
    "COMPARE_OP": (2, "({0} {name} {1})"),
    "INTRINSIC_LIST_TO_TUPLE": (1, "(*{0},)"),
    "INTRINSIC_UNARY_POSITIVE": (1, "(+{0})"),
    "LIST_TO_TUPLE": (1, "(*{0},)"),
    "LOAD_ASSERTION_ERROR": (0, "AssertionError"),
    "LOAD_CLOSURE": (0, "(lambda: {name}).__closure__[0]"),
    "UNARY_INVERT": (1, "(~{0})"),
    "UNARY_NEGATIVE": (1, "(-{0})"),
    "UNARY_NOT": (1, "(not {0})"),
    "UNARY_POSITIVE": (1, "(+{0})"),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK"), (0, "{name}")),
}
_STATEMENTS = {
    "DELETE_ATTR": (1, "del {0}.{name}"),
    "DELETE_FAST": (0, "del {name}"),
    "DELETE_SUBSCR": (2, "del {0}[{1}]"),
    "RETURN_VALUE": (1, "return {0}"),
    "STORE_ATTR": (2, "{1}.{name} = {0}"),
    "STORE_SLICE": (4, "{1}[{2}:{3}] = {0}"),
    "STORE_SUBSCR": (3, "{1}[{2}] = {0}"),
}
_DISPLAYS = {"BUILD_LIST": "[{}]", "BUILD_SET": f"{_BUILTINS}.set([{{}}])", "BUILD_TUPLE": "({})"}
_DISPLAYS |= {"BUILD_SLICE": f"{_BUILTINS}.slice({{}})", "BUILD_STRING": "''.join([{}])"}
_RELATIONS = {"IS_OP": ("is", "is not"), "CONTAINS_OP": ("in", "not in")}
_ADDERS = {"LIST_APPEND": "append", "LIST_EXTEND": "extend", "MAP_ADD": "__setitem__", "SET_ADD": "add"}
_ADDERS |= dict.fromkeys(("DICT_MERGE", "DICT_UPDATE", "SET_UPDATE"), "update")


def _literal(value: Any) -> str:
    if type(value) is tuple:
        return f"({''.join(f'{_literal(item)}, ' for item in value)})"
    if value is None or type(value) in (bool, int, str, bytes) or (type(value) is float and abs(value) < float("inf")):
        return f"({value!r})"
    return f"__import__('marshal').loads({marshal.dumps(value)!r})"


def _is_settled(item: Any) -> bool:
    """Whether it makes no difference when the stack's item is evaluated."""
    return not isinstance(item, str) or item.isidentifier() or item in ("(None)", "(True)", "(False)")


class _Decompiler:
    def __init__(self, code: types.CodeType) -> None:
        self._code, self._flow = code, Flow(code)
        self._serials, self._budget = itertools.count(), _MAX_STEPS
        self._renamed = {".0": "items_ag__"}  # and the variables of comprehensions, which Python 3.12 compiles inline
        self._keywords: tuple[str, ...] = ()
        self._loops: list[tuple[int, int | None]] = []  # where `continue` and `break` lead
        self._line, self._open_withs = code.co_firstlineno, 0

    def _statement(self, text: str) -> Any:
        statement = ast.parse(text).body[0]
        for node in ast.walk(statement):
            if hasattr(node, "lineno"):
                vars(node).update(lineno=self._line, end_lineno=self._line, col_offset=0, end_col_offset=0)
        return statement

    def _temporary(self) -> str:
        return f"value{next(self._serials)}_ag__"

    def _settle(self, stack: Stack, block: Block, also: str = "") -> None:
        for position, item in enumerate(stack):
            if not _is_settled(item) or item == also:
                stack[position] = self._temporary()
                block.append(self._statement(f"{stack[position]} = {item}"))

    def _write(self, text: str, stack: Stack, block: Block) -> Any:
        self._settle(stack, block)
        block.append(self._statement(text))
        return block[-1]

    def function(self) -> ast.FunctionDef:
        code = self._code
        names = iter([self._renamed.get(name, name) for name in code.co_varnames])
        positional, keywords = (list(itertools.islice(names, n)) for n in (code.co_argcount, code.co_kwonlyargcount))
        if code.co_posonlyargcount:
            positional.insert(code.co_posonlyargcount, "/")
        if code.co_flags & inspect.CO_VARARGS:
            positional.append(f"*{next(names)}")
        elif keywords:
            positional.append("*")
        if code.co_flags & inspect.CO_VARKEYWORDS:
            keywords.append(f"**{next(names)}")
        definition = self._statement(f"def decompiled({', '.join(positional + keywords)}): pass")
        stored = {(step.opname, step.argval) for step in self._flow.steps if step.opname.startswith("STORE")}
        shared = [f"global {name}" for kind, name in stored if kind == "STORE_GLOBAL"]
        shared += [f"nonlocal {name}" for name in code.co_freevars if ("STORE_DEREF", name) in stored]
        definition.body = [*map(self._statement, shared), *self._block(self._flow.start, None, [])[0]]
        return definition

    def _block(self, at: int | None, stop: int | None, stack: Stack, entering: bool = False) -> tuple[Block, Any]:
        """The statements from one step up to another, and the stack there; None if no path gets there."""
        block: Block = []
        top, end = self._loops[-1] if self._loops else (None, None)
        while at is not None:
            if not entering and at in (top, end):
                return [*block, self._statement("continue" if at == top else "break")], None
            if at == stop:
                return block, stack
            step, self._budget = self._flow.steps[at], self._budget - 1
            if self._budget < 0 or (not entering and any(at == outer for outer, _ in self._loops)):
                raise Unsupported("a jump out of two loops")
            if stack.count(_EXIT) < self._open_withs and step.opname not in _LEAVING and stack[-4:-3] != [_EXIT]:
                raise Unsupported("a jump out of `with`")
            self._line = (step.positions and step.positions.lineno) or self._line
            if at in self._flow.loop_ends and not entering:
                at = self._loop(at, stack, block)
            elif step.opcode in dis.hasjrel:
                at, stack = self._branch(at, stop, stack, block)
            elif step.opname == "BEFORE_WITH":
                at = self._with(at, stack, block)
            else:
                self._plain(at, stack, block)
                at = next(iter(self._flow.successors(at)), None)
            entering = False
        return block, None

    def _loop(self, top: int, stack: Stack, block: Block) -> int | None:
        end = self._flow.loop_exit(top)
        self._loops.append((top, end))
        if self._flow.steps[top].opname == "FOR_ITER":
            item = self._temporary()
            loop = self._write(f"for {item} in {stack.pop()}: pass", stack, block)
            loop.body, _ = self._block(self._flow.successors(top)[0], None, [*stack, _ITERATOR, item])
        else:
            loop = self._write("while True: pass", stack, block)
            loop.body, _ = self._block(top, None, list(stack), entering=True)
            match loop.body[0]:
                case ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], []):
                    loop.test, loop.body = test, loop.body[1:]
        self._loops.pop()
        if len(loop.body) > 1 and isinstance(loop.body[-1], ast.Continue):
            loop.body.pop()
        return end

    def _branch(self, at: int, stop: int | None, stack: Stack, block: Block) -> tuple[int | None, Stack]:
        name, line = self._flow.steps[at].opname, self._line
        if name.endswith("OR_POP"):  # the tested value stays on the stack if the jump is taken
            self._settle(stack, block)
            test, stacks = stack[-1], (stack[:-1], list(stack))
        else:
            test = f"{stack.pop()} is None" if "NONE" in name else stack.pop()
            self._settle(stack, block)
            stacks = list(stack), list(stack)
        meeting = self._flow.meeting(at, stop, self._loops[-1] if self._loops else ())
        arms = [self._block(start, meeting, given) for start, given in zip(self._flow.successors(at), stacks)]
        self._line = line
        then, otherwise = arms if "FALSE" in name or "NOT_NONE" in name else arms[::-1]
        joined = self._joined([arm for arm in (then, otherwise) if arm[1] is not None])
        block.append(self._conditional(test, then[0], otherwise[0]))
        return (None, []) if joined is None else (meeting, joined)

    def _joined(self, arms: list[tuple[Block, Stack]]) -> Stack | None:
        """The stack after a branch, given the arms that get there. Each stores what the two do not share."""
        if not arms:
            return None
        block, joined = arms[0]
        if len(arms) == 1:
            self._settle(joined, block)
            return joined
        for position, items in enumerate(zip(joined, arms[1][1])):
            if items[0] != items[1] or not _is_settled(items[0]):
                joined[position] = self._temporary()
                for (block, _), item in zip(arms, items):
                    block.append(self._statement(f"{joined[position]} = {item}"))
        return joined

    def _conditional(self, test: str, then: Block, otherwise: Block) -> ast.stmt:
        if not then:
            test, then, otherwise = f"not ({test})", otherwise, []
        match then, otherwise:
            case [ast.Raise(ast.Name("AssertionError") | ast.Call(ast.Name("AssertionError")) as error)], []:
                holds = test.removeprefix("not ") if test.startswith("not ") else f"not ({test})"
                return self._statement(", ".join([f"assert {holds}", *map(ast.unparse, getattr(error, "args", ()))]))
        statement = self._statement(f"if {test}: pass")
        statement.body, statement.orelse = then or statement.body, otherwise
        return statement

    def _with(self, at: int, stack: Stack, block: Block) -> int | None:
        entered, after = self._temporary(), self._flow.after_with(at)
        statement = self._write(f"with {stack.pop()} as {entered}: pass", stack, block)
        self._open_withs += 1
        body, left = self._block(self._flow.follow(at + 1), after, [*stack, _EXIT, entered])
        self._open_withs -= 1
        statement.body = body or statement.body
        return None if left is None else after

    def _plain(self, at: int, stack: Stack, block: Block) -> None:
        """An instruction that does not jump."""
        step = self._flow.steps[at]
        kind = step.argrepr if step.opname == "CALL_INTRINSIC_1" else step.opname
        count = step.arg or 0
        is_variable = step.opcode in (*dis.haslocal, *dis.hasfree)
        name = self._renamed.get(step.argval, step.argval) if is_variable else step.argval

        def take(number: int) -> list[Any]:
            return [stack.pop() for _ in range(number)][::-1]

        if kind in _EXPRESSIONS:
            operands, template = _EXPRESSIONS[kind]
            stack.append(template.format(*take(operands), name=name))
        elif kind in _STATEMENTS:
            operands, template = _STATEMENTS[kind]
            self._write(template.format(*take(operands), name=name), stack, block)
        elif kind in _DISPLAYS:
            stack.append(_DISPLAYS[kind].format("".join(f"{item}, " for item in take(count))))
        elif kind in _ADDERS:
            added = ", ".join(take(2 if kind == "MAP_ADD" else 1))
            self._settle(stack, block)
            self._write(f"{stack[-count]}.{_ADDERS[kind]}({added})", stack, block)
        elif kind in ("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL"):
            if isinstance(value := stack.pop(), dict):  # a comprehension ends, and its variable gets its name back
                self._renamed |= value
            else:
                self._settle(stack, block, also=name)
                self._write(f"{name} = {value}", stack, block)
        elif kind == "LOAD_FAST_AND_CLEAR":
            stack.append({step.argval: name})
            self._renamed[step.argval] = self._temporary()
        elif kind == "GET_ITER":
            if self._flow.steps[self._flow.follow(at + 1)].opname != "FOR_ITER":
                stack.append(f"{_BUILTINS}.iter({stack.pop()})")
        elif kind in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            self._unpack(step, stack, block)
        elif kind == "BINARY_OP" and step.argrepr.endswith("="):
            value = stack.pop()
            self._settle(stack, block)
            self._write(f"{(result := self._temporary())} = {stack.pop()}", stack, block)
            self._write(f"{result} {step.argrepr} {value}", stack, block)
            stack.append(result)
        elif kind == "POP_TOP":
            if not _is_settled(value := stack.pop()):
                self._write(value, stack, block)
        elif kind == "COPY":
            self._settle(stack, block)
            stack.append(stack[-count])
        elif kind == "SWAP":
            self._settle(stack, block)
            stack[-1], stack[-count] = stack[-count], stack[-1]
        elif kind == "RETURN_CONST":
            self._write(f"return {_literal(name)}", stack, block)
        elif kind == "RAISE_VARARGS":
            self._write(f"raise {' from '.join(take(count))}", stack, block)
        elif kind == "KW_NAMES":
            self._keywords = self._code.co_consts[count]
        else:
            stack += self._values(step, take)

    def _unpack(self, step: dis.Instruction, stack: Stack, block: Block) -> None:
        count, starred = step.arg or 0, None
        if step.opname == "UNPACK_EX":
            after, starred = divmod(count, 256)
            count = starred + 1 + after
        names = [self._temporary() for _ in range(count)]
        targets = [f"*{name}" if position == starred else name for position, name in enumerate(names)]
        self._write(f"[{', '.join(targets)}] = {stack.pop()}", stack, block)
        stack += names[::-1]

    def _values(self, step: dis.Instruction, take: Any) -> list[Any]:
        """What an instruction leaves on the stack, where its argument decides the expression."""
        count, name = step.arg or 0, step.argval
        before_call = [_NULL] if count & 1 else []
        match step.opname:
            case "LOAD_CONST":
                return [_literal(name)]
            case "PUSH_NULL":
                return [_NULL]
            case "LOAD_GLOBAL":
                return [*before_call, name]
            case "LOAD_ATTR" | "LOAD_METHOD":
                return [_NULL] * dis.stack_effect(step.opcode, count) + [f"{take(1)[0]}.{name}"]
            case "LOAD_SUPER_ATTR":
                function, owner, instance = take(3)
                return [*before_call, f"{function}({owner}, {instance}).{name}"]
            case "BINARY_OP":
                left, right = take(2)
                return [f"({left} {step.argrepr} {right})"]
            case "IS_OP" | "CONTAINS_OP":
                left, right = take(2)
                return [f"({left} {_RELATIONS[step.opname][count]} {right})"]
            case "BUILD_MAP":
                items = take(2 * count)
                return [f"{{{', '.join(map('{}: {}'.format, items[::2], items[1::2]))}}}"]
            case "BUILD_CONST_KEY_MAP":
                *values, keys = take(count + 1)
                return [f"{_BUILTINS}.dict({_BUILTINS}.zip({keys}, [{', '.join(values)}]))"]
            case "FORMAT_VALUE":
                value, *spec = take(2 if count & 4 else 1)
                template = "{0" + ("", "!s", "!r", "!a")[count & 3] + (":{1}}" if spec else "}")
                return [f"{template!r}.format({', '.join([value, *spec])})"]
            case "IMPORT_NAME":
                level, members = take(2)
                return [f"__import__({name!r}, (lambda: 0).__globals__, None, {members}, {level})"]
            case "CALL":
                callee, *args = [item for item in take(count + 2) if item is not _NULL]
                keywords, self._keywords = self._keywords, ()
                for position, keyword in enumerate(keywords, len(args) - len(keywords)):
                    args[position] = f"{keyword}={args[position]}"
                return ["(None)" if callee is _EXIT else f"{callee}({', '.join(args)})"]
            case "CALL_FUNCTION_EX":
                _, callee, args, *keywords = take(3 + (count & 1))
                return [f"{callee}(*{args}{''.join(f', **{each}' for each in keywords)})"]
            case "MAKE_FUNCTION":
                code = take(1)[0]
                cells, _, by_keyword, defaults = (take(1)[0] if count & bit else "None" for bit in (8, 4, 2, 1))
                return [f"ag__.function_from({code}, (lambda: 0).__globals__, {defaults}, {by_keyword}, {cells})"]
        raise Unsupported(step.opname)


def decompiled(code: types.CodeType) -> ast.FunctionDef | None:
    """A definition that does what the code does, or None."""
    if sys.version_info >= (3, 13):  # whose prompt keeps the source
        return None
    try:
        return _Decompiler(code).function()
    except (Unsupported, IndexError, RecursionError, SyntaxError):
        return None

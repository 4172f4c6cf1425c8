"""Turns a Python function in the subset of `language` into the LLVM IR of a METH_FASTCALL builtin."""

import ast
import functools
import inspect
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.targets.text import language
from headrace.targets.text.language import BYTES_START, HEAD, LANES, View, c

_BINARY = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem", ast.Div: "fdiv"},
    **{ast.LShift: "shl", ast.RShift: "lshr", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


_REAL = 1  # as a value's `bits`, says that its 64 bits are those of a float
_VECTOR, _VECTOR_TYPE = 2, f"<{LANES} x float>"
_REAL_BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "fdiv": "fdiv"}
_REAL_COMPARISONS = {"eq": "oeq", "ne": "une", "slt": "olt", "sle": "ole", "sgt": "ogt", "sge": "oge"}
_REAL_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "exp": "exp", "log": "log"}


class _Value(NamedTuple):
    name: str
    bits: int = 0  # of each item, if it is a pointer; negative if the items are floats
    length: Any = None


def _number(value: int) -> _Value:
    return _Value(str((value + 2**63) % 2**64 - 2**63))


def _listed(result: Any) -> list[_Value]:
    """A tuple is a list of values."""
    return result if type(result) is list else [result]


class _Join:
    """A block, and the variables on each edge that leads to it."""

    def __init__(self, label: str) -> None:
        self.label, self.edges = label, list[tuple[str, dict[Any, Any]]]()


@functools.cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def _definition(function: Any) -> ast.FunctionDef:
    return _definitions(function.__module__)[function.__name__]


class _Translator:
    """`_variables` is None where the code cannot be reached."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.externals: dict[str, _Value] = {}
        self.prologue: list[str] = []
        self._variables: Any = {}
        self._globals: dict[str, Any] = {}
        self._loops: list[tuple[_Join, _Join]] = []
        self._block, self._count, self._exit = "entry", 0, _Join("")

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, instruction: str, bits: int = 0) -> _Value:
        name = self._fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return _Value(name, bits)

    # Floats

    def _double(self, value: _Value) -> str:
        return self.define(f"bitcast i64 {value.name} to double").name

    def _real(self, instruction: str) -> _Value:
        return self.define(f"bitcast double {self.define(instruction).name} to i64", _REAL)

    def _single(self, value: _Value) -> str:
        return self.define(f"fptrunc double {self._double(value)} to float").name

    def _compare(self, predicate: str, a: _Value, b: _Value) -> _Value:
        if a.bits == _REAL:
            return self.define(f"fcmp {_REAL_COMPARISONS[predicate]} double {self._double(a)}, {self._double(b)}")
        return self.define(f"icmp {predicate} i64 {a.name}, {b.name}")

    def _real_call(self, name: str, x: _Value) -> _Value:
        if name == "real":
            return self._real(f"sitofp i64 {x.name} to double")
        if name == "single":
            return self._real(f"fpext float {self._single(x)} to double")
        return self._real(f"call double @llvm.{_REAL_FUNCTIONS[name]}.f64(double {self._double(x)})")

    # Vectors

    def _shuffle(self, a: _Value, b: _Value, order: list[int]) -> _Value:
        mask = f"<{LANES} x i32> <{', '.join(f'i32 {at}' for at in order)}>"
        return self.define(f"shufflevector {_VECTOR_TYPE} {a.name}, {_VECTOR_TYPE} {b.name}, {mask}", _VECTOR)

    def _splat(self, x: _Value) -> _Value:
        first = self.define(f"insertelement {_VECTOR_TYPE} poison, float {self._single(x)}, i32 0")
        return self._shuffle(first, first, [0] * LANES)

    # Control flow

    def _join(self) -> _Join:
        return _Join(self._fresh("block"))

    def _leave(self, instruction: str, *targets: _Join) -> None:
        for target in targets:
            target.edges.append((self._block, self._variables))
        self.lines.append(instruction)
        self._variables = None

    def _jump(self, target: _Join) -> None:
        if self._variables is not None:
            self._leave(f"br label %{target.label}", target)

    def _open(self, join: _Join) -> None:
        self.lines.append(f"{join.label}:")
        self._block = join.label

    @staticmethod
    def _phi(join: _Join, key: Any) -> str:
        kind = _VECTOR_TYPE if join.edges[0][1][key].bits == _VECTOR else "i64"
        return f"phi {kind} " + ", ".join(f"[{variables[key].name}, %{block}]" for block, variables in join.edges)

    def _land(self, join: _Join) -> None:
        """Goes on at a block that has all of its edges."""
        if not join.edges:
            return
        self._open(join)
        self._variables = {}
        for key in join.edges[0][1]:
            values = [variables.get(key) for _, variables in join.edges]
            if None not in values:
                bits = max(value.bits for value in values if value)
                self._variables[key] = values[0] if len(set(values)) == 1 else self.define(self._phi(join, key), bits)

    def _branch(self, predicate: str, a: _Value, b: _Value, yes: _Join, no: _Join) -> None:
        condition = self._compare(predicate, a, b)
        self._leave(f"br i1 {condition.name}, label %{yes.label}, label %{no.label}", yes, no)

    def _test(self, node: Any, yes: _Join, no: _Join) -> None:
        if isinstance(node, ast.BoolOp):
            for part in node.values[:-1]:
                onward = self._join()
                self._test(part, *((onward, no) if isinstance(node.op, ast.And) else (yes, onward)))
                self._land(onward)
            self._test(node.values[-1], yes, no)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._test(node.operand, no, yes)
        elif isinstance(node, ast.Compare):
            left = self._value(node.left)
            for comparison, other in zip(node.ops, node.comparators):
                right, onward = self._value(other), self._join()
                self._branch(_COMPARISONS[type(comparison)], left, right, onward, no)
                self._land(onward)
                left = right
            self._jump(yes)
        else:
            self._branch("ne", self._value(node), _number(0), yes, no)

    def _either(self, test: Any, *arms: Callable[[], Any]) -> None:
        starts, end = (self._join(), self._join()), self._join()
        self._test(test, *starts)
        for start, arm in zip(starts, arms):
            self._land(start)
            arm()
            self._jump(end)
        self._land(end)

    def _chosen(self, test: Any, *arms: Any) -> Any:
        def keep(arm: Any) -> None:
            values = _listed(self._value(arm))
            self._variables.update({(test, at): value for at, value in enumerate(values)})

        self._either(test, *[functools.partial(keep, arm) for arm in arms])
        values = [self._variables.pop(key) for key in list(self._variables) if type(key) is tuple and key[0] is test]
        return values if len(values) > 1 else values[0]

    def _loop(self, node: Any) -> None:
        """A `for` loop keeps its counter in a variable named by its node."""
        head, body, end = self._join(), self._join(), self._join()
        changed = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        if isinstance(node, ast.For):
            bounds = [self._value(bound) for bound in node.iter.args]  # type: ignore[attr-defined]
            self._variables[node], stop, step = [*[_number(0)] * (len(bounds) == 1), *bounds, _number(1)][:3]
        before = self._variables
        self._jump(head)
        self._open(head)
        place = len(self.lines)
        carried = {key: _Value(self._fresh("%v"), x.bits) for key, x in before.items() if key in changed or key is node}
        self._variables = before | carried
        if isinstance(node, ast.For):
            self._branch("slt", carried[node], stop, body, end)
            self._land(body)
            self._variables |= {node.target.id: carried[node], node: self._arithmetic("add", carried[node], step)}  # type: ignore[attr-defined]
        else:
            self._test(node.test, body, end)
            self._land(body)
        self._loops.append((head, end))
        self._run(node.body)
        self._loops.pop()
        self._jump(head)
        self.lines[place:place] = [f"{value.name} = {self._phi(head, key)}" for key, value in carried.items()]
        self._land(end)

    # Statements

    def _run(self, statements: list[Any]) -> None:
        for node in statements:
            match node:
                case ast.Assign(targets, value):
                    result = self._value(value)
                    for target in targets:
                        self._assign(target, result)
                case ast.AugAssign(target, operator, value):
                    self._assign(target, self._value(ast.BinOp(target, operator, value)))
                case ast.If(test, body, otherwise):
                    self._either(test, functools.partial(self._run, body), functools.partial(self._run, otherwise))
                case ast.For() | ast.While():
                    self._loop(node)
                case ast.Continue() | ast.Break():
                    self._jump(self._loops[-1][isinstance(node, ast.Break)])
                case ast.Return(value):
                    self._return(self._value(value) if value else _number(0))
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(value):
                    self._value(value)
                case _:
                    raise SyntaxError(f"A native loop cannot hold {ast.unparse(node)!r}")

    def _return(self, result: Any) -> None:
        self._variables = dict(enumerate(_listed(result)))
        self._jump(self._exit)

    def _assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        elif isinstance(target, ast.Name):
            self._variables[target.id] = value
        else:
            place = self._arithmetic("add", self._value(target.value), self._value(target.slice))
            if place.bits == -32:
                item = f"float {self._single(value)}"
            elif value.bits == _VECTOR:
                item = f"{_VECTOR_TYPE} {value.name}"
            else:
                narrow = value if abs(place.bits) == 64 else self.define(f"trunc i64 {value.name} to i{place.bits}")
                item = f"i{abs(place.bits)} {narrow.name}"
            self.lines.append(f"store {item}, ptr {self._pointer(place)}, align 1")

    # Expressions

    def _pointer(self, address: _Value) -> str:
        return self.define(f"inttoptr i64 {address.name} to ptr").name

    def _load(self, place: _Value) -> _Value:
        if place.bits == language.lanes.bits:
            return self.define(f"load {_VECTOR_TYPE}, ptr {self._pointer(place)}, align 1", _VECTOR)
        if place.bits == -32:
            item = self.define(f"load float, ptr {self._pointer(place)}, align 1")
            return self._real(f"fpext float {item.name} to double")
        if place.bits == -64:
            return self._real(f"load double, ptr {self._pointer(place)}, align 1")
        item = self.define(f"load i{place.bits}, ptr {self._pointer(place)}, align 1")
        return item if place.bits == 64 else self.define(f"zext i{place.bits} {item.name} to i64")

    def field(self, address: _Value, offset: int) -> _Value:
        return self._load(self.define(f"add i64 {address.name}, {offset}", 64))

    def _arithmetic(self, instruction: str, a: _Value, b: _Value) -> _Value:
        if b.bits == _VECTOR:
            return self.define(f"{_REAL_BINARY[instruction]} contract {_VECTOR_TYPE} {a.name}, {b.name}", _VECTOR)
        if b.bits == _REAL:
            return self._real(f"{_REAL_BINARY[instruction]} double {self._double(a)}, {self._double(b)}")
        if abs(a.bits) > 8 and not b.bits:
            b = self.define(f"mul i64 {b.name}, {abs(a.bits) // 8}")
        return self.define(f"{instruction} i64 {a.name}, {b.name}", 0 if b.bits else a.bits)

    def _value(self, node: Any) -> Any:
        match node:
            case ast.Constant(int(value)):
                return _number(value)
            case ast.Constant(float(value)):
                return _Value(str(struct.unpack("q", struct.pack("d", value))[0]), _REAL)
            case ast.Name(name):
                return self._variables[name] if name in self._variables else _number(self._globals[name])
            case ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.BinOp(left, operator, right):
                return self._arithmetic(_BINARY[type(operator)], self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._arithmetic("sub", _number(0), self._value(operand))
            case ast.Compare(left, [comparison], [right]):
                holds = self._compare(_COMPARISONS[type(comparison)], self._value(left), self._value(right))
                return self.define(f"zext i1 {holds.name} to i64")
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self._chosen(node, ast.Constant(1), ast.Constant(0))
            case ast.IfExp(test, body, otherwise):
                return self._chosen(test, body, otherwise)
            case ast.Subscript(pointer, index):
                return self._load(self._arithmetic("add", self._value(pointer), self._value(index)))
            case ast.Attribute(ast.Name("c"), name):
                return self._address(name)
            case ast.Call(ast.Attribute(ast.Name("c"), name), args):
                return self.external(name, *[self._value(arg) for arg in args])
            case ast.Call(ast.Name(name), args):
                return self._call(name, [self._value(arg) for arg in args])
        raise SyntaxError(f"A native loop cannot hold {ast.unparse(node)!r}")

    def _address(self, name: str) -> _Value:
        if name not in self.externals:
            lines, self.lines = self.lines, self.prologue
            self.externals[name] = self.field(_Value("%self"), BYTES_START + 8 * len(self.externals))
            self.lines = lines
        return self.externals[name]

    def external(self, name: str, *args: _Value) -> _Value:
        return self._call_at(self._address(name), *args)

    def _call_at(self, address: _Value, *args: _Value) -> _Value:
        return self.define(f"call i64 {self._pointer(address)}({', '.join(f'i64 {x.name}' for x in args)})")

    def _call(self, name: str, args: list[_Value]) -> Any:
        if name == "len":
            return args[0].length
        if name == "call":
            return self._call_at(*args)
        if name in ("real", "single", *_REAL_FUNCTIONS):
            return self._real_call(name, *args)
        if name == "splat":
            return self._splat(*args)
        if name in language.SHUFFLES:
            return self._shuffle(args[0], args[1], language.SHUFFLES[name])
        if name in ("min", "max"):
            a, b = (arg.name for arg in args)
            first = self._compare("slt" if name == "min" else "sgt", *args)
            return self.define(f"select i1 {first.name}, i64 {a}, i64 {b}", args[0].bits)
        function = self._globals[name]
        return _Value(args[0].name, function.bits) if type(function) is View else self.inlined(function, args)

    def inlined(self, function: Any, args: list[_Value]) -> Any:
        node, outer = _definition(function), (self._variables, self._globals, self._exit)
        self._variables = dict(zip([parameter.arg for parameter in node.args.args], args, strict=True))
        self._globals, self._exit = function.__globals__, self._join()
        self._run(node.body)
        if self._variables is not None:
            self._return(_number(0))
        self._land(self._exit)
        results = list(self._variables.values())
        self._variables, self._globals, self._exit = outer
        return results if len(results) > 1 else results[0]

    def argument(self, given: _Value, kind: str) -> _Value:
        if kind in ("int", "bool"):
            return self.external("PyLong_AsUnsignedLongLongMask", given)
        if kind == "Text":
            return _Value(self.define(f"add i64 {given.name}, {BYTES_START}").name, 8, self.field(given, HEAD))
        if kind == "Object":
            return given
        # An ndarray's fields start with its data, its rank and its sizes.
        length = self.field(self.field(given, HEAD + 16), 0)
        return _Value(self.field(given, HEAD).name, language.ARRAYS[kind].bits, length)


def _boxed(result: int) -> int:
    return 0 if c.PyErr_Occurred() else c.PyLong_FromLongLong(result)


def translate(function: Any, name: str) -> tuple[str, list[str]]:
    """A module that defines `name`, and the symbols whose addresses its `self`, a bytes object, must hold."""
    code, parameters = _Translator(), _definition(function).args.args
    given = [code.field(_Value("%args"), 8 * at) for at in range(len(parameters))]
    args = [code.argument(value, ast.unparse(x.annotation)) for value, x in zip(given, parameters)]  # type: ignore[arg-type]
    result = code.inlined(_boxed, [code.inlined(function, args)])
    start = f"define i64 @{name}(i64 %self, i64 %args, i64 %count) nounwind {{"
    lines = [start, "entry:", *code.prologue, *code.lines, f"ret i64 {result.name}", "}"]
    return "\n".join(lines), list(code.externals)

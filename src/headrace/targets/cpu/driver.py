"""The native code that walks a plan's instructions and shares kernels among threads.

A plan is an array of int64, so it costs no compiling. `run(plan, arena, objects, pool, at)` starts
at instruction `at` and returns DONE, or the position of an instruction that needs Python: a failed
check, a full heap, or the top of a loop that has run for a while, so that signals are handled.
The arena begins with the frame, which has one word for each buffer or size.
"""

from collections.abc import Callable

from headrace.targets.cpu.opcodes import DONE, Opcode, Pool, SlotKind
from headrace.targets.llvm.code import Code, Operand
from headrace.targets.llvm.kernel import NAME
from headrace.targets.llvm.machine import Machine

_PARAMETERS = "ptr %plan, ptr %arena, ptr %objects, ptr %pool, i64 %start"
_BUDGET = 50_000_000  # estimated cycles between two looks at signals
_SPINS = 20_000  # before an idle worker sleeps; about half a millisecond


def _atomic(code: Code, pointer: str, index: Operand) -> str:
    return code.define(f"load atomic i64, ptr {code.offset(pointer, 'i64', index)} seq_cst, align 8")


def _exchange(code: Code, operation: str, pointer: str, index: Operand, value: Operand) -> str:
    return code.define(f"atomicrmw {operation} ptr {code.offset(pointer, 'i64', index)}, i64 {value} seq_cst")


def _leave_if(code: Code, condition: str, instruction: str) -> None:
    with code.when(condition):
        code.do(instruction)
        code.label(code.fresh("unreachable"))


def _relax(code: Code, machine: Machine) -> None:
    if machine.is_x86:
        code.call("void", "llvm.x86.sse2.pause")
    elif machine.is_arm:
        code.call("void", "llvm.aarch64.isb", ("i32", 15))  # about as long as a pause; `yield` takes no time


def _flush_subnormals(code: Code, machine: Machine) -> Callable[[], object]:
    """Treats subnormal numbers as zero, as TensorFlow does: they are slow. Gives what emits the undoing."""
    if machine.is_arm:
        control = code.call("i64", "llvm.aarch64.get.fpcr")
        code.call("void", "llvm.aarch64.set.fpcr", ("i64", code.define(f"or i64 {control}, {1 << 24}")))
        return lambda: code.call("void", "llvm.aarch64.set.fpcr", ("i64", control))
    if not machine.is_x86:
        return lambda: None
    before, during = code.at_entry("alloca i32"), code.at_entry("alloca i32")
    code.call("void", "llvm.x86.sse.stmxcsr", ("ptr", before))
    code.set_word(during, 0, code.define(f"or i32 {code.word(before, 0, 'i32')}, {0x8040}"), "i32")
    code.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", during))
    return lambda: code.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", before))


def _entry(machine: Machine) -> Code:
    code = Code()
    undo = _flush_subnormals(code, machine)
    at = code.define(f"call i64 @walk({_PARAMETERS})")
    undo()
    code.do(f"ret i64 {at}")
    return code


def _work() -> Code:
    """Claims and runs pieces until none is left: the caller from the front and workers from the back."""
    code = Code()
    with code.loop(0, 1 << 62):
        ticket = _atomic(code, "%pool", Pool.TICKET)
        first, end = code.divide(ticket, 1 << 32), code.remainder(ticket, 1 << 32)
        _leave_if(code, code.compare("uge", first, end), "ret void")
        claim = code.add(ticket, code.choose("%front", 1 << 32, -1))
        swap = code.define(f"cmpxchg ptr %pool, i64 {ticket}, i64 {claim} seq_cst seq_cst")
        with code.when(code.define(f"extractvalue {{i64, i1}} {swap}, 1")):
            function, frame, slots = (code.word("%pool", Pool.JOB + n, "ptr") for n in range(3))
            units, size = code.word("%pool", Pool.JOB + 3), code.word("%pool", Pool.JOB + 4)
            begin = code.multiply(code.choose("%front", first, code.subtract(end, 1)), size)
            stop = code.minimum(code.add(begin, size), units)
            code.do(f"call void {function}(ptr {frame}, ptr {slots}, i64 {begin}, i64 {stop})")
            _exchange(code, "add", "%pool", Pool.FINISHED, 1)
    code.do("ret void")
    return code


def _share(machine: Machine) -> Code:
    """Runs a kernel on all threads, or on this one if another caller has the pool."""
    code = Code()
    with code.when(code.compare("ne", _exchange(code, "xchg", "%pool", Pool.BUSY, 1), 0)):
        code.do("call void %function(ptr %frame, ptr %slots, i64 0, i64 %units)")
        _leave_if(code, "true", "ret void")
    for position, name in enumerate(("%function", "%frame", "%slots", "%units", "%size")):
        code.set_word("%pool", Pool.JOB + position, name, "ptr" if position < 3 else "i64")
    pieces = code.divide(code.add("%units", code.subtract("%size", 1)), "%size")
    code.set_word("%pool", Pool.FINISHED, 0)
    _exchange(code, "xchg", "%pool", Pool.TICKET, pieces)
    workers = code.minimum(code.word("%pool", Pool.WORKERS), code.subtract(pieces, 1))
    with code.when(code.compare("sgt", workers, 0)), code.loop(0, workers) as worker:
        seat = code.offset("%pool", "i64", code.add(code.multiply(worker.counter, 8), Pool.SEATS))
        with code.when(code.compare("ne", _atomic(code, seat, 0), 0)):
            with code.when(code.compare("ne", _exchange(code, "xchg", seat, 0, 0), 0)):
                code.do(f"call void {code.word('%pool', Pool.RELEASE, 'ptr')}(ptr {code.word(seat, 1, 'ptr')})")
    code.do("call void @work(ptr %pool, i1 true)")
    with code.loop(0, 1 << 62) as wait:
        with code.when(code.compare("eq", _atomic(code, "%pool", Pool.FINISHED), pieces)):
            code.do(f"store atomic i64 0, ptr {code.offset('%pool', 'i64', Pool.BUSY)} release, align 8")
            _leave_if(code, "true", "ret void")
        _relax(code, machine)
        # A worker that is this late has probably lost its core, perhaps to this thread.
        with code.when(code.compare("sgt", wait.counter, _SPINS)):
            with code.when(code.compare("ne", code.word("%pool", Pool.YIELD), 0)):
                code.do(f"call void {code.word('%pool', Pool.YIELD, 'ptr')}()")
    code.do("ret void")
    return code


def _worker(machine: Machine) -> Code:
    """Spins while work keeps coming, then sleeps on its lock. Missing a job is harmless: the caller does it."""
    code = Code()
    pool = code.word("%seat", 2, "ptr")
    _flush_subnormals(code, machine)
    code.do("br label %awake")
    code.label("awake")
    with code.loop(0, _SPINS):
        ticket = _atomic(code, pool, Pool.TICKET)
        with code.when(code.compare("ult", code.divide(ticket, 1 << 32), code.remainder(ticket, 1 << 32))):
            code.do(f"call void @work(ptr {pool}, i1 false)")
            _leave_if(code, "true", "br label %awake")
        _relax(code, machine)
    _exchange(code, "xchg", "%seat", 0, 1)
    code.define(f"call i32 {code.word(pool, Pool.ACQUIRE, 'ptr')}(ptr {code.word('%seat', 1, 'ptr')}, i32 1)")
    _leave_if(code, code.compare("ne", _atomic(code, pool, Pool.STOP), 0), "ret void")
    code.do("br label %awake")
    return code


def _run(from_python: bool) -> Code:
    code = Code()
    position, budget = code.at_entry("alloca i64"), code.at_entry("alloca i64")
    code.set_word(position, 0, "%start")
    code.set_word(budget, 0, _BUDGET)
    code.do("br label %next")
    code.label("next")
    at = code.word(position, 0)
    here = code.offset("%plan", "i64", at)
    cases = " ".join(f"i64 {opcode.value}, label %{opcode.name}" for opcode in Opcode)
    code.do(f"switch i64 {code.word(here, 0)}, label %END [{cases}]")

    def begin(opcode: Opcode) -> None:
        code.label(opcode.name)
        code.scopes[1:] = [{}]

    def buffer(field: int) -> str:
        return code.word("%arena", code.word(here, field), "ptr")

    def int32(field: int) -> str:
        return code.pure(f"sext i32 {code.word(buffer(field), 0, 'i32')} to i64")

    def go_to(target: Operand) -> None:
        code.set_word(position, 0, target)
        code.do("br label %next")

    begin(Opcode.END)
    code.do(f"ret i64 {DONE}")

    begin(Opcode.PAUSE)
    code.do(f"ret i64 {code.add(at, 1)}")

    begin(Opcode.FRAME)
    count = code.word(here, 1)
    with code.loop(0, count) as slot:
        entry = code.offset(here, "i64", code.add(code.multiply(slot.counter, 2), 2))
        kind, value = code.word(entry, 0), code.word(entry, 1)
        base = code.choose(code.compare("eq", kind, SlotKind.ARENA.value), code.pure("ptrtoint ptr %arena to i64"), 0)
        code.set_word("%arena", slot.counter, code.add(base, value))
        with code.when(code.compare("eq", kind, SlotKind.OBJECT.value)):
            place = code.offset("%objects", "i64", value)
            if from_python:  # a tuple's items follow its header, and an ndarray's first field is its data's address
                array = code.word(code.offset(place, "i8", tuple.__basicsize__), 0, "ptr")
                place = code.offset(array, "i8", object.__basicsize__)
            code.set_word("%arena", slot.counter, code.word(place, 0))
    go_to(code.add(at, code.add(code.multiply(count, 2), 2)))

    begin(Opcode.CALL)
    function, units, size, slots = (
        code.word(here, 1, "ptr"),
        code.word(here, 2),
        code.word(here, 3),
        code.offset(here, "i64", 5),
    )
    code.set_word(position, 0, code.add(at, code.add(code.word(here, 4), 5)))
    with code.when(code.compare("slt", size, units)):
        code.do(f"call void @share(ptr %pool, ptr {function}, ptr %arena, ptr {slots}, i64 {units}, i64 {size})")
        _leave_if(code, "true", "br label %next")
    code.do(f"call void {function}(ptr %arena, ptr {slots}, i64 0, i64 {units})")
    code.do("br label %next")

    begin(Opcode.COPY)
    code.call(
        "void",
        "llvm.memmove.p0.p0.i64",
        ("ptr", buffer(1)),
        ("ptr", buffer(2)),
        ("i64", code.word(here, 3)),
        ("i1", "false"),
    )
    go_to(code.add(at, 4))

    begin(Opcode.CHECK)
    _leave_if(code, code.compare("ne", code.word(buffer(1), 0), -(1 << 63)), f"ret i64 {at}")
    go_to(code.add(at, 2))

    begin(Opcode.GROW)
    capacity = code.word("%arena", code.add(code.word(here, 1), 1))
    _leave_if(code, code.compare("sge", int32(2), capacity), f"ret i64 {at}")
    go_to(code.add(at, 3))

    begin(Opcode.JUMP)
    left = code.subtract(code.word(budget, 0), code.word(here, 2))
    code.set_word(budget, 0, left)
    _leave_if(code, code.compare("slt", left, 0), f"ret i64 {code.word(here, 1)}")
    go_to(code.word(here, 1))

    begin(Opcode.UNLESS)
    holds = code.pure(f"icmp ne i8 {code.word(buffer(1), 0, 'i8')}, 0")
    go_to(code.choose(holds, code.add(at, 3), code.word(here, 2)))

    begin(Opcode.UNLESS_EQUAL)
    go_to(code.choose(code.compare("eq", int32(1), code.word(here, 2)), code.add(at, 4), code.word(here, 3)))
    return code


def driver_text(machine: Machine, *, from_python: bool = True) -> str:
    """A module with the entry points NAME (`run`) and NAME_worker.

    `objects` is a tuple of arrays if `from_python`, and otherwise a C array of addresses.
    """
    functions = {
        "internal void @work(ptr %pool, i1 %front)": _work(),
        "internal void @share(ptr %pool, ptr %function, ptr %frame, ptr %slots, i64 %units, i64 %size)": _share(
            machine
        ),
        f"void @{NAME}_worker(ptr %seat)": _worker(machine),
        f"internal i64 @walk({_PARAMETERS})": _run(from_python),
        f"i64 @{NAME}({_PARAMETERS})": _entry(machine),
    }
    declarations = {line: None for code in functions.values() for line in code.declarations}
    return "\n".join([*(code.function(signature) for signature, code in functions.items()), *declarations])

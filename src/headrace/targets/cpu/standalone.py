"""A module that needs only the C library: kernels, weights, a plan, the driver, and entry points around them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.storage import ALIGNMENT
from headrace.targets.cpu.driver import driver_text
from headrace.targets.cpu.opcodes import DONE, Pool
from headrace.targets.llvm.code import Code, Operand
from headrace.targets.llvm.kernel import NAME, Kernel, content_name
from headrace.targets.llvm.machine import Machine

MAX_THREADS = 64
POOL_WORDS = Pool.SEATS + 8 * MAX_THREADS + ALIGNMENT // 8
_THREAD, _SEMAPHORE = 3, 4  # words of a seat; a sem_t takes up to four


def _aligned(code: Code, pointer: str) -> str:
    gap = code.pure(f"and i64 {code.subtract(0, code.pure(f'ptrtoint ptr {pointer} to i64'))}, {ALIGNMENT - 1}")
    return code.offset(pointer, "i8", gap)


def _seat(code: Code, pool: str, worker: Operand) -> str:
    return code.offset(pool, "i64", code.add(code.multiply(worker, 8), Pool.SEATS))


def _return_int(code: Code, value: Operand) -> None:
    code.do(f"ret i32 {code.pure(f'trunc i64 {value} to i32')}")


def _start() -> Code:
    code = Code()
    pool = _aligned(code, "%threads")
    code.call("ptr", "memset", ("ptr", "%threads"), ("i32", 0), ("i64", 8 * POOL_WORDS))
    for word, function, parameter in (
        (Pool.ACQUIRE, "sem_wait", "ptr"),
        (Pool.RELEASE, "sem_post", "ptr"),
        (Pool.YIELD, "sched_yield", ""),
    ):
        code.declarations[f"declare i32 @{function}({parameter})"] = None
        code.set_word(pool, word, f"@{function}", "ptr")
    wanted = code.subtract(code.minimum(code.pure("sext i32 %count to i64"), MAX_THREADS), 1)
    with code.when(code.compare("sgt", wanted, 0)), code.loop(0, wanted):
        running = code.word(pool, Pool.WORKERS)
        seat = _seat(code, pool, running)
        lock = code.offset(seat, "i64", _SEMAPHORE)
        code.call("i32", "sem_init", ("ptr", lock), ("i32", 0), ("i32", 0))
        code.set_word(seat, 1, lock, "ptr")
        code.set_word(seat, 2, pool, "ptr")
        arguments = (code.offset(seat, "i64", _THREAD), "null", "@driver_worker", seat)
        status = code.call("i32", "pthread_create", *[("ptr", argument) for argument in arguments])
        with code.when(code.pure(f"icmp eq i32 {status}, 0")):
            code.set_word(pool, Pool.WORKERS, code.add(running, 1))
    _return_int(code, code.add(code.word(pool, Pool.WORKERS), 1))
    return code


def _stop() -> Code:
    code = Code()
    pool = _aligned(code, "%threads")
    code.do(f"store atomic i64 1, ptr {code.offset(pool, 'i64', Pool.STOP)} seq_cst, align 8")
    workers = code.word(pool, Pool.WORKERS)
    with code.when(code.compare("sgt", workers, 0)), code.loop(0, workers) as worker:
        seat = _seat(code, pool, worker.counter)
        lock = ("ptr", code.offset(seat, "i64", _SEMAPHORE))
        code.call("i32", "sem_post", lock)
        code.call("i32", "pthread_join", ("i64", code.word(seat, _THREAD)), ("ptr", "null"))
        code.call("i32", "sem_destroy", lock)
    code.set_word(pool, Pool.WORKERS, 0)
    code.do("ret void")
    return code


def _run(addresses: Sequence[str]) -> Code:
    code = Code()
    objects = code.at_entry(f"alloca ptr, i64 {len(addresses)}")
    for position, address in enumerate(addresses):
        code.set_word(objects, position, address, "ptr")
    never_free = code.at_entry(f"alloca i64, i64 {Pool.SEATS.value}")
    code.set_word(never_free, Pool.BUSY, 1)
    alone, arena = code.pure("icmp eq ptr %threads, null"), _aligned(code, "%workspace")
    pool = code.define(f"select i1 {alone}, ptr {never_free}, ptr {_aligned(code, '%threads')}")
    at = code.define(f"call i64 @driver(ptr @plan, ptr {arena}, ptr {objects}, ptr {pool}, i64 0)")
    _return_int(code, code.choose(code.compare("eq", at, DONE), 0, at))
    return code


def module_text(name: str, words: Sequence[Any], objects: Sequence[Any], argument_count: int, machine: Machine) -> str:
    """`words` are a plan's. Each of `objects` is an array, or the position of an argument of `name_run`."""
    parts = {"driver": driver_text(machine, from_python=False).replace(NAME, "driver")}
    data: dict[int, tuple[str, str]] = {}

    def symbol(item: Any) -> str:
        if type(item) is Kernel:
            label = content_name(item.text)
            parts[label] = item.text.replace(NAME, label)
            return f"@{label}"
        escaped = item.tobytes().hex("\\")
        content = f'[{item.nbytes} x i8] c"\\{escaped}", align {ALIGNMENT}'
        return data.setdefault(id(item), (f"@data{len(data)}", content))[0]

    plan = [
        f"i64 ptrtoint (ptr {symbol(word)} to i64)" if type(word) in (Kernel, np.ndarray) else f"i64 {int(word)}"
        for word in words
    ]
    addresses = [symbol(item) if type(item) is np.ndarray else f"%argument{item}" for item in objects]
    arguments = "".join(f"ptr %argument{position}, " for position in range(argument_count))
    entries = {
        f"i32 @{name}_run({arguments}ptr %workspace, ptr %threads)": _run(addresses),
        f"i32 @{name}_threads_start(ptr %threads, i32 %count)": _start(),
        f"void @{name}_threads_stop(ptr %threads)": _stop(),
    }
    lines = [line for text in parts.values() for line in text.split("\n")]
    lines = [re.sub("^define (internal )?", "define internal ", line) for line in lines]
    for signature, code in entries.items():
        lines += [code.function(signature), *code.declarations]
    declarations = dict.fromkeys(line for line in lines if line.startswith("declare "))
    definitions = [line for line in lines if line not in declarations]
    table = f"@plan = private constant [{len(plan)} x i64] [{', '.join(plan)}]"
    return "\n".join([*definitions, *declarations, table, *map(" = private constant ".join, data.values())])

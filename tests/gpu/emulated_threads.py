"""Runs a GPU kernel's LLVM IR on the CPU, with each thread of a block as a coroutine.

A thread runs until its next barrier before any other starts, and every other block takes its threads in reverse. Shared
memory starts as NaN. So a missing barrier shows as a wrong result.
"""

import ctypes
import functools
import re

import llvmlite.binding as llvm

from headrace.targets.llvm.code import Code

_MOST_THREADS, _STACK_BYTES, _CONTEXT_BYTES = 256, 1 << 16, 8192
_STACKS = ctypes.create_string_buffer(_MOST_THREADS * _STACK_BYTES)
_CONTEXTS = ctypes.create_string_buffer((_MOST_THREADS + 2) * _CONTEXT_BYTES)
_STATE = (ctypes.c_int64 * 4)()  # the thread, the block, the parameters, and how many threads have ended
_FRAGMENTS = (ctypes.c_uint32 * (_MOST_THREADS * 6))()


def _pointer(buffer, offset=0):
    return f"inttoptr (i64 {-(-ctypes.addressof(buffer) // 8) * 8 + offset} to ptr)"


_THREAD, _BLOCK, _PARAMETERS, _ENDED = (_pointer(_STATE, 8 * n) for n in range(4))


def _context(code, thread):
    """The ucontext_t of a thread, or with -1 that of the block."""
    first = _pointer(_CONTEXTS, -ctypes.addressof(_CONTEXTS) % 64)
    return code.offset(first, "i8", code.multiply(code.add(thread, 1), _CONTEXT_BYTES))


def _defined(code, signature, result="void"):
    code.do(f"ret {result}")
    return [code.function(signature), *code.declarations]


def _switch(code, source, target):
    code.call("i32", "swapcontext", ("ptr", _context(code, source)), ("ptr", _context(code, target)))


def _special_register(name, place):
    code = Code()
    return _defined(code, f"internal i32 @nvvm.read.ptx.sreg.{name}.x()", f"i32 {code.word(place, 0, 'i32')}")


def _barrier():
    code = Code()
    _switch(code, code.word(_THREAD, 0), -1)
    return _defined(code, "internal void @nvvm.barrier.cta.sync.aligned.all(i32 %number)")


def _round_to_tf32():
    code = Code()
    bits = code.define("bitcast float %x to i32")
    rounded = code.define(f"and i32 {code.define(f'add i32 {bits}, 4096')}, -8192")
    result = code.define(f"select i1 {code.define('fcmp uno float %x, %x')}, i32 2147475456, i32 {rounded}")
    return _defined(code, "internal i32 @nvvm.f2tf32.rna(float %x)", f"i32 {result}")


def _terms(code, word, form):
    """The floats in one register of `mma`."""
    if form == "tf32":
        return [code.define(f"bitcast i32 {code.define(f'and i32 {word}, -8192')} to float")]
    if form == "bf16":
        halves = code.define(f"shl i32 {word}, 16"), code.define(f"and i32 {word}, -65536")
        return [code.define(f"bitcast i32 {half} to float") for half in halves]
    pair = code.define(f"fpext <2 x half> {code.define(f'bitcast i32 {word} to <2 x half>')} to <2 x float>")
    return [code.define(f"extractelement <2 x float> {pair}, i32 {n}") for n in (0, 1)]


def _mma(name):
    """As the PTX manual lays fragments out, with thread 4 g + t of a warp holding, in 32-bit words of the sum:

    A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]; B[t][g], B[t + 4][g]; C[g][2 t + (0, 1)], C[g + 8][2 t + (0, 1)]
    """
    code, form = Code(), name.partition("col.")[2]
    kind, sums = "<2 x half>" if form == "f32.f32" else "i32", "{float, float, float, float}"
    thread = code.word(_THREAD, 0)
    lane = code.remainder(thread, 32)
    warp, g, t = code.subtract(thread, lane), code.divide(lane, 4), code.remainder(lane, 4)

    def register(holder, number):
        return code.offset(_pointer(_FRAGMENTS), "i32", code.add(code.multiply(holder, 6), number))

    def terms(group, word, number):
        holder = code.add(warp, code.add(code.multiply(group, 4), word % 4))
        return _terms(code, code.word(register(holder, number), 0, "i32"), form)

    for number in range(6):
        code.do(f"store {kind} %r{number}, ptr {register(thread, number)}")
    _switch(code, thread, -1)
    result = "poison"
    for number in range(4):
        total, column = f"%c{number}", code.add(code.multiply(t, 2), number % 2)
        for word in range(8):
            for a, b in zip(terms(g, word, number // 2 + word // 4 * 2), terms(column, word, 4 + word // 4)):
                total = code.define(f"fadd float {total}, {code.define(f'fmul float {a}, {b}')}")
        result = code.define(f"insertvalue {sums} {result}, float {total}, {number}")
    _switch(code, thread, -1)
    parameters = [*[f"{kind} %r{n}" for n in range(6)], *[f"float %c{n}" for n in range(4)]]
    return _defined(code, f"internal {sums} @{name}({', '.join(parameters)})", f"{sums} {result}")


def _thread(kernel, slots):
    code = Code()
    words = code.word(_PARAMETERS, 0, "ptr")
    frame = f"ptr addrspace(1) {code.word(words, 0, 'ptr addrspace(1)')}"
    arguments = [frame, *[f"i32 {code.word(words, 1 + n, 'i32')}" for n in range(slots)]]
    code.do(f"call void @{kernel}({', '.join(arguments)})")
    code.set_word(_ENDED, 0, code.add(code.word(_ENDED, 0), 1))
    return _defined(code, "internal void @thread()")


def _grid(shared_bytes):
    """Gives 1 if some threads of a block ended while others waited at a barrier."""
    code = Code()
    code.set_word(_PARAMETERS, 0, "%parameters", "ptr")
    with code.loop(0, "%blocks") as block:
        code.set_word(_BLOCK, 0, block.counter)
        code.set_word(_ENDED, 0, 0)
        if shared_bytes:
            shared = ("ptr", "addrspacecast (ptr addrspace(3) @shared to ptr)")
            code.call("ptr", "memset", shared, ("i32", 255), ("i64", shared_bytes))
            with code.loop(0, "%threads") as thread:
                context = _context(code, thread.counter)
                code.call("i32", "getcontext", ("ptr", context))
                code.set_word(context, 1, _context(code, -1), "ptr")  # uc_link, then uc_stack's start and size
                stack = code.offset(_pointer(_STACKS), "i8", code.multiply(thread.counter, _STACK_BYTES))
                code.set_word(context, 2, stack, "ptr")
                code.set_word(context, 4, _STACK_BYTES)
                code.call("void", "makecontext", ("ptr", context), ("ptr", "@thread"), ("i32", 0))
        code.do("br label %round")
        code.label("round")
        with code.loop(0, "%threads") as turn:
            backwards = code.subtract(code.subtract("%threads", 1), turn.counter)
            thread = code.choose(code.compare("eq", code.remainder(block.counter, 2), 0), backwards, turn.counter)
            code.set_word(_THREAD, 0, thread)
            _switch(code, -1, thread) if shared_bytes else code.do("call void @thread()")
        code.do(f"switch i64 {code.word(_ENDED, 0)}, label %ended [i64 0, label %round]")
        code.label("ended")
        code.do(f"br i1 {code.compare('eq', code.word(_ENDED, 0), '%threads')}, label %next, label %stuck")
        code.label("stuck")
        code.do("ret i32 1")
        code.label("next")
    return _defined(code, "i32 @grid(ptr %parameters, i64 %blocks, i64 %threads)", "i32 0")


@functools.cache
def _engine():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features, opt=1)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


class EmulatedKernel:
    def __init__(self, text):
        name, parameters = re.search(r"define ptx_kernel void @(\w+)\((.*)\) nounwind", text).groups()
        self.slots, self.threads = parameters.count("%slot"), int(re.search(r'maxntid"="(\d+)', text)[1])
        shared = re.search(r"@shared = .*\[(\d+) x i8\]", text)
        text = re.sub(r"declare .*@llvm\.nvvm.*", "", text).replace("@llvm.nvvm.", "@nvvm.")
        text = text.replace("ptx_kernel", "internal").replace(' syncscope("device")', "")
        parts = [*_special_register("tid", _THREAD), *_special_register("ctaid", _BLOCK), *_barrier()]
        parts += [*_round_to_tf32(), *_thread(name, self.slots), *_grid(int(shared[1]) if shared else 0)]
        for mma in set(re.findall(r"@(nvvm\.mma[\w.]+)", text)):
            parts += _mma(mma)
        module = llvm.parse_assembly("\n".join([text, *dict.fromkeys(parts)]).replace("@grid(", f"@grid_{name}("))
        module.verify()
        _engine().add_module(module)
        _engine().finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
        self._grid = signature(_engine().get_function_address(f"grid_{name}"))

    def run(self, parameters, blocks, threads):
        assert self._grid(parameters, blocks, threads) == 0, "only some threads reached a barrier"

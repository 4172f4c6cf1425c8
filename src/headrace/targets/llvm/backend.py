"""LLVM's code generator for one machine."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from headrace.targets.llvm.kernel import PLAIN_ADDRESSES
from headrace.targets.llvm.machine import Machine


class Backend:
    def __init__(self, machine: Machine, effort: int, *, verifying: bool = False, **options: Any) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._machine, self._verifying = machine, verifying
        target = llvm.Target.from_triple(machine.triple)
        self._compiler = target.create_target_machine(machine.cpu, machine.features, opt=effort, **options)

    def _parse(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._machine.triple, str(self._compiler.target_data)
        if self._verifying:
            module.verify()
        return module

    def _emit(self, emit: Callable[[llvm.ModuleRef], Any], text: str) -> Any:
        plain = self._machine.is_x86 and text.startswith(PLAIN_ADDRESSES)
        llvm.set_option("headrace", f"-disable-lsr={plain}")
        try:
            return emit(self._parse(text))
        finally:
            llvm.set_option("headrace", "-disable-lsr=false")  # options are shared with other users of LLVM

    def object_code(self, text: str) -> bytes:
        return self._emit(self._compiler.emit_object, text)

    def assembly(self, text: str) -> str:
        return self._emit(self._compiler.emit_assembly, text)

"""LLVM's code generator for one machine."""

from typing import Any

import llvmlite.binding as llvm

from headrace.targets.cpu.machine import Machine


class Backend:
    def __init__(self, machine: Machine, effort: int, *, verifying: bool = False, **options: Any) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._triple, self._verifying = machine.triple, verifying
        target = llvm.Target.from_triple(machine.triple)
        self._compiler = target.create_target_machine(machine.cpu, machine.features, opt=effort, **options)

    def _parse(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._triple, str(self._compiler.target_data)
        if self._verifying:
            module.verify()
        return module

    def object_code(self, text: str) -> bytes:
        return self._compiler.emit_object(self._parse(text))

    def assembly(self, text: str) -> str:
        return self._compiler.emit_assembly(self._parse(text))

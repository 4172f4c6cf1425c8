"""LLVM IR to PTX, which the driver assembles."""

import functools
import re
from pathlib import Path

import llvmlite.binding as llvm
from cuda.pathfinder import find_bitcode_lib

_TRIPLE = "nvptx64-nvidia-cuda"
_C_FUNCTION = re.compile(r"^declare \w+ @(\w+)\(", re.MULTILINE)  # LLVM's own have dots in their names
# PTX for one generation runs on all later ones, and no kernel needs what came after Ampere.
_GENERATIONS = {(8, 0): "sm_80", (7, 5): "sm_75"}
OLDEST_CAPABILITY = min(_GENERATIONS)


@functools.cache
def _compiler(generation: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(generation, "+ptx78", opt=2)


def _link_maths(module: llvm.ModuleRef, kernels: set[str], compiler: llvm.TargetMachine) -> None:
    """Adds what the module needs of NVIDIA's libdevice."""
    library = llvm.parse_bitcode(Path(find_bitcode_lib("device")).read_bytes())
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in kernels:
            function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(compiler, llvm.create_pipeline_tuning_options()))


def ptx(text: str, capability: tuple[int, int], verifying: bool = False) -> str:
    compiler = _compiler(next(name for first, name in _GENERATIONS.items() if capability >= first))
    functions = _C_FUNCTION.findall(text)
    for name in functions:
        text = text.replace(f"@{name}(", f"@__nv_{name}(")
    module = llvm.parse_assembly(f'target triple = "{_TRIPLE}"\ntarget datalayout = "{compiler.target_data}"\n{text}')
    if verifying:
        module.verify()
    if functions:
        _link_maths(module, {function.name for function in module.functions if not function.is_declaration}, compiler)
    return compiler.emit_assembly(module)

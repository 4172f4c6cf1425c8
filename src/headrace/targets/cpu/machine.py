"""The CPU that code is generated for."""

import functools
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    cheap_masks: bool  # masked loads and stores cost as much as plain ones

    @property
    def multiplies_bfloat16(self) -> bool:
        return self.vector_bytes == 64 and "+avx512bf16" in self.features

    @property
    def multiplies_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane."""
        return {64: "+avx512vnni", 32: "+avxvnni", 16: "+dotprod"}[self.vector_bytes] in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def lanes(self) -> int:
        """Elements that one pass of a vector loop handles, whatever their type."""
        return self.vector_bytes // 4


@functools.cache
def host() -> Machine:
    """This CPU, limited to the vector width in HEADRACE_VECTOR_BITS if that is set."""
    import llvmlite.binding as llvm

    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    limit = os.environ.get("HEADRACE_VECTOR_BITS", "512")
    if limit not in ("256", "512"):
        raise ValueError(f"HEADRACE_VECTOR_BITS must be 256 or 512, not {limit!r}")
    if limit == "256":
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex", "amx"))})
    if features.get("avx512bw") and features.get("avx512vl"):
        return Machine(triple, cpu, features.flatten(), 64, 32, True)
    if features.get("avx2"):
        return Machine(triple, cpu, features.flatten(), 32, 16, False)
    return Machine(triple, cpu, features.flatten(), 16, 16 if triple.startswith("x86") else 32, False)

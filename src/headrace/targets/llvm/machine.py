"""The processor that code is generated for."""

import functools
import os
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    cores: int = 1  # of the hardware, whatever the number of threads

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def cheap_masks(self) -> bool:
        """Whether masked loads and stores cost as much as plain ones."""
        return self.vector_bytes == 64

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
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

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
    width = 64 if features.get("avx512bw") and features.get("avx512vl") else 32 if features.get("avx2") else 16
    return Machine(triple, cpu, features.flatten(), width, os.cpu_count() or 1)


# Each architecture's levels, the default first: LLVM's CPU, extra features, and the bytes in a vector.
_LEVELS = {
    "x86_64": {
        "avx2": ("x86-64-v3", "", 32),
        "avx512": ("x86-64-v4", "", 64),
        "avx512-vnni": ("x86-64-v4", "+avx512vnni", 64),
    },
    "aarch64": {"neon": ("generic", "+neon", 16), "dotprod": ("generic", "+neon,+dotprod", 16)},
}


def named(triple: str | None, level: str | None) -> Machine:
    """The machine of a target triple and a level of its instruction set. With neither, this one."""
    if triple is None and level is None:
        return host()
    match = re.fullmatch(
        r"(x86[-_]64|aarch64)(?:(?:-unknown|-pc|-none)?-linux-(gnu|android\d*))?", triple or host().triple
    )
    if match is None:
        raise ValueError(f"the target must be x86_64 or aarch64, then -linux-gnu or -linux-android; not {triple!r}")
    architecture = match[1].replace("-", "_")
    levels = _LEVELS[architecture]
    if level is not None and level not in levels:
        raise ValueError(f"the CPU for {architecture} must be one of {', '.join(levels)}; not {level!r}")
    cpu, features, width = levels[level or next(iter(levels))]
    return Machine(f"{architecture}-unknown-linux-{match[2] or 'gnu'}", cpu, features, width)

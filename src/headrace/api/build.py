"""tf.version and tf.sysconfig: which TensorFlow this stands in for, and what it is built with."""

import collections
from typing import Any

__version__ = "2.21.0"
GIT_VERSION = f"v{__version__}-headrace"
COMPILER_VERSION = "LLVM, through llvmlite"
GRAPH_DEF_VERSION = 2474
GRAPH_DEF_VERSION_MIN_CONSUMER = GRAPH_DEF_VERSION_MIN_PRODUCER = 0


def get_build_info() -> dict[str, Any]:
    """Which accelerator libraries are built in."""
    from headrace.runtime.accelerators import placement

    return collections.OrderedDict(is_cuda_build=placement is not None, is_rocm_build=False, is_tensorrt_build=False)


def is_built_with_cuda() -> bool:
    """Whether NVIDIA's GPUs are supported."""
    return get_build_info()["is_cuda_build"]


def is_built_with_rocm() -> bool:
    """Whether AMD's GPUs are supported."""
    return get_build_info()["is_rocm_build"]


def is_built_with_gpu_support() -> bool:
    """Whether any GPUs are supported."""
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_xla() -> bool:
    """Whether `jit_compile=True` works. headrace's own compiler serves it."""
    return True


def is_cpu_target_available(target: str) -> bool:
    """Whether code can be generated for this family of CPUs, which is so only for the host's."""
    import platform

    families = {
        "x86": ("x86", "amd64"),
        "aarch64": ("aarch64", "arm64"),
        "arm": ("armv",),
        "ppc": ("ppc",),
        "systemz": ("s390",),
    }
    return platform.machine().lower().startswith(families.get(target.lower(), ()))

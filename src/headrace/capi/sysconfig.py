"""tf.sysconfig: where a custom op's compiler finds the C API. The first call builds that."""

from headrace.capi import build

CXX11_ABI_FLAG, CXX_VERSION, MONOLITHIC_BUILD = 1, 201703, 0


def get_include() -> str:
    """The folder of the headers."""
    return str(build.cached_build() / "include")


def get_lib() -> str:
    """The folder of the library."""
    return str(build.cached_build() / "lib")


def get_compile_flags() -> list[str]:
    """The compiler's flags for a library of custom ops."""
    return [f"-I{get_include()}", f"-D_GLIBCXX_USE_CXX11_ABI={CXX11_ABI_FLAG}", "--std=c++17"]


def get_link_flags() -> list[str]:
    """The linker's flags for a library of custom ops."""
    return [f"-L{get_lib()}", f"-l:{build.OTHER_NAMES[0]}"]

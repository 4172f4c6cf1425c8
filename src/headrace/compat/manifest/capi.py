"""Libraries of custom ops."""

NAMES = {
    "": {"capi.libraries": "load_library load_op_library"},
    "sysconfig": {
        "capi.sysconfig": """CXX11_ABI_FLAG CXX_VERSION MONOLITHIC_BUILD get_compile_flags get_include get_lib
            get_link_flags""",
    },
}

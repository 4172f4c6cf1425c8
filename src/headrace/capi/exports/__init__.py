"""The functions of the library, each beside its C declaration; see `headrace.capi.declare`."""

"""Native loops over strings and records, written in a subset of Python that `translate` turns into LLVM IR."""

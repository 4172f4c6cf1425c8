"""LLVM IR for x86-64 and AArch64, from one generator."""

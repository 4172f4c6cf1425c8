"""What the targets share: LLVM IR for expressions, on vectors of any width."""

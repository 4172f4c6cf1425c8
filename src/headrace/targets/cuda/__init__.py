"""Schedules and LLVM IR for NVIDIA's GPUs."""

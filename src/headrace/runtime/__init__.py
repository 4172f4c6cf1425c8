"""Runs graphs: regions, host calls, threads, memory and the kernel cache."""

"""Compiles a model ahead of time, into an object file and a C header."""

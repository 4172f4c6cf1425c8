"""Runs regions on GPUs."""

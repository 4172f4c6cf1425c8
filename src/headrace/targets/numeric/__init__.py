"""Numerical loops whose steps depend on their data, in the subset of Python that `targets.text` translates."""

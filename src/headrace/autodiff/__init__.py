"""Reverse-mode differentiation: tapes, and the walk back over recorded ops."""

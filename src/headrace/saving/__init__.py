"""Checkpoints, SavedModel, and graphs from files."""

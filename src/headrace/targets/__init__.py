"""Schedules and code generation for each kind of device."""

"""The C API: libtensorflow's functions over headrace's objects, custom ops and plug-in devices."""

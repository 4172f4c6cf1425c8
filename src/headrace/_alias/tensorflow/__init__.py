"""TensorFlow 2.21's API, provided by headrace."""

__import__("headrace.compat.namespace", fromlist=["install"]).install(__import__("sys").modules[__name__])

"""tf.profiler."""

NAMES = {"profiler.experimental": {"api.profiler": "Profile ProfilerOptions Trace start stop"}}

"""tf.compat.v1: graphs that are built first and run later, in sessions."""

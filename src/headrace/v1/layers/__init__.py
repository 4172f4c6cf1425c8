"""tf.compat.v1.layers and the recurrent cells, which keep their variables in variable scopes."""

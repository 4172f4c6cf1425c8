"""tf.experimental.numpy: NumPy's functions and promotion rules, made of TensorFlow ops."""

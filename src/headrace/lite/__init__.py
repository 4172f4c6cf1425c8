"""TensorFlow Lite: its files, an interpreter that compiles them, and a converter that writes them."""

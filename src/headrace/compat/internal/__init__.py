"""What other libraries use of TensorFlow's private modules. `manifest/private.py` gives the paths."""

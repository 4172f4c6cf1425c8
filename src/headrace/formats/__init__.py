"""Protobuf schemas and the codecs of TensorFlow's files."""

"""The `tensorflow` namespace. Names here only map to code in the packages below."""

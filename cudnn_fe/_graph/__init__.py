"""Tensors, attributes and nodes: validation, the key and lowering. It knows no particular operation."""

"""One converter for each ATen operation, in a module for each family. Importing registers them."""

from cudnn_fe.torch._converters import attention, indexing, layers, pointwise, products, reductions, shapes
from cudnn_fe.torch._converters.registry import CONVERTERS

__all__ = ["CONVERTERS", "attention", "indexing", "layers", "pointwise", "products", "reductions", "shapes"]

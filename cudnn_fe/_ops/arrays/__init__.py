"""What the operators and methods of tensors add to a graph, and the graph's shorthands. Importing registers them."""

from cudnn_fe._ops.arrays import custom, layers, operators, reductions, shapes, subscripts, view

__all__ = ["custom", "layers", "operators", "reductions", "shapes", "subscripts", "view"]

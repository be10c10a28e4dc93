"""`Graph`, `Plan` and `jit`."""

from cudnn_fe._api.graph import Graph, Plan, compile_all

__all__ = ["Graph", "Plan", "compile_all"]

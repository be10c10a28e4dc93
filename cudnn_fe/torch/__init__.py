"""PyTorch modules as graphs and plans. Importing this package imports PyTorch."""

from cudnn_fe.torch._compiled import CompiledModule, compile, convert, load

__all__ = ["CompiledModule", "compile", "convert", "load"]

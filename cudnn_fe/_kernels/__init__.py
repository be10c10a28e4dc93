"""Turns the loops of a kernel into CUDA source, and says how to launch it."""

from cudnn_fe._kernels.elements import DATA_TYPES
from cudnn_fe._kernels.source import Generated, Launch, generate, written_by_hand

__all__ = ["DATA_TYPES", "Generated", "Launch", "generate", "written_by_hand"]

"""Where pickles of release 0.1.0 find `jit` and what it returns."""

from cudnn_fe._api.jit import Function as Function
from cudnn_fe._api.jit import jit as jit

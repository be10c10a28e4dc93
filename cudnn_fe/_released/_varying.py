"""Where pickles of release 0.1.0 find what `jit` returns."""

from cudnn_fe._api.jit import Function as Function

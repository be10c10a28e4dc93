"""What each operation means, in NumPy. It is the oracle of the tests, and never a fallback of a plan."""

from cudnn_fe.reference import (  # noqa: F401
    _attention,
    _block_scale,
    _convolution,
    _indexing,
    _matmul,
    _norm,
    _pointwise,
    _reduction,
    _rng,
    _rope,
    _shape,
)
from cudnn_fe.reference._evaluate import evaluate

__all__ = ["evaluate"]

from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.enums import RngDistribution
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array


def random_stream(seed: int, offset: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, offset % 2**64])


@meaning("RNG")
def rng(a: Any, seed: Array | None = None, offset: Array | None = None) -> Array:
    """The distribution is cuDNN's, but the values are not: cuDNN does not document its stream."""
    state = (a.seed, 0) if seed is None or offset is None else (seed.item(), offset.item())
    generator = random_stream(*state)
    if a.distribution is RngDistribution.NORMAL:
        return np.asarray(generator.standard_normal(a.Y.dim))
    uniform = generator.random(a.Y.dim)
    return np.asarray(uniform if a.distribution is RngDistribution.UNIFORM else uniform < a.bernoulli_probability)

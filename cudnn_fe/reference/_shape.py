from __future__ import annotations

from typing import Any

import numpy as np

from cudnn_fe._backend.enums import ReshapeMode
from cudnn_fe.reference._evaluate import meaning, view
from cudnn_fe.reference._types import Array


@meaning("RESHAPE")
def reshape(a: Any, x: Array) -> Array:
    return x.reshape(a.Y.dim) if a.reshape_mode is ReshapeMode.LOGICAL else view(x, a.X, a.Y)


@meaning("TRANSPOSE")
def transpose(a: Any, x: Array) -> Array:
    return x.transpose(a.permutation)


@meaning("SLICE")
def slice_(a: Any, x: Array) -> Array:
    return x[tuple(slice(*bounds) for bounds in a.slices)]


@meaning("VIEW")
def logical_view(a: Any, x: Array) -> Array:
    if a.start is not None:
        x = x[tuple(slice(start, None, step) for start, step in zip(a.start, a.step, strict=True))]
        x = x[tuple(map(slice, a.count))]
    return np.broadcast_to((x if a.axes is None else x.transpose(a.axes)).reshape(a.dim), a.expanded)


@meaning("CONCATENATE")
def concatenate(a: Any, x: list[Array]) -> Array:
    return np.concatenate(x, a.axis)

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe.reference._evaluate import meaning
from cudnn_fe.reference._types import Array


def _ones(array: Array) -> tuple[int, ...]:
    """The axes along which an array is shared."""
    return tuple(axis for axis, size in enumerate(array.shape) if size == 1)


def _scaled_axes(scale: Array) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(scale.shape) if size != 1)


def _unit_scale(x: Array) -> Array:
    return np.ones((1, 1, x.shape[2]) if x.ndim == 3 else (1, *x.shape[1:]))


def _normalise(x: Array, axes: tuple[int, ...], scale: Array, epsilon: Array, bias: Array | float) -> dict[str, Array]:
    mean = np.mean(x, axes, keepdims=True)
    inv_variance = 1 / np.sqrt(np.var(x, axes, keepdims=True) + epsilon)
    return {"Y": (x - mean) * inv_variance * scale + bias, "MEAN": mean, "INV_VARIANCE": inv_variance}


def _running(
    mean: Array, variance: Array, count: Any, prev_running_mean: Array, prev_running_var: Array, momentum: Array
) -> dict[str, Array]:
    return {
        "NEXT_RUNNING_MEAN": (1 - momentum) * prev_running_mean + momentum * mean,
        "NEXT_RUNNING_VAR": (1 - momentum) * prev_running_var + momentum * variance * count / np.maximum(count - 1, 1),
    }


def _expect_one_gpu(peer_stats: Sequence[Array]) -> None:
    if len(peer_stats) > 1:
        raise NotSupportedError("a batch norm over several GPUs depends on data that the reference does not have")


@meaning("RMSNORM")
def rmsnorm(
    a: Any, x: Array, epsilon: Array, scale: Array | None = None, bias: Array | float = 0.0
) -> dict[str, Array]:
    scale = _unit_scale(x) if scale is None else scale
    inv_variance = 1 / np.sqrt(np.mean(x * x, _scaled_axes(scale), keepdims=True) + epsilon)
    return {"Y": x * inv_variance * scale + bias, "INV_VARIANCE": inv_variance}


@meaning("LAYERNORM")
def layernorm(
    a: Any, x: Array, epsilon: Array, scale: Array | None = None, bias: Array | float = 0.0
) -> dict[str, Array]:
    scale = _unit_scale(x) if scale is None else scale
    return _normalise(x, _scaled_axes(scale), scale, epsilon, bias)


@meaning("ADALAYERNORM")
def adalayernorm(a: Any, x: Array, scale: Array, epsilon: Array, bias: Array | float = 0.0) -> dict[str, Array]:
    axes = (2,) if x.ndim == 3 else tuple(axis for axis in _scaled_axes(scale) if axis)
    return _normalise(x, axes, scale, epsilon, bias)


@meaning("INSTANCENORM")
def instancenorm(a: Any, x: Array, scale: Array, epsilon: Array, bias: Array | float = 0.0) -> dict[str, Array]:
    return _normalise(x, tuple(range(2, x.ndim)), scale, epsilon, bias)


@meaning("BATCHNORM")
def batchnorm(
    a: Any,
    x: Array,
    scale: Array,
    epsilon: Array,
    bias: Array | float = 0.0,
    peer_stats: Sequence[Array] = (),
    **running: Array,
) -> dict[str, Array]:
    _expect_one_gpu(peer_stats)
    results = _normalise(x, _ones(scale), scale, epsilon, bias)
    if running:
        results |= _running(results["MEAN"], np.var(x, _ones(scale), keepdims=True), x.size // scale.size, **running)
    return results


@meaning("BATCHNORM_INFERENCE")
def batchnorm_inference(a: Any, x: Array, mean: Array, inv_variance: Array, scale: Array, bias: Array) -> Array:
    return np.asarray((x - mean) * inv_variance * scale + bias)


@meaning("LAYERNORM_BACKWARD", "ADALAYERNORM_BACKWARD", "INSTANCENORM_BACKWARD")
@meaning("BATCHNORM_BACKWARD", "RMSNORM_BACKWARD")
def backward(
    a: Any,
    dy: Array,
    x: Array,
    scale: Array,
    inv_variance: Array,
    mean: Array | None = None,
    epsilon: Array | None = None,
    peer_stats: Sequence[Array] = (),
) -> dict[str, Array]:
    """The shapes of the statistics and of the scale say which norm it is."""
    _expect_one_gpu(peer_stats)
    normalised, scaled, axes = (x if mean is None else x - mean) * inv_variance, dy * scale, _ones(inv_variance)
    dx = scaled - normalised * np.mean(scaled * normalised, axes, keepdims=True)
    if mean is not None:
        dx -= np.mean(scaled, axes, keepdims=True)
    return {
        "DX": dx * inv_variance,
        "DSCALE": np.sum(dy * normalised, _ones(scale), keepdims=True),
        "DBIAS": np.sum(dy, _ones(scale), keepdims=True),
    }


@meaning("GENSTATS")
def genstats(a: Any, x: Array) -> dict[str, Array]:
    axes = (0, *range(2, x.ndim))
    return {"SUM": x.sum(axes, keepdims=True), "SQ_SUM": (x * x).sum(axes, keepdims=True)}


@meaning("BN_FINALIZE")
def bn_finalize(
    a: Any, sum: Array, sq_sum: Array, scale: Array, bias: Array, epsilon: Array, accum_count: Array, **running: Array
) -> dict[str, Array]:
    mean = sum / accum_count
    variance = sq_sum / accum_count - mean * mean
    inv_variance = 1 / np.sqrt(variance + epsilon)
    affine = {"EQ_SCALE": scale * inv_variance, "EQ_BIAS": bias - mean * scale * inv_variance}
    return affine | {"MEAN": mean, "INV_VARIANCE": inv_variance} | _running(mean, variance, accum_count, **running)


@meaning("DBN_WEIGHT")
def dbn_weight(a: Any, dy: Array, x: Array, mean: Array, inv_variance: Array, scale: Array) -> dict[str, Array]:
    results, count = backward(a, dy, x, scale, inv_variance, mean), x.size // scale.size
    of_dy = scale * inv_variance
    of_x = -of_dy * inv_variance * results["DSCALE"] / count
    bias = -of_x * mean - of_dy * results["DBIAS"] / count
    return results | {"EQ_SCALE_DY": of_dy, "EQ_SCALE_X": of_x, "EQ_BIAS": bias}

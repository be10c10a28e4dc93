"""What a Kernel computes, in NumPy, on flat buffers. It shares nothing with the generator."""

import itertools
import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

from cudnn_fe._backend.enums import DataType, PaddingMode, ResampleMode
from cudnn_fe._graph.loops import Apply, Dot, Gather, Index, Load, Number, Operand, Reduce, Scan
from cudnn_fe.reference._pointwise import pointwise
from cudnn_fe.reference._reduction import reduction
from cudnn_fe.reference._types import numpy_type, round_to, widen

DEFAULTS = {"relu_lower_clip": 0.0, "relu_upper_clip": math.inf, "relu_lower_clip_slope": 0.0}
DEFAULTS |= {"elu_alpha": 1.0, "softplus_beta": 1.0, "swish_beta": 1.0}


def run(kernel, buffers):
    """`buffers` has each operand's memory as a flat, contiguous array of any type. Stores change them in place."""
    if kernel.preparation:
        loop, data_type, count = kernel.preparation
        buffers = [*buffers, np.full(2 * count, 0xFF, np.uint8)]
        kernel = kernel._replace(operands=(*kernel.operands, Operand(data_type)), loops=(loop, *kernel.loops))
    with np.errstate(all="ignore"):
        if kernel.attention:
            attend(kernel.attention, kernel.operands, buffers)
        for loop in kernel.loops:
            values = []
            for value in loop.values:
                values.append(evaluate(value, values, loop, kernel.operands, buffers))
            for store in loop.stores:
                data_type = kernel.operands[store.operand].data_type
                places, result = np.broadcast_arrays(offsets(store.index, loop.dim), values[store.value])
                if store.pick:
                    places, inside, result = np.broadcast_arrays(*picked(store.pick, places, values), result)
                    places, result = places[inside], result[inside]
                write(buffers[store.operand], data_type, places, round_to(result, data_type))


def attend(a, operands, buffers):
    def places(load, count=1):
        return offsets(load.index, a.dim)[..., None] + np.arange(count)

    def rows(load, count=1):
        return elements(buffers[load.operand], operands[load.operand].data_type)[places(load, count)].astype(np.float64)

    *_, query, key = np.indices(a.dim, sparse=True)
    counts = zip((a.query_count, a.key_count), a.dim[3:], strict=True)
    queries, keys = (np.clip(rows(load)[..., 0], 0, most) if load else most for load, most in counts)
    distance = key - query - (keys - queries) * a.is_bottom_right
    left, right = (math.inf if bound is None else bound for bound in (a.left_bound, a.right_bound))
    scores = np.einsum("...d,...d", rows(a.q, a.depth), rows(a.k, a.depth)) * a.scale
    scores = scores + (rows(a.bias)[..., 0] if a.bias else 0)
    scores = np.where((query < queries) & (key < keys) & (-left < distance) & (distance <= right), scores, -np.inf)
    powers = np.where(np.isneginf(scores), 0, np.exp(scores - scores.max(-1, keepdims=True)))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1)
    result = np.einsum("...k,...kd->...d", weights, np.where((key < keys)[..., None], rows(a.v, a.size), 0))
    data_type = operands[a.o.operand].data_type
    write(buffers[a.o.operand], data_type, places(a.o, a.size)[..., 0, :], round_to(result, data_type))


def elements(buffer, data_type):
    """A buffer's elements. Only for BOOLEAN is this a copy."""
    raw = buffer.view(np.uint8)
    if data_type is DataType.BOOLEAN:
        return np.unpackbits(raw, bitorder="little").view(bool)
    dtype = numpy_type(data_type)
    return raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)


def write(buffer, data_type, places, values):
    assert places.min(initial=0) >= 0
    memory = elements(buffer, data_type)
    memory[places] = values
    if data_type is DataType.BOOLEAN:
        buffer.view(np.uint8)[:] = np.packbits(memory, bitorder="little")


def offsets(index, dim):
    steps = (along * step for along, step in zip(np.indices(dim, sparse=True), index.stride, strict=True) if step)
    return sum(steps, np.full([1] * len(dim), index.first, np.int64))


def picked(pick, places, values):
    """The places, and whether each is in range."""
    at = values[pick.coordinate]
    inside = (at >= -pick.size) & (at < pick.size)
    return places + at % pick.size * pick.step, inside


def by_rows(values, loop):
    """With the reduced axes as one, which comes last; and the function that undoes that."""
    last = range(-len(loop.reduced), 0)
    moved = np.moveaxis(np.broadcast_to(values, loop.dim), loop.reduced, last)
    rows = moved.reshape(*moved.shape[: -len(last)], -1)
    return rows, lambda result: np.moveaxis(result.reshape(moved.shape), last, loop.reduced)


def evaluate(value, earlier, loop, operands, buffers):
    if isinstance(value, Index):
        return offsets(value, loop.dim)
    if isinstance(value, Number):
        result = np.full([1] * len(loop.dim), value.value)
    elif isinstance(value, Apply):
        options = DEFAULTS | dict(value.options)
        attributes = SimpleNamespace(mode=value.mode, compute_data_type=value.compute_type, **options)
        result = pointwise(attributes, **{f"in_{place}": earlier[x] for place, x in enumerate(value.inputs)})
    elif isinstance(value, Dot):
        factors = []
        for load in (value.left, value.right):
            places = offsets(load.index, loop.dim)[..., None] + np.arange(value.depth)
            factors.append(elements(buffers[load.operand], operands[load.operand].data_type)[places].astype(np.float64))
        result = np.einsum("...k,...k", *factors)
    elif isinstance(value, Scan):
        rows, undo = by_rows(earlier[value.input], loop)
        result = undo(rows.cumsum(-1))
    elif isinstance(value, Reduce) and value.position is not None:
        x = np.broadcast_to(earlier[value.input], loop.dim)
        is_top = (x == x.max(loop.reduced, keepdims=True)) | (x != x)
        result = np.where(is_top, earlier[value.position], x.size).min(loop.reduced, keepdims=True)
    elif isinstance(value, Reduce):
        kept = [1 if axis in loop.reduced else size for axis, size in enumerate(loop.dim)]
        attributes = SimpleNamespace(mode=value.mode, Y=SimpleNamespace(dim=kept))
        result = reduction(attributes, np.broadcast_to(earlier[value.input], loop.dim))
    else:
        data_type = operands[value.operand].data_type

        def read(places):
            assert places.min() >= 0
            return widen(np.asarray(elements(buffers[value.operand], data_type)[places]), data_type)

        if isinstance(value, Load):
            return read(offsets(value.index, loop.dim))
        if isinstance(value, Gather):
            places, inside = picked(value.pick, offsets(value.index, loop.dim), earlier)
            return np.where(inside, read(places), 0)
        if value.filter:
            weights = elements(buffers[value.filter.operand], operands[value.filter.operand].data_type)
            return widen(round_to(pool(value, loop.dim, read, weights), value.data_type), value.data_type)
        interpolates = value.mode in (ResampleMode.NEAREST, ResampleMode.BILINEAR)
        result = (interpolate if interpolates else pool)(value, loop.dim, read)
    return widen(round_to(np.asarray(result), value.data_type), value.data_type)


def starts(axis, dim):
    return offsets(axis.position, dim) * float(Fraction(*axis.stride)) - float(Fraction(*axis.pre_padding))


def pool(value, dim, read, weights=None):
    taps, insides, factors = [], [], []
    for tap in itertools.product(*(range(int(Fraction(*axis.window))) for axis in value.axes)):
        places, inside = offsets(value.image, dim), np.ones(dim, bool)
        for axis, along in zip(value.axes, tap, strict=True):
            at = starts(axis, dim).astype(np.int64) + along * axis.dilation
            places = places + np.clip(at, 0, axis.size - 1) * axis.step
            inside = inside & (at >= 0) & (at < axis.size)
        taps.append(np.broadcast_to(read(places), dim))
        insides.append(inside)
        if value.filter:
            skip = sum(along * axis.filter_step for axis, along in zip(value.axes, tap, strict=True))
            factors.append(weights[offsets(value.filter.index, dim) + skip].astype(np.float64))
    taps, insides = np.stack(taps), np.stack(insides)
    if value.filter:
        return (np.where(insides, taps, 0.0) * np.stack(factors)).sum(0)
    if value.mode is ResampleMode.AVGPOOL_EXCLUDE_PADDING:
        return np.where(insides, taps, 0.0).sum(0) / insides.sum(0)
    if value.mode is not ResampleMode.MAXPOOL:
        taps = taps.astype(np.float64)
    if value.padding_mode is not PaddingMode.EDGE_VAL_PAD:
        lowest = np.iinfo(np.int64).min if taps.dtype.kind == "i" else -np.inf
        taps = np.where(insides, taps, lowest if value.padding_mode is PaddingMode.NEG_INF_PAD else 0)
    if value.mode is ResampleMode.MAXPOOL:
        return taps.argmax(0) if value.gives_position else taps.max(0)
    return taps.mean(0)


def interpolate(value, dim, read):
    def sample(places, axes):
        if not axes:
            return read(places)
        *others, axis = axes
        window, stride, before = (Fraction(*ratio) for ratio in (axis.window, axis.stride, axis.pre_padding))
        shift = (window - 1) / 2 - before
        unit = stride.denominator * shift.denominator  # whole numbers keep ties exact
        centre = np.clip(
            offsets(axis.position, dim) * int(stride * unit) + int(shift * unit), 0, (axis.size - 1) * unit
        )
        if value.mode is ResampleMode.NEAREST:
            return sample(places + (2 * centre + unit) // (2 * unit) * axis.step, others)
        below, weight = centre // unit, centre % unit / unit
        low, high = (sample(places + at * axis.step, others) for at in (below, np.minimum(below + 1, axis.size - 1)))
        return low * (1 - weight) + high * weight

    return sample(offsets(value.image, dim), value.axes)

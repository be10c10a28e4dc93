"""The source that pools, filters or interpolates a window, for each lane of a vector."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from cudnn_fe._backend.enums import PaddingMode, ResampleMode
from cudnn_fe._graph.loops import Resample, WindowAxis
from cudnn_fe._kernels.code import braced, scaled, unrolled
from cudnn_fe._kernels.elements import real_type
from cudnn_fe._kernels.positions import Walk, count_of
from cudnn_fe._kernels.values import Values

_UNROLLED_TAPS = 64  # of a window, which are loaded at once


class _Taps(NamedTuple):
    """The elements that a window takes along axis `a`. After the `start` lines, `tap<a>` is at `coordinate`."""

    length: int
    start: list[str]
    coordinate: str


def is_pooling(value: Resample) -> bool:
    return value.mode not in (ResampleMode.NEAREST, ResampleMode.BILINEAR)


def shared_window(value: Resample, values: Values, walk: Walk) -> int:
    """How many lanes in a row have one window, in neighbouring channels."""
    places = (math.gcd(walk.repeats(axis.position), axis.step) for axis in value.axes)
    width = math.gcd(walk.width(value.image, values.widest(value)), *places)
    if value.filter is None:
        return width
    steps = (axis.filter_step for axis in value.axes)
    return math.gcd(width, walk.width(value.filter.index, values.widest(value.filter)), *steps)


def resampled(name: str, value: Resample, values: Values, walk: Walk) -> list[str]:
    """Declares an array of that name, with the result for each lane."""
    element, width = values.stored(value), shared_window(value, values, walk)
    only_chooses = value.mode in (ResampleMode.MAXPOOL, ResampleMode.NEAREST)
    number = element.number if only_chooses else real_type(value.compute_type, [element.number])
    lane = scaled("chunk", width) if width < walk.lanes else ""
    taps = [_taps(value, a, walk.offset(axis.position, lane), values, number) for a, axis in enumerate(value.axes)]
    initial, update, result = _arithmetic(value, taps, number, values)

    inside = " && ".join(f"at{a} == edge{a}" for a in range(len(taps))) or "true"
    offset = " + ".join(["image", *(scaled(f"Offset(edge{a})", axis.step) for a, axis in enumerate(value.axes))])
    lines = [f"const bool inside = {inside};", "count += inside;", f"{element.chunk(width)} tapped;"]
    lines.append(f"tapped.load(p{value.operand}, {offset});")
    if value.filter:
        steps = [scaled(f"tap{a}", axis.filter_step) for a, axis in enumerate(value.axes)]
        place = " + ".join([walk.offset(value.filter.index, lane), *steps])
        lines += ["if (!inside) tapped = {};", f"{values.stored(value.filter).chunk(width)} weights;"]
        lines.append(f"weights.load(p{value.filter.operand}, {place});")
    lines += unrolled("lane", width, [f"const {number} x = {element.decode('tapped.get(lane)')};", *update])
    inner = 1
    for a in reversed(range(len(taps))):
        inner *= taps[a].length
        place = f"const SignedOffset at{a} = {taps[a].coordinate}"
        edge = f"edge{a} = clamp<SignedOffset>(at{a}, 0, {value.axes[a].size - 1})"
        head = f"{'UNROLL ' * (inner <= _UNROLLED_TAPS)}for (int tap{a} = 0; tap{a} < {taps[a].length}; ++tap{a})"
        lines = braced(head, [f"{place}, {edge};", *lines])

    window = [f"const Offset image = {walk.offset(value.image, lane)};", *(x for tap in taps for x in tap.start)]
    window += [f"{number} total[{width}];", f"int count = 0, winner[{width}] = {{}};"]
    window += [*unrolled("lane", width, [f"total[lane] = {initial};"]), *lines]
    window += unrolled("lane", width, [f"{name}[chunk * {width} + lane] = {result};"])
    declaration = f"{'i64' if value.gives_position else number} {name}[{walk.lanes}];"
    return [declaration, *unrolled("chunk", walk.lanes // width, window)]


def _taps(value: Resample, a: int, position: str, values: Values, number: str) -> _Taps:
    axis = value.axes[a]
    window, stride, before = (Fraction(*ratio) for ratio in (axis.window, axis.stride, axis.pre_padding))
    if is_pooling(value):
        start = f"const SignedOffset start{a} = SignedOffset({position}) * {stride} - {before};"
        return _Taps(int(window), [start], f"start{a} + {scaled(f'tap{a}', axis.dilation)}")
    centre, unit = _centre(axis, position, count_of(axis.position, values.loop.dim))
    lines = [f"const auto centre{a} = {centre};"]
    if value.mode is ResampleMode.NEAREST:
        return _Taps(1, lines, f"(centre{a} + {unit // 2}) / {unit}")
    lines.append(f"const {number} weight{a} = {number}(centre{a} % {unit}) * {number}({1 / unit!r});")
    return _Taps(2, lines, f"centre{a} / {unit} + tap{a}")


def _centre(axis: WindowAxis, position: str, positions: int) -> tuple[str, int]:
    """The middle of the window as a numerator over an even denominator, which keeps ties exact."""
    window, stride, before = (Fraction(*ratio) for ratio in (axis.window, axis.stride, axis.pre_padding))
    shift = (window - 1) / 2 - before
    unit = math.lcm(2, stride.denominator, shift.denominator)
    furthest = abs(axis.position.first) + positions * max(map(abs, axis.position.stride), default=0)
    signed, unsigned = ("int", "u32") if (furthest * stride + abs(shift) + axis.size) * unit < 2**31 else ("i64", "u64")
    centre = f"{signed}({position}) * {stride * unit} + {shift * unit}"
    return f"{unsigned}(clamp<{signed}>({centre}, 0, {(axis.size - 1) * unit}))", unit


def _arithmetic(value: Resample, taps: list[_Taps], number: str, values: Values) -> tuple[str, list[str], str]:
    """The first `total`, the lines that take in an element `x`, and the result."""
    if value.filter:
        weight = values.stored(value.filter).decode("weights.get(lane)")
        return "0", [f"total[lane] = fma(x, {weight}, total[lane]);"], "total[lane]"
    if value.mode is ResampleMode.NEAREST:
        return "0", ["total[lane] = x;"], "total[lane]"
    if value.mode is ResampleMode.BILINEAR:
        weights = "".join(f"(tap{a} ? weight{a} : 1 - weight{a}) * " for a in range(len(taps)))
        return "0", [f"total[lane] = fma({weights}{number}(1), x, total[lane]);"], "total[lane]"
    if value.mode is ResampleMode.AVGPOOL_EXCLUDE_PADDING:
        return "0", ["total[lane] += inside ? x : 0;"], f"mean(total[lane], {number}(count))"
    lowest = f"lowest<{number}>()"
    padding = {PaddingMode.EDGE_VAL_PAD: "x", PaddingMode.NEG_INF_PAD: lowest}.get(value.padding_mode, "0")
    padded = f"const {number} padded = inside ? x : {padding};"
    if value.mode is ResampleMode.AVGPOOL_INCLUDE_PADDING:
        area = math.prod(tap.length for tap in taps)
        return "0", [padded, "total[lane] += padded;"], f"mean(total[lane], {number}({area}))"
    keep = "total[lane] = larger(total[lane], padded);"
    if not value.gives_position:
        return lowest, [padded, keep], "total[lane]"
    tap = " + ".join(scaled(f"tap{a}", math.prod(x.length for x in taps[a + 1 :])) for a in range(len(taps))) or "0"
    wins = f"if (!(padded <= total[lane]) && total[lane] == total[lane]) winner[lane] = {tap};"
    return lowest, [padded, wins, keep], "winner[lane]"

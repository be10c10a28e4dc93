"""Loops with dot products of few rows, whose time is that of reading the weights. `cuda/products.cuh` multiplies.

A block asks for constant weights before the wait, and then fills its own copy of a prepared left factor.
"""

from __future__ import annotations

import math

from cudnn_fe._graph.loops import Dot, Load, Preparation
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, braced, divide_up, power_above, power_below, unrolled
from cudnn_fe._kernels.positions import Counter, Walk, digits_of
from cudnn_fe._kernels.reductions import Reduction
from cudnn_fe._kernels.teams import WARP, teams_of_one_block
from cudnn_fe._kernels.values import VECTOR_BYTES, Values, needed_by
from cudnn_fe._kernels.vectors import Vectors

_TILE, _GROUP = 16, 8  # the channels and rows of one instruction
_RUNS = 4  # of one channel, that a warp loads in a step


def products(loops: list[Values], preparation: Preparation | None, multiprocessors: int) -> list[Section]:
    """The sections of one launch."""
    each = [_Product(values, preparation, multiprocessors) for values in loops]
    filling = power_below(multiprocessors * tuning.PRODUCT_THREADS // WARP // sum(x.blocks for x in each))
    needed = max(power_above(divide_up(x.all_steps, x.at_once)) for x in each)
    fewest, most = tuning.PRODUCT_WARPS
    return [x.section(max(min(needed, filling, most), fewest)) for x in each]


class _Product:
    """Each of a block's `tiles` is multiplied once for each dot. Its warps load some of `all_steps` `at_once`."""

    def __init__(self, values: Values, preparation: Preparation | None, multiprocessors: int) -> None:
        self.values, self.preparation, self.multiprocessors, loop = values, preparation, multiprocessors, values.loop
        self.dots = {place: value for place, value in enumerate(loop.values) if isinstance(value, Dot)}
        self.left, self.right, self.depth, _ = next(iter(self.dots.values()))
        rows = [axis for axis, step in enumerate(self.left.index.stride) if step]
        channels = [axis for axis in range(len(loop.dim)) if axis not in rows]
        self.row = Counter("row", digits_of(loop, rows, self.left.index))
        self.channel = Counter("channel", digits_of(loop, channels, self.right.index))

        are_many = self.channel.size >= tuning.DOUBLED_CHANNELS * multiprocessors
        self.tiles = 2 if are_many and len(self.dots) == 1 else 1
        self.blocks = divide_up(self.channel.size, _TILE * self.tiles)
        run = VECTOR_BYTES // values.stored(self.right).size
        self.all_steps = divide_up(self.depth, _RUNS * run)
        self.at_once, self.most_at_once = (count // (self.tiles * len(self.dots)) for count in tuning.PRODUCT_STEPS)

    def section(self, warps: int) -> Section:
        values, threads, channels = self.values, warps * WARP, _TILE * self.tiles
        totals = {
            place: values.element(place).encode(f"product.total(room, row, {number * channels} + own)")
            for number, place in enumerate(self.dots)
        }
        results = Vectors(values, Walk((self.channel, self.row)), totals)
        place = [
            f"const Offset row = (step * {threads} + thread) / {channels}, own = thread % {channels};",
            f"const Offset channel = block * {channels} + own;",
        ]
        inside = f"row < {self.row.size} && channel < {self.channel.size}"
        steps = Steps(divide_up(self.row.size * channels, threads), place, inside)
        constants, others = results.constants_apart(results.loads_for(needed_by(values.loop.stores)))

        weights, is_early = ["product.load_weights(0);"], values.operands[self.right.operand].is_constant
        prepared, prepared_bytes, room_bytes = self._prepared(threads)
        lines = [
            *self._place(warps),
            *(weights if is_early else []),
            *results.load(constants, steps),
            *prepared,
            *([] if is_early else weights),
            *results.load(others, steps),
            "product.multiply(room);",
            *steps.each(results.compute(values.loop.stores)),
        ]
        head = ["float* const room = (float*)shared_memory();"]
        room_bytes = max(room_bytes, 4 * warps * self.row.size * channels * len(self.dots))
        if self.preparation:
            head.append(f"u16* const p{self.left.operand} = (u16*)(shared_memory() + {room_bytes});")
        return Section(head + lines, self.blocks, threads, room_bytes + prepared_bytes)

    def _place(self, warps: int) -> list[str]:
        """Spare rows and channels repeat the last one."""
        values, rights, tiles = self.values, [dot.right for dot in self.dots.values()], self.tiles
        types = values.stored(self.left).codec, values.stored(self.right).codec
        widths = self._width(self.left), min(map(self._width, rights))
        # A narrower load takes a register of its own, so there is no room for more of those.
        is_wide = min(widths[0] * 2, widths[1] * values.stored(self.right).size) == VECTOR_BYTES
        batches = divide_up(self.all_steps, warps * (self.most_at_once if is_wide else self.at_once))
        steps = divide_up(self.all_steps, warps * batches)
        sizes = self.depth, self.row.size, tiles * len(rights), warps, batches, steps
        row = f"smaller<Offset>(group * {_GROUP} + thread % {WARP} / {_RUNS}, {self.row.size - 1})"
        channel = f"block * {_TILE * tiles} + half * {_TILE // 2} + thread % {WARP} / {_RUNS}"
        each_row = [f"const Offset row = {row};", f"product.rows[group] = {_start(self.left, self.row)};"]
        each_half = [f"const Offset channel = smaller<Offset>({channel}, {self.channel.size - 1});"] + [
            f"product.channels[{number * tiles} + half / 2][half % 2] = {_start(right, self.channel)};"
            for number, right in enumerate(rights)
        ]
        return [
            f"Multiplier<{', '.join(map(str, (*types, *widths, *sizes)))}> product;",
            *unrolled("group", divide_up(self.row.size, _GROUP), each_row),
            *unrolled("half", 2 * tiles, each_half),
        ]

    def _width(self, factor: Load) -> int:
        """How many terms one instruction can load."""
        steps = [step for step, size in zip(factor.index.stride, self.values.loop.dim, strict=True) if size > 1]
        return math.gcd(self.values.widest(factor), self.depth, factor.index.first, *steps)

    def _prepared(self, threads: int) -> tuple[list[str], int, int]:
        """The lines that wait and ready the left factor, and the shared memory that it and its reductions take."""
        if self.preparation is None:
            return [WAIT], 0, 0
        values = Values(self.preparation.loop, self.values.operands)
        (section,) = Reduction(values, teams_of_one_block(values, threads), self.multiprocessors).sections()
        lines = [*braced("", ["const Offset block = 0;", *section.lines]), "sync_block();"]
        return lines, values.stored(self.left).size * self.preparation.elements, section.shared_bytes


def _start(factor: Load, counter: Counter) -> str:
    return f"p{factor.operand} + ({Walk((counter,)).offset(factor.index)})"

"""Attention with few queries or few keys, whose time is that of a few trips to memory. `cuda/attention.cuh` computes.

A block takes 16 rows that share their keys. Its warps, and the blocks of its cluster, take turns at the tiles of keys.
"""

from __future__ import annotations

import math
from operator import mul

from cudnn_fe._graph.loops import Attention, Index, Load, Operand
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.code import WAIT, Section, Steps, braced, divide_up, power_below, unrolled, when
from cudnn_fe._kernels.elements import ELEMENTS, Element, literal
from cudnn_fe._kernels.positions import Counter, Digit, Walk
from cudnn_fe._kernels.teams import WARP
from cudnn_fe._kernels.values import widest_of

_TILE = 16  # rows, and keys
_BATCH, _HEAD, _MEMBER, _QUERY, _KEY = range(5)
_SHARED_BYTES, _MOST_BLOCKS = 48 << 10, 8  # that every GPU gives a block, and a cluster


def reach_of_attention(a: Attention) -> int:
    """A bound on every count and offset, with room for the sums of positions and bounds."""
    reaches = (x.index.first + sum(map(mul, x.index.stride, a.dim)) for x in a if isinstance(x, Load))
    return max(*reaches, 4 * sum(a.dim)) + a.depth + a.size


class Attending:
    def __init__(self, attention: Attention, operands: tuple[Operand, ...], sm: int, multiprocessors: int) -> None:
        self.a, self.operands, dim = attention, operands, attention.dim
        self.head = Counter("head", (Digit(_HEAD, dim[_HEAD]), Digit(_BATCH, dim[_BATCH])))
        self.row = Counter("row", (Digit(_MEMBER, dim[_MEMBER]), Digit(_QUERY, dim[_QUERY])))
        self.tiles, self.rows = divide_up(self.row.size, _TILE), min(self.row.size, _TILE)
        self.share_floats = self.rows * (attention.size + 4)

        steps, shares = divide_up(dim[_KEY], _TILE), _SHARED_BYTES // (4 * self.share_floats)
        wanted = min(steps, max(tuning.ATTENTION_THREADS // WARP * multiprocessors // (self.head.size * self.tiles), 1))
        warps, self.parts = min(wanted, tuning.ATTENTION_WARPS, shares), 1
        if sm >= 90 and steps > tuning.UNSPLIT_KEY_TILES * warps and wanted >= 2 * warps:
            self.parts = power_below(min(wanted // warps, _MOST_BLOCKS, shares // 2))
            warps = min(warps, shares - self.parts)
        self.warps = divide_up(steps, self.parts * divide_up(steps, self.parts * warps))

    def section(self) -> Section:
        a, parts = self.a, self.parts
        widths = math.gcd(self._width(a.q), self._width(a.k)), math.gcd(self._width(a.v), a.size // 8)
        sizes = a.depth, a.size, self.rows, *widths, a.k.index.stride[_KEY], a.v.index.stride[_KEY]
        lines = [
            f"const Offset part = block % {parts}, tile = block / {parts} % {self.tiles};",
            f"const Offset head = block / {parts * self.tiles};",
            f"const SignedOffset start = (part * {self.warps} + thread / {WARP}) * {_TILE};",
            f"const u16 *k = {self._start(a.k)}, *v = {self._start(a.v)};",
            f"Attender<{self._element(a.q).codec}, {', '.join(map(str, sizes))}> attender;",
            *[f"attender.prefetch_tile(k, v, start, {a.dim[_KEY] - 1});"] * (self.tiles == 1),  # most likely a cache
            *["sync_cluster();"] * (parts > 1),  # a block's shared memory is there only once it runs
            WAIT,
            *self._rows(),
            *self._tiles_of_keys(),
            *self._merge(),
        ]
        shares = self.warps + parts * (parts > 1)
        blocks = self.head.size * self.tiles * parts
        return Section(lines, blocks, self.warps * WARP, 4 * self.share_floats * shares, parts)

    def _rows(self) -> list[str]:
        """Each sees the keys from `lowest` to before `beyond`. Spare rows repeat the last one."""
        a = self.a
        counts = [self._count(a.query_count, a.dim[_QUERY]), self._count(a.key_count, a.dim[_KEY])]
        query = Walk((self.row,)).offset(Index(tuple(int(axis == _QUERY) for axis in range(len(a.dim)))))
        farthest = a.dim[_QUERY] + a.dim[_KEY]
        left, right = (farthest if bound is None else min(bound, farthest) for bound in (a.left_bound, a.right_bound))
        row = f"tile * {_TILE} + half * 8 + thread % {WARP} / 4"
        each_half = [
            f"const Offset row = smaller<Offset>({row}, {self.row.size - 1});",
            f"const SignedOffset query = {query}, diagonal = query{' + keys - queries' * a.is_bottom_right};",
            f"attender.load_row(attender.queries[half], {self._start(a.q)});",
            f"lowest[half] = diagonal - {left} + 1;",
            f"beyond[half] = query < queries ? smaller<SignedOffset>(diagonal + {right} + 1, keys) : 0;",
        ]
        lines = [f"const SignedOffset queries = {counts[0]}, keys = {counts[1]};", "SignedOffset lowest[2], beyond[2];"]
        if a.bias:
            lines.append(f"const {self._element(a.bias).bits}* bias_rows[2];")
            each_half.append(f"bias_rows[half] = {self._start(a.bias)};")
        return lines + unrolled("half", 2, each_half)

    def _tiles_of_keys(self) -> list[str]:
        """A tile that is all hidden is skipped. The first is loaded anyway, so that it need not wait for its bias."""
        a, stride = self.a, self.parts * self.warps * _TILE

        def each_score(first: str, line: str) -> list[str]:
            key = f"const SignedOffset key = {first} + own_key(place);"
            return unrolled("half", 2, unrolled("place", 4, [key, line]))

        before, ahead, bias = [], [], "0"
        if a.bias:
            element, step = self._element(a.bias), a.bias.index.stride[_KEY]
            load = f"next[half][place] = bias_rows[half][smaller<Offset>(key, {a.dim[_KEY] - 1}) * {step}];"
            before = [f"{element.bits} bits[2][4], next[2][4];", *each_score("start", load)]
            ahead = each_score("first", "bits[half][place] = next[half][place];")
            ahead += when(f"first + {stride} < keys", each_score(f"first + {stride}", load))
            bias = element.decode("bits[half][place]")
        masked = f"key >= lowest[half] && key < beyond[half] ? {bias} : -infinity()"
        load_tile = "attender.load_tile(k, v, first, keys - 1);"
        body = [
            *ahead,
            f"if (first == start) {load_tile}",
            "float biases[2][4];",
            "bool is_seen = false;",
            *each_score("first", f"is_seen |= (biases[half][place] = {masked}) != -infinity();"),
            "if (!any_in_warp(is_seen)) continue;",
            f"if (first != start) {load_tile}",
            f"attender.add_tile({literal(a.scale, 'float')}, biases);",
        ]
        return before + braced(f'_Pragma("unroll 1") for (auto first = start; first < keys; first += {stride})', body)

    def _merge(self) -> list[str]:
        """The warps' shares meet in their block, and the blocks' in the first of the cluster."""
        a, threads, vectors = self.a, self.warps * WARP, self.a.size // 4
        place = [
            f"const Offset item = step * {threads} + thread, own = item / {vectors}, column = item % {vectors} * 4;",
            f"const Offset row = tile * {_TILE} + own;",
            f"Share<{a.size}, {self.rows}> share;",
        ]
        steps = Steps(divide_up(self.rows * vectors, threads), place, f"own < {self.rows} && row < {self.row.size}")
        of_warps = f"share.merge<{self.warps}>(room, own, column);"
        finish = f"share.finish<{self._element(a.o).codec}, {min(self._width(a.o), 4)}>({self._start(a.o)} + column);"
        lines = ["float* const room = (float*)shared_memory();", "attender.leave(room);", "sync_block();"]
        if self.parts == 1:
            return lines + steps.each([of_warps, finish])
        second = self.warps * self.share_floats
        leave = f"share.leave((float*)first_shared_memory() + {second} + part * {self.share_floats}, own, column);"
        of_blocks = f"share.merge<{self.parts}>(room + {second}, own, column);"
        lines += [*steps.each([of_warps, leave]), "sync_cluster();"]
        return lines + when("part == 0", steps.each([of_blocks, finish]))

    def _element(self, x: Load) -> Element:
        return ELEMENTS[self.operands[x.operand].data_type]

    def _start(self, x: Load) -> str:
        return f"p{x.operand} + ({Walk((self.head, self.row)).offset(x.index)})"

    def _count(self, x: Load | None, most: int) -> str:
        return f"clamp<int>(*({self._start(x)}), 0, {most})" if x else str(most)

    def _width(self, x: Load) -> int:
        """How many elements of a row one instruction can move."""
        return math.gcd(widest_of(self.operands[x.operand]), x.index.first, *x.index.stride)

"""Data for a graph's arguments that is valid, keeps results near 1, and makes every option matter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import PointwiseMode, TensorReordering
from cudnn_fe._compile.check.contents import PERIOD, Contents, Uncheckable, from_bytes, holding, offsets_of
from cudnn_fe._compile.check.sequences import Sequences
from cudnn_fe._graph.layout import span
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import Box, tensors_of
from cudnn_fe.reference._types import Array, is_boolean, is_integer, rounded

_POSITIVE_OPERANDS = {"LOG": 0, "SQRT": 0, "RSQRT": 0, "RECIPROCAL": 0, "POW": 0, "DIV": 1, "MOD": 1}
_POSITIVE_PORTS = ("INV_VARIANCE", "PREV_RUNNING_VAR", "SUM", "SQ_SUM", "Score_mod_inputs", "scale")
_FIXED = {"EPSILON": 0.25, "MOMENTUM": 0.25, "ACCUM_COUNT": 8}
_BEYOND = 24  # values after a small tensor's; were it to repeat, a kernel that fails to broadcast it would be right
_WITHOUT_MEANING = {"RNG": "cuDNN does not document its random numbers", "PAGED_CACHE_LOAD": "it reads pages by hand"}


class Data:
    """Free values are multiplied by `amplitude`. `queries` has the only rows in which attention's dO is not zero."""

    def __init__(self, nodes: Sequence[Node], queries: Box, seed: int, amplitude: float = 1) -> None:
        self._rng, self._amplitude = np.random.default_rng(seed), amplitude
        self._writers = {x: node for node in nodes for _, x in tensors_of(node, node.operation.outputs)}
        self._ranges: dict[Tensor_attributes, tuple[float, float]] = {}
        self._contents: dict[Tensor_attributes, Contents] = {}
        self.lengths: dict[Tensor_attributes, Array] = {}
        self.most_keys: int | None = None
        for node in nodes:
            self._prepare(node, queries)

    def contents(self, x: Tensor_attributes) -> Contents:
        """Of an argument's memory."""
        if x not in self._contents:
            self._contents[x] = self._drawn(x)
        return self._contents[x]

    def offsets(self, x: Tensor_attributes, box: Box) -> Array:
        return offsets_of(x, box, self._starts(x))

    def elements(self, x: Tensor_attributes) -> int:
        """That its memory must have room for."""
        starts = self._starts(x)
        return span(x.dim, x.stride) if starts is None else int(starts.max()) + span(x.dim[1:], x.stride[1:])

    def read(self, x: Tensor_attributes, box: Box) -> Array:
        contents = self.contents(Storage(x).base or x)
        # The longest axis that is read from its start on; a ragged tensor's first has no stride.
        runs = [axis for axis, at in enumerate(box) if at == range(len(at)) and (axis or not x.get_ragged_offset())]
        if runs:
            along = max(runs, key=lambda axis: len(box[axis]))
            starts = self.offsets(x, (*box[:along], range(1), *box[along + 1 :]))
            values = contents.rows(starts, len(box[along]), x.stride[along]).swapaxes(along, -1)[..., 0]
        else:
            values = contents.at(self.offsets(x, box)).astype(np.float64)
        for axis, (at, size) in enumerate(zip(box, x.dim, strict=True)):
            if at != range(size) and (outside := [index for index, place in enumerate(at) if not 0 <= place < size]):
                values[(slice(None),) * axis + (outside,)] = 0
        return values

    def _starts(self, x: Tensor_attributes) -> Array | None:
        if (offsets := x.get_ragged_offset()) is None:
            return None
        unit = x.get_ragged_offset_multiplier()
        if offsets not in self._contents:  # without lengths, every sequence is whole
            self._fix(offsets, np.arange(prod(offsets.dim)) * -(-span(x.dim[1:], x.stride[1:]) // unit))
        return self.read(offsets, tuple(map(range, offsets.dim))).ravel().astype(np.int64) * int(unit)

    def _drawn(self, x: Tensor_attributes) -> Contents:
        data_type = x.get_data_type()
        if (table := Storage(x).contents) is not None:
            return Contents(from_bytes(table, data_type))
        is_whole = is_integer(data_type) or is_boolean(data_type)
        # Blocks of scales that are reordered all hold one value, so their order does not matter.
        size = self.elements(x)
        count = 1 if x.get_reordering_type() is TensorReordering.F8_128x4 else min(PERIOD, size + _BEYOND)
        if is_whole:
            low, high = self._ranges.get(x) or ((0, 2) if is_boolean(data_type) else (-2, 4))
            values = self._rng.integers(int(np.ceil(low)), max(int(high), int(np.ceil(low)) + 1), count).astype(float)
        elif x in self._ranges or 1 in (size, count):
            values = self._rng.uniform(*self._ranges.get(x, (0.5, 1)), count)
        else:
            values = self._rng.standard_normal(count) * self._amplitude
        return Contents(rounded(np.resize(values, count + -count % 8) if count % 8 else values, data_type))

    def _fix(self, x: Tensor_attributes, values: Array | float) -> None:
        """For values that could lead outside some memory, or that must agree with each other."""
        if x.get_pass_by_value() is not None:
            return
        if x in self._writers or x.get_ragged_offset() is not None:
            raise Uncheckable(f"{x!r} needs particular values, and is computed or ragged")
        self._contents[x] = holding(x, values)

    def _sources(self, x: Tensor_attributes) -> Iterator[Tensor_attributes]:
        """The arguments that a tensor is made from."""
        waiting, seen = [x], {x}
        while waiting:
            if (node := self._writers.get(tensor := waiting.pop())) is None:
                yield tensor
                continue
            new = {source for _, source in tensors_of(node, node.operation.inputs)} - seen
            waiting += sorted(new, key=repr)
            seen |= new

    def _prepare(self, node: Node, queries: Box) -> None:
        tag, a = node.operation.tag, node.attributes
        inputs = list(tensors_of(node, node.operation.inputs))
        _require_meaning(node, [x for _, x in [*inputs, *tensors_of(node, node.operation.outputs)]])
        for index, (port, x) in enumerate(inputs):
            is_positive = port.name in _POSITIVE_PORTS or port.name.startswith(("Descale", "Scale"))
            if port.name in _FIXED:
                self._fix(x, _FIXED[port.name])
            elif is_positive or (tag == "POINTWISE" and _POSITIVE_OPERANDS.get(a.mode.name) == index):
                self._ranges |= dict.fromkeys(self._sources(x), (0.5, 2))
            elif port.name.endswith("_override"):
                most = {"M": a.C.dim[-2], "N": a.C.dim[-1], "K": a.A.dim[-1]}[port.name[0]]
                self._fix(x, np.ceil(self._rng.uniform(0.3, 0.9, x.dim) * most))
        if tag in ("MATMUL", "MOE_GROUPED_MATMUL") or tag.startswith("CONV"):
            self._narrow_a_factor(node, inputs[1][1])
        if tag == "MOE_GROUPED_MATMUL":
            self._route(node)
        if tag == "MOE_GROUPED_MATMUL_BACKWARD":
            self._group(node.declared.FirstTokenOffset, a.Token.dim[1])
        if tag == "REDUCTION" and a.Group_offset:
            self._group(node.declared.Group_offset, a.X.dim[1])
        if "SDPA" in tag:
            self._attend(node, queries)

    def _narrow_a_factor(self, node: Node, x: Tensor_attributes) -> None:
        result = node.tensors(node.operation.outputs[0])[0]
        kept = {"CONV_FPROP": result.dim[1], "CONV_DGRAD": x.dim[1], "CONV_WGRAD": x.dim[1]} if x.dim[1:] else {}
        terms = prod(x.dim) // kept[node.operation.tag] if node.operation.tag in kept else x.dim[-2:][0]
        largest = max(self._sources(x), key=lambda source: prod(source.dim))
        if not is_integer(largest.get_data_type()) and BITS[largest.get_data_type()] >= 8:
            bound = max((3 / terms) ** 0.5, 2**-5 * (BITS[largest.get_data_type()] == 8))
            self._ranges.setdefault(largest, (-bound, bound))

    def _group(self, starts: Tensor_attributes, rows: int) -> None:
        self._fix(starts, np.sort([0, *self._rng.integers(0, rows + 1, starts.dim[0] - 1)]))

    def _route(self, node: Node) -> None:
        a, rows = node.declared, node.attributes.Output.dim[1]
        self._group(a.FirstTokenOffset, rows)
        if a.TokenKs:
            places = self._rng.permutation(rows)
            self._fix(a.TokenIndex, places // node.attributes.top_k)
            self._fix(a.TokenKs, places % node.attributes.top_k)
        elif a.TokenIndex:
            self._fix(a.TokenIndex, self._rng.integers(0, a.Token.dim[1], rows))

    def _attend(self, node: Node, queries: Box) -> None:
        sequences, a = Sequences(node, self._rng), node.declared
        for x, values in sequences.values.items():
            self._fix(x, values)
        self._ranges |= {Storage(x).base or x: bounds for x, bounds in sequences.ranges.items()}
        self.lengths, self.most_keys = sequences.lengths, sequences.most_keys
        if a.Dropout_mask:
            mask = self.contents(a.Dropout_mask).pattern
            self._contents[a.Dropout_mask] = Contents((mask.astype(np.float64) > 0.4).astype(mask.dtype))
        if (gradient := getattr(a, "dO", None)) and queries != tuple(map(range, gradient.dim[:3])):
            if gradient in self._writers:
                raise Uncheckable("its dO is computed, or a view")
            only = self.offsets(gradient, (*queries, range(gradient.dim[3])))
            if gradient in self.lengths:  # in a ragged one, the rows beyond a sequence's length are the next one's
                only = only[self.valid(gradient, (*queries, range(gradient.dim[3])))]
            self._contents[gradient] = Contents(self.contents(gradient).pattern, only)

    def valid(self, x: Tensor_attributes, box: Box) -> Array:
        """Which elements lie within their sequences."""
        shape = tuple(map(len, box))
        if x not in self.lengths:
            return np.ones(shape, bool)
        sequence, _, row, _ = np.ix_(*box)
        return np.asarray(np.broadcast_to(row < self.lengths[x][sequence], shape))


def _require_meaning(node: Node, tensors: Sequence[Tensor_attributes]) -> None:
    a = node.attributes
    if node.operation.tag in _WITHOUT_MEANING:
        raise Uncheckable(_WITHOUT_MEANING[node.operation.tag])
    if getattr(a, "peer_stats", None):
        raise Uncheckable("it waits for other GPUs")
    if getattr(a, "in_place_index", None) is not None:
        raise Uncheckable("an input is a part of its output")
    for x in tensors:
        is_scale = x.get_reordering_type() is TensorReordering.F8_128x4 and node.operation.tag.endswith("DEQUANTIZE")
        is_reordered = x.get_reordering_type() is not TensorReordering.NONE and not is_scale
        if x.get_vector_count() > 1 or is_reordered or BITS[x.get_data_type()] > 64 or "x" in x.get_data_type().name:
            raise Uncheckable(f"{x!r} is vectorised or reordered")


def clips_of(nodes: Sequence[Node]) -> Iterator[tuple[Tensor_attributes, float]]:
    """Each tensor that a ReLU clips at something other than zero, with that bound."""
    for node in nodes:
        a = node.attributes
        if node.operation.tag == "POINTWISE" and a.mode in (PointwiseMode.RELU_FWD, PointwiseMode.RELU_BWD):
            x = node.declared.IN_1 or node.declared.IN_0
            yield from ((x, clip) for clip in (a.relu_lower_clip, a.relu_upper_clip) if 0 < abs(clip) < 1e4)

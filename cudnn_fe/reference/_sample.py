"""The reference for some elements of a result, at a cost that does not grow with the rest.

A box is the positions that are wanted along each axis. Each operation has a rule, which gives the boxes of its inputs
and results that make a smaller problem of the same kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cudnn_fe._backend.enums import PointwiseMode
from cudnn_fe._backend.errors import NotSupportedError
from cudnn_fe._graph.builder import Builder, definition_of
from cudnn_fe._graph.expansion import expansion
from cudnn_fe._graph.layout import block_dim
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._evaluate import MEANINGS, TARGET
from cudnn_fe.reference._types import Array, rounded, widen

Box = tuple[Sequence[int], ...]  # tuples or ranges. A position outside its axis stands for a padding of zeros
MOST_ELEMENTS = 1 << 23


class TooLarge(NotSupportedError):
    """The elements depend on too many others."""


class Problem(NamedTuple):
    """The box of the result, which has the wanted one; those of the inputs, by port; and what differs from the node."""

    result: Box
    inputs: Mapping[str, Box]
    changes: Mapping[str, Any] = {}


def whole(x: Tensor_attributes) -> Box:
    return tuple(map(range, x.dim))


def meaningful_nodes(graph: Builder) -> Iterator[Node]:
    """With those that have no meaning of their own expanded."""
    for node in definition_of(graph).nodes:
        yield from [node] if node.operation.tag in MEANINGS else meaningful_nodes(expansion(node, TARGET))


def tensors_of(node: Node, ports: Sequence[Any]) -> Iterator[tuple[Any, Tensor_attributes]]:
    """As they were given, where validation has only added axes of size 1."""
    for port in ports:
        declared = port.tensors(getattr(node.declared, port.name))
        yield from ((port, x) for x in declared or node.tensors(port))


class Sampler:
    """`read` gives a box of an argument, or of a view of one, in values that its type can hold.

    `disturb` may change each value that is read or made. Attention is solved for `queries`, a box of sequences, heads
    and rows, outside which dO must be zero. It has no keys beyond `most_keys`.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        read: Callable[[Tensor_attributes, Box], Array],
        queries: Box = (),
        most_keys: int | None = None,
        disturb: Callable[[Array], Array] = lambda values: values,
    ) -> None:
        self.read, self.queries, self.most_keys, self.disturb = read, queries, most_keys, disturb
        self.writers = {x: (node, port.name) for node in nodes for port, x in tensors_of(node, node.operation.outputs)}
        self._values: dict[tuple[Tensor_attributes, Box], Array] = {}
        self._solved: dict[tuple[Node, str], dict[str, Array]] = {}

    def value(self, x: Tensor_attributes, box: Box) -> Array:
        """In the type that the reference computes in."""
        if (x, box) not in self._values:
            if prod(map(len, box)) > MOST_ELEMENTS:
                raise TooLarge(f"it needs {prod(map(len, box))} elements of {x!r}")
            base, data_type = Storage(x).base, x.get_data_type()
            if x.get_pass_by_value() is not None:
                values = rounded(np.full(tuple(map(len, box)), x.get_pass_by_value()), data_type)
            elif x not in self.writers or (base is not None and base not in self.writers):
                values = self.read(x, box)
            else:
                values = rounded(self.disturb(self._computed(x, box)), data_type)
            values = widen(values, data_type, copy=False)
            self._values[x, box] = values if x.is_pass_by_value or x in self.writers else self.disturb(values)
        return self._values[x, box]

    def _computed(self, y: Tensor_attributes, box: Box) -> Array:
        node, port = self.writers[y]
        a, tag = node.attributes, node.operation.tag
        if tag == "POINTWISE" and a.mode is PointwiseMode.GEN_INDEX:
            return np.asarray(np.broadcast_to(np.ix_(*box)[a.axis], tuple(map(len, box))))
        rule = self._attention if "SDPA" in tag else _RULES.get(tag, _along_no_axis)
        problem = rule(node, port, box)
        key = node, repr(problem.inputs)
        if key not in self._solved:
            self._solved[key] = self._solve(node, port, problem)
        values = np.broadcast_to(self._solved[key][port], tuple(map(len, problem.result)))
        if problem.result == box:
            return values
        places = [np.searchsorted(have, want) for have, want in zip(problem.result, box, strict=True)]
        return np.asarray(values[np.ix_(*places)])

    def _solve(self, node: Node, result: str, problem: Problem) -> dict[str, Array]:
        inputs: dict[str, Any] = {}
        for port, x in tensors_of(node, node.operation.inputs):
            rank = len(node.tensors(port)[0].dim) if not port.many else len(x.dim)
            box = _fitted(problem.inputs[port.name], x) if port.name in problem.inputs else whole(x)
            values = self.value(x, box)
            values = values.reshape((1,) * (rank - values.ndim) + values.shape[-rank:])
            name = port.name.lower()
            inputs[name] = [*inputs.get(name, ()), values] if port.many else values
        changes = {result: Tensor_attributes().set_dim([len(x) for x in problem.result]), **problem.changes}
        changes[result].set_data_type(getattr(node.attributes, result).data_type)
        if node.operation.tag in ("RESHAPE", "SLICE"):
            changes = {}
        results = MEANINGS[node.operation.tag](_Changed(node.attributes, changes), **inputs)
        return results if isinstance(results, dict) else {result: results}

    def _attention(self, node: Node, port: str, box: Box) -> Problem:
        a = node.attributes
        if any(getattr(a, name, None) for name in ("score_mod", "score_mod_bprop")) and self.queries != whole(a.Q)[:3]:
            raise TooLarge("its scores are modified")
        sequences, heads, rows = self.queries
        keys = range(self.most_keys or a.K.dim[2])
        changes: dict[str, Any] = {"sampled_heads": heads, "sampled_rows": rows}
        inputs: dict[str, Box] = {}
        for name in ("Q", "O", "dO", "Stats", "dQ", "Max", "Sum_exp"):
            if x := getattr(a, name, None):
                inputs[name] = (*self.queries, range(x.dim[3]))
        for name in ("K", "V", "dK", "dV"):
            if x := getattr(a, name, None):
                own = whole(x)[1] if heads == whole(a.Q)[1] else _groups(heads, a.Q.dim[1], x.dim[1])
                if getattr(a, f"Page_table_{name}", None):
                    inputs[name] = (range(min(x.dim[0], most_pages(x))), own, *whole(x)[2:])
                else:
                    inputs[name] = (sequences, own, range(min(self.most_keys or x.dim[2], x.dim[2])), whole(x)[3])
        if any(getattr(a, f"Page_table_{name}", None) for name in "KV"):
            changes["max_seq_len_kv"] = len(keys)
        for field, x in [*tensors_of(node, node.operation.inputs), *tensors_of(node, node.operation.outputs)]:
            name = field.name
            if name in ("Bias", "Dropout_mask", "dBias", "SINK_TOKEN", "DSINK_TOKEN"):
                inputs[name] = _fitted((*self.queries, keys), x)
            elif name.startswith(("SEQ_LEN", "Page_table", "Block_mask")):
                inputs[name] = (sequences, *([heads] if name == "Block_mask" else whole(x)[1:2]), *whole(x)[2:])
            elif name.startswith("CU_SEQ_LEN") and sequences != whole(a.Q)[0]:
                raise TooLarge("its lengths are cumulative")
        for name in ("dQ", "dK", "dV", "dBias"):
            if name in inputs:
                changes[name] = Tensor_attributes().set_dim([len(x) for x in inputs[name]])
        if prod(map(len, self.queries)) * len(keys) > MOST_ELEMENTS:
            raise TooLarge("it has too many scores")
        return Problem(inputs.get(port) or whole(getattr(a, port)), inputs, changes)


def most_pages(container: Tensor_attributes) -> int:
    """Page tables must keep to so many pages at the start of their container."""
    return max(1024 // container.dim[2], 4)


class _Changed:
    """A node's attributes, with some in other values."""

    def __init__(self, attributes: Any, changes: Mapping[str, Any]) -> None:
        self._attributes = attributes
        vars(self).update(changes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attributes, name)


def _fitted(box: Box, x: Tensor_attributes) -> Box:
    """For a tensor that is broadcast, or for any of a concatenation's. An empty entry takes the whole axis."""
    own = ((),) * (len(x.dim) - len(box)) + box[-len(x.dim) :]
    return tuple(at if at and (size > 1 or min(at) < 0) else range(size) for at, size in zip(own, x.dim, strict=True))


def _groups(heads: Sequence[int], count: int, groups: int) -> Sequence[int]:
    return tuple(head // (count // groups) for head in heads) if groups > 1 else range(1)


def _along(node: Node, port: str, box: Box, axes: Sequence[int]) -> Problem:
    """For an operation that treats the positions along these axes apart."""
    shared = tuple(at if axis in axes else () for axis, at in enumerate(box))
    inputs = {field.name: shared for field in node.operation.inputs}
    return Problem(_fitted(shared, getattr(node.attributes, port)), inputs)


def _along_no_axis(node: Node, port: str, box: Box) -> Problem:
    return Problem(whole(getattr(node.attributes, port)), {})


def _layer_norm(node: Node, port: str, box: Box) -> Problem:
    scale, rank = node.attributes.SCALE, len(box)
    scaled = [axis for axis in range(rank) if scale.dim[axis] > 1] if scale else range(1 + (rank == 3), rank)
    if port in ("DSCALE", "DBIAS"):
        return _along(node, port, box, scaled)
    is_adaptive = node.operation.tag.startswith("ADA")
    return _along(node, port, box, [axis for axis in range(rank) if axis not in scaled or (is_adaptive and not axis)])


def _reduction(node: Node, port: str, box: Box) -> Problem:
    if node.attributes.Group_offset:
        return _along_no_axis(node, port, box)
    x, y = node.attributes.X.dim, node.attributes.Y.dim
    return _along(node, port, box, [axis for axis in range(len(x)) if x[axis] == y[axis]])


def _matmul(node: Node, port: str, box: Box) -> Problem:
    a = node.attributes
    if min(len(a.A.dim), len(a.B.dim)) == 1:
        return _along_no_axis(node, port, box)
    *batch, rows, columns = box
    rows, columns = whole(a.C)[-2] if a.M_override else rows, whole(a.C)[-1] if a.N_override else columns
    shared = list(batch)
    if len(box) == 4 and 1 < a.B.dim[1] < a.A.dim[1]:
        shared[1] = _groups(batch[1], a.A.dim[1], a.B.dim[1])
    inputs: dict[str, Box] = {f"{size}_override": (*batch, (), ()) for size in "MNK"}
    return Problem((*batch, rows, columns), inputs | {"A": (*batch, rows, ()), "B": (*shared, (), columns)})


def _channels(image: Tensor_attributes, filters: Tensor_attributes, at: Sequence[int]) -> tuple[Any, Any]:
    """Of the filters, and of the image's channels that they meet. Only depthwise groups are kept apart."""
    if image.dim[1] == filters.dim[1]:
        return at, ()
    return (at, at) if image.dim[1] == filters.dim[0] and filters.dim[1] == 1 else ((), ())


def _conv_fprop(node: Node, port: str, box: Box) -> Problem:
    """The windows are laid side by side."""
    a, (images, at, *places) = node.attributes, box
    filters, channels = _channels(a.X, a.W, at)
    rest: Box = ((),) * len(places)
    if box[2:] == whole(a.Y)[2:] or a.X.is_virtual or 1 in a.X.dim[2:]:
        return Problem(
            _fitted((images, filters, *rest), a.Y), {"X": (images, channels, *rest), "W": (filters, (), *rest)}
        )
    geometry = zip(places, a.W.dim[2:], a.stride, a.dilation, a.pre_padding, strict=True)
    windows = [
        tuple(place * step - before + tap * gap for place in along for tap in range(size))
        for along, size, step, gap, before in geometry
    ]
    zeros, ones = (0,) * len(places), (1,) * len(places)
    changes = {"stride": a.W.dim[2:], "dilation": ones, "pre_padding": zeros, "post_padding": zeros}
    inputs = {"X": (images, channels, *windows), "W": (filters, (), *rest)}
    return Problem(_fitted((images, filters, *places), a.Y), inputs, changes)


def _conv_dgrad(node: Node, port: str, box: Box) -> Problem:
    a, rest = node.attributes, ((),) * (len(box) - 2)
    at = box[1] if a.DX.dim[1] == a.W.dim[1] else ()
    return Problem(_fitted((box[0], at, *rest), a.DX), {"DY": (box[0], (), *rest), "W": ((), at, *rest)})


def _conv_wgrad(node: Node, port: str, box: Box) -> Problem:
    a, rest = node.attributes, ((),) * (len(box) - 2)
    filters, channels = _channels(a.X, a.DW, box[0])
    depth = box[1] if a.X.dim[1] == a.DW.dim[1] else ()
    inputs = {"DY": ((), filters, *rest), "X": ((), channels or depth, *rest)}
    return Problem(_fitted((filters, depth, *rest), a.DW), inputs)


def _dequantize(node: Node, port: str, box: Box) -> Problem:
    a = node.attributes
    block = block_dim(a.block_size, a.X.dim, a.scale.dim)
    scales = tuple(tuple(place // step for place in at) for at, step in zip(box, block, strict=True))
    shape = [len(at) if size > 1 else 1 for at, size in zip(box, a.scale.dim, strict=True)]
    block_size = tuple(1 if count > 1 else len(at) for at, count in zip(box, shape, strict=True))
    return Problem(box, {"X": box, "scale": scales}, {"block_size": block_size})


def _experts(node: Node, port: str, box: Box) -> Problem:
    return Problem(_fitted(((), (), box[2]), node.attributes.Output), {"Weight": ((), (), box[2])})


def _experts_backward(node: Node, port: str, box: Box) -> Problem:
    inputs = {"Token": ((), (), box[1]), "DOutput": ((), (), box[2])}
    return Problem(_fitted(((), *box[1:]), node.attributes.DWeight), inputs)


def _rope(node: Node, port: str, box: Box) -> Problem:
    heads = (*box[:2], (), ())
    return Problem(_fitted(heads, getattr(node.attributes, port)), {node.operation.inputs[0].name: heads})


def _apart(axes: Callable[[Any, str, int], Sequence[int]]) -> Callable[[Node, str, Box], Problem]:
    return lambda node, port, box: _along(node, port, box, axes(node.attributes, port, len(box)))


_NORMS = ("LAYERNORM", "ADALAYERNORM", "RMSNORM")
_BY_CHANNEL = ("BATCHNORM", "BATCHNORM_BACKWARD", "GENSTATS", "BN_FINALIZE", "DBN_WEIGHT")
_RULES: dict[str, Callable[[Node, str, Box], Problem]] = {
    **dict.fromkeys(("POINTWISE", "BATCHNORM_INFERENCE"), _apart(lambda a, port, rank: range(rank))),
    **dict.fromkeys(_BY_CHANNEL, _apart(lambda a, port, rank: [1])),
    **{norm + way: _layer_norm for norm in _NORMS for way in ("", "_BACKWARD")},
    "INSTANCENORM": _apart(lambda a, port, rank: [0, 1]),
    "INSTANCENORM_BACKWARD": _apart(lambda a, port, rank: [0, 1] if port == "DX" else [1]),
    **dict.fromkeys(("ROPE", "ROPE_BACKWARD"), _rope),
    "RESAMPLE": _apart(lambda a, port, rank: [0, 1]),
    "SOFTMAX": _apart(lambda a, port, rank: range(rank - 1)),
    "CONCATENATE": _apart(lambda a, port, rank: [axis for axis in range(rank) if axis != a.axis]),
    "BLOCK_SCALE_QUANTIZE": _apart(lambda a, port, rank: [axis for axis in range(rank) if axis != a.axis]),
    "BLOCK_SCALE_DEQUANTIZE": _dequantize,
    "REDUCTION": _reduction,
    "MATMUL": _matmul,
    "MOE_GROUPED_MATMUL": _experts,
    "MOE_GROUPED_MATMUL_BACKWARD": _experts_backward,
    "CONV_FPROP": _conv_fprop,
    "CONV_DGRAD": _conv_dgrad,
    "CONV_WGRAD": _conv_wgrad,
}

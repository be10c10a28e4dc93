"""A kernel that follows attention, and writes the results of sequences that have queries but no keys.

Hopper's engines skip those, which no check can see, since it depends on the lengths of each call.
"""

from __future__ import annotations

import struct

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._compile.compiled import Filling, KernelChoice
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import at_rank
from cudnn_fe._runtime.modules import Module
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, Source, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes

_WRITE_ZEROS = (1, 8)  # the generic engines
_MINUS_INFINITY = 0xFF800000
_BLOCKS, _THREADS = 4, 256  # for each sequence. Few, since nearly all find nothing to do


def filling_for(placed: PlacedGraph, engine: int, earlier: Filling | None = None) -> Filling | None:
    """For one fusion, if it needs one. `earlier` is that of other shapes, whose compiled kernel serves these too."""
    if engine in _WRITE_ZEROS or (node := _may_lack_keys(placed)) is None:
        return None
    from cudnn_fe._compile.kernels import module_of  # they load the generator of kernels
    from cudnn_fe._kernels import written_by_hand

    o, stats = node.port("O"), node.port("Stats")
    is_written = stats and Storage(stats).root in placed.arguments and stats.data_type is DataType.FLOAT
    stats = stats if is_written and not node.port("SINK_TOKEN") else None
    numbers = [node.port("Q").dim[2], _BLOCKS, _THREADS]
    for side in ("Q", "KV"):
        numbers += [*_integers(_lengths(node, side)), getattr(node.declared, f"SEQ_LEN_{side}") is None]
    of_output = _result(o, 0)
    numbers += of_output + (_result(stats, _MINUS_INFINITY) if stats else [0] * len(of_output))
    sources = [Source(0, DEVICE_DATA, struct.pack(f"<{len(numbers)}q", *numbers), 0)]
    tensors = _lengths(node, "Q"), _lengths(node, "KV"), o, o.get_ragged_offset(), stats
    for x in (*tensors, stats and stats.get_ragged_offset()):
        storage = Storage(x or o)  # what is absent is never read
        sources.append(Source(len(sources), ARGUMENT, placed.arguments.index(storage.root), storage.byte_offset))
    source = written_by_hand("empty_sequences")
    launch = "empty_sequences", (node.port("Q").dim[0] * _BLOCKS, 1, 1), (_THREADS, 1, 1), 0, 1
    if earlier is not None and earlier.choice.source == source:
        module = Module(placed.device, earlier.step.code.image, (launch,))
    else:
        module = module_of(source, (launch,), placed)
    return Filling(Step(module, sources, after=(0,)), KernelChoice(source))


def _may_lack_keys(placed: PlacedGraph) -> Node | None:
    """The fusion's attention, if a call could give it such a sequence."""
    for node in placed.definition.nodes:
        if node.operation.tag == "SDPA" and not _has_one_query(node):
            queries, keys = (_lengths(node, side) for side in ("Q", "KV"))
            roots = [x and Storage(x).root for x in (queries, keys, node.port("O"))]
            if queries is not keys and all(x in placed.arguments and not x.is_pass_by_value for x in roots):
                return node
    return None


def _has_one_query(node: Node) -> bool:
    """The kernels for one query are right. With ragged statistics, a workaround may declare a second."""
    statistics = filter(None, map(node.port, ("Stats", "Max", "Sum_exp")))
    return node.port("Q").dim[2] == 1 and not any(x.get_ragged_offset() for x in statistics)


def _lengths(node: Node, side: str) -> Tensor_attributes | None:
    return getattr(node.declared, f"SEQ_LEN_{side}") or getattr(node.declared, f"CU_SEQ_LEN_{side}")  # type: ignore[no-any-return]


def _integers(x: Tensor_attributes | None) -> list[int]:
    """This and the next give the fields of a structure in the kernel's source."""
    return [x.stride[0] * _width(x), _width(x)] if x else [0, 0]


def _result(x: Tensor_attributes, bits: int) -> list[int]:
    layout, offsets = at_rank(x, 4), x.get_ragged_offset()
    (_, heads, _, size), (batch, *others) = layout.dim, layout.stride
    stride = [step * _width(x) for step in (x.get_ragged_offset_multiplier() if offsets else batch, *others)]
    return [heads, size, _width(x), bits, *stride, *_integers(offsets)]


def _width(x: Tensor_attributes) -> int:
    return BITS[x.get_data_type()] // 8

"""Attention at any batch and lengths up to a bucket's, as ragged attention whose lengths and offsets the plan holds.

cuDNN builds a dense attention plan around its lengths and strides, but a ragged one reads them from memory.
"""

from __future__ import annotations

import struct
from collections import namedtuple
from copy import copy

from cudnn_fe._backend.enums import DataType
from cudnn_fe._compile.compiled import CompiledGraph
from cudnn_fe._compile.fusions import build_fusion
from cudnn_fe._graph.attributes import given_fields
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._graph.registry import Subgraph
from cudnn_fe._runtime.steps import ARGUMENT, DEVICE_DATA, Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._compile.options import CompileOptions
    from cudnn_fe._graph.tensor import Tensor_attributes

_SMALLEST_BUCKET = 16
_SEQUENCES = ("Q", "K", "V", "O")
_OPTIONS = "causal_mask causal_mask_bottom_right diagonal_alignment left_bound right_bound generate_stats".split()
_UNDERSTOOD = {*_SEQUENCES, *_OPTIONS, "Attn_scale", "mma_core_mode", "implementation", "compute_data_type", "name"}


Room = namedtuple("Room", "batch queries keys", defaults=(1, 1, 1))
Room.__doc__ = """The least sizes to build for. A larger length is rounded up to its bucket."""


def bucket_of(size: int) -> int:
    """Size 1 stands alone: it broadcasts, and one query gets other kernels than many."""
    return size if size == 1 else max(_SMALLEST_BUCKET, 1 << (size - 1).bit_length())


def as_ragged(placed: PlacedGraph, options: CompileOptions, room: Room) -> CompiledGraph | None:
    """A build of the graph from one that other sizes share, or None unless it is plain attention alone."""
    node, *others = placed.definition.nodes
    given = {field.name for field, _ in given_fields(node.declared)}
    if others or node.operation.tag != "SDPA" or not given <= _UNDERSTOOD or options.autotune:
        return None
    tensors = {port: node.port(port) for port in _SEQUENCES}
    if any(x.get_ragged_offset() or x.stride[3] != 1 for x in tensors.values()):
        return None
    # Where the distance between heads follows the length, each head of the queries becomes a sequence of its own.
    folds = any(min(x.dim[1:3]) > 1 and x.stride[1] == x.dim[2] * x.stride[2] for x in tensors.values())
    batch, heads = tensors["Q"].dim[:2]
    sequences = [(b, h) for b in range(batch) for h in range(heads if folds else 1)]
    spare = max(room.batch - batch, 0) * len(sequences) // batch  # sequences, which are empty

    g, attributes = Subgraph().set_intermediate_data_type(node.context.intermediate_data_type), copy(node.declared)
    stands_for: dict[Tensor_attributes, Tensor_attributes | bytes] = {}

    def held(values: list[int], data_type: DataType) -> Tensor_attributes:
        tensor = g.tensor([len(values), 1, 1, 1], data_type=data_type)
        stands_for[tensor] = struct.pack(f"<{len(values)}{'q' if data_type is DataType.INT64 else 'i'}", *values)
        return tensor

    for port, x in tensors.items():
        _, own_heads, length, size = x.dim
        kept = 1 if folds else own_heads
        head, token = x.stride[1] if kept > 1 else size, x.stride[2] if length > 1 else size
        starts = [b * x.stride[0] + h // (heads // own_heads) * x.stride[1] for b, h in sequences]
        if not token or any(start % token for start in starts):  # some kernels count offsets in tokens
            return None
        offsets = held(starts + [starts[-1] + length * token] * (spare + 1), DataType.INT64)
        least = 1 if length == 1 else room.queries if port in "QO" else room.keys
        dim = (len(sequences) + spare, kept, bucket_of(max(length, least)), size)
        stride = (max(dim[2] * token, kept * head), head, token, 1)
        twin = g.tensor(dim, stride, x.data_type, alignment=x.get_alignment(), ragged_offset=offsets)
        stands_for[twin] = x
        setattr(attributes, port, twin)
    if (scale := node.port("Attn_scale")) is not None:
        original = node.declared.Attn_scale
        attributes.Attn_scale = g.tensor(original if scale.get_pass_by_value() is None else scale).clear_uid()
        stands_for[attributes.Attn_scale] = original
    lengths = [held([tensors[port].dim[2]] * len(sequences) + [0] * spare, DataType.INT32) for port in "QK"]
    attributes.set_padding_mask(True).set_seq_len_q(lengths[0]).set_seq_len_kv(lengths[1])
    definition_of(g).add(attributes.set_compute_data_type(node.attributes.compute_data_type))

    ragged = PlacedGraph(g, placed.where, placed.sm_count, checks=placed.checks)
    shared, positions = build_fusion(ragged, options), {x: index for index, x in enumerate(placed.arguments)}
    (step,), sources = shared.step_graph.steps, []
    for uid, kind, datum, offset in step.sources:
        if kind == ARGUMENT:
            meant = stands_for[ragged.arguments[datum]]
            kind, datum = (DEVICE_DATA, meant) if isinstance(meant, bytes) else (ARGUMENT, positions[meant])
        sources.append(Source(uid, kind, datum, offset))
    steps = [step._replace(sources=sources)]
    return CompiledGraph(placed, steps, shared.workspace_size, shared.choices, dict(shared.details))

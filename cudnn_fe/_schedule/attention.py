"""Makes small attention a kernel of ours. cuDNN's tiles take longer to set out on it than ours take to finish."""

from __future__ import annotations

from cudnn_fe._backend.data_types import REALS
from cudnn_fe._graph import loops
from cudnn_fe._graph.layout import Shape
from cudnn_fe._graph.placed import PlacedGraph
from cudnn_fe._ops.attention.enums import AttentionImplementation, DiagonalAlignment
from cudnn_fe._schedule.kernels import operands_of
from cudnn_fe._schedule.operations import Emitter, Named, Op
from cudnn_fe._schedule.parts import KernelPart
from cudnn_fe._schedule.precision import NARROW
from cudnn_fe._schedule.views import Memory, View

_PORTS = ("q", "k", "v", "o", "bias", "seq_len_q", "seq_len_kv")
_TILE, _LARGEST_HEAD = 16, 128
_MOST_KEYS, _MOST_UNSPLIT_KEYS = 16384, 1024  # with clusters of blocks to share them, and without
_FEWEST_CLUSTERS = 8  # that read nearly as fast as cuDNN does
_MOST_REREAD = 100_000  # elements for each multiprocessor; every tile of rows reads its keys and values anew


def add_attention(e: Emitter, placed: PlacedGraph) -> bool:
    """Adds the origin, which is an SDPA, with its views under the axes of `loops.Attention`, if our kernel suits it."""
    a = placed.definition.nodes[e.origin.node].attributes
    ports = dict(e.origin.inputs + e.origin.outputs)
    scale = ports.pop("attn_scale").memory.number if "attn_scale" in ports else 1.0
    is_plain = not (a.alibi_mask or a.score_mod or a.unfuse_fma) and a.implementation is AttentionImplementation.AUTO
    if not is_plain or scale is None or not ports.keys() <= set(_PORTS) or not _are_readable(ports):
        return False
    (batch, query_heads, queries, depth), (_, heads, keys, size) = ports["q"].dim, ports["v"].dim
    tiles = -(query_heads // heads * queries // -_TILE)
    read = batch * heads * tiles * keys * (depth + size)
    is_small = tiles == 1 or read <= _MOST_REREAD * placed.where.multiprocessors
    has_clusters = placed.where.sm >= 90
    is_long = keys > (_MOST_KEYS if has_clusters else _MOST_UNSPLIT_KEYS)
    # cuDNN is a little quicker on a long cache that is full, but reads all of one whose end is hidden by a bias.
    may_skip = has_clusters and tiles == 1 and "bias" in ports and batch * heads >= _FEWEST_CLUSTERS
    if not is_small or (is_long and not may_skip):
        return False

    dim = batch, heads, query_heads // heads, queries, keys
    result, *inputs = [(port, _by_score(port, ports[port], dim)) for port in sorted(ports, key=lambda x: x != "o")]
    is_bottom_right = a.diagonal_alignment is DiagonalAlignment.BOTTOM_RIGHT
    band = {"left_bound": a.left_bound, "right_bound": a.right_bound, "is_bottom_right": is_bottom_right}
    e.add("ATTENTION", inputs, [result], depth=depth, size=size, scale=scale, **band)
    return True


def _are_readable(ports: Named) -> bool:
    q, k, v, o = (ports[port] for port in "qkvo")
    has_types = q.data_type in NARROW and q.data_type is k.data_type is v.data_type
    has_types &= o.data_type in REALS and ports.get("bias", o).data_type in REALS
    has_rows = all(x.stride[3] == 1 and x.dim[3] % 8 == 0 and x.dim[3] <= _LARGEST_HEAD for x in (q, k, v, o))
    return has_types and has_rows and k.dim[1] == v.dim[1] and not any(x.memory.by_value for x in ports.values())


def _by_score(port: str, x: View, dim: Shape) -> View:
    """Where the row or the element starts that each score belongs to."""
    batch, heads, members, queries, keys = dim
    if port.startswith("seq_len"):
        return x.shaped(dim, (x.stride[0] * (batch > 1), 0, 0, 0, 0))
    if port == "bias":
        return x.spread((batch, heads * members, queries, keys)).split(1, heads).spread(dim)
    if port in "kv":
        return x.shaped((batch, heads, 1, 1, keys), (*x.stride[:2], 0, 0, x.stride[2])).spread(dim)
    return x.sliced(3, 0, 1).split(1, heads).spread(dim)


def attention_part(op: Op, constants: set[Memory]) -> KernelPart:
    reads = list(dict.fromkeys(op.reads))
    numbers = {memory: index for index, memory in enumerate(reads + op.writes)}
    loads = {port: loops.Load(numbers[x.memory], loops.Index(x.stride, x.first)) for port, x in op.inputs + op.outputs}
    options = {name: value for name, value in op.options.items() if name != "compute_data_type"}
    attention = loops.Attention(op.result.dim, *map(loads.get, _PORTS), **options)  # type: ignore[arg-type]
    kernel = loops.Kernel(operands_of(reads, op.writes, constants), (), attention=attention)
    return KernelPart([op], kernel, reads, op.writes)

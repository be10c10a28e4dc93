"""A kernel that follows attention, and writes the results of sequences that have queries but no keys.

Hopper's engines skip those, which no check can see, since it depends on the lengths of each call.
"""

from __future__ import annotations

from cudnn_fe._backend.data_types import BITS
from cudnn_fe._backend.enums import DataType
from cudnn_fe._compile.checking import description_of
from cudnn_fe._compile.compiled import CompiledGraph, KernelChoice, filling_part
from cudnn_fe._graph.storage import Storage
from cudnn_fe._graph.tensor import at_rank
from cudnn_fe._runtime.steps import ARGUMENT, Source, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.node import Node
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._graph.tensor import Tensor_attributes

_WRITE_ZEROS = (1, 8)  # the generic engines
_MINUS_INFINITY = 0xFF800000
_TYPES = {8: "char", 16: "short", 32: "int", 64: "long long"}
_BLOCKS, _THREADS = 4, 256  # for each sequence. Few, since nearly all find nothing to do
_KERNEL = """extern "C" __global__ void empty_sequences({parameters}) {{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    const long long b = blockIdx.x;
    if ({keys} > 0) return;
    const long long rows = {queries}, first = blockIdx.y * blockDim.x + threadIdx.x, step = gridDim.y * blockDim.x;
{loops}}}
"""
_LOOP = """    for (long long i = first; i < rows * {row}; i += step)
        {name}[{start} + i / {size} % {heads} * {stride[1]} + i / {row} * {stride[2]} + i % {size} * {stride[3]}]
            = {value}u;
"""


def may_lack_keys(placed: PlacedGraph) -> Node | None:
    """The fusion's attention, if a call could give it such a sequence."""
    for node in placed.definition.nodes:
        if node.operation.tag == "SDPA" and not _has_one_query(node):
            queries, keys = (_lengths(node, side) for side in ("Q", "KV"))
            roots = [x and Storage(x).root for x in (queries, keys, node.port("O"))]
            if queries is not keys and all(x in placed.arguments and not x.is_pass_by_value for x in roots):
                return node
    return None


def filling_step(placed: PlacedGraph, fusion: CompiledGraph) -> tuple[Step, KernelChoice] | None:
    """Its arguments are those of the fusion."""
    if (node := may_lack_keys(placed)) is None or fusion.engines[0].engine in _WRITE_ZEROS:
        return None
    from cudnn_fe._compile.kernels import module_of  # it loads the generator of kernels

    source, tensors = _source(placed, node)
    launch = "empty_sequences", (node.port("Q").dim[0], _BLOCKS, 1), (_THREADS, 1, 1), 0, 1
    places = [(placed.arguments.index(Storage(x).root), Storage(x).byte_offset) for x in tensors]
    sources = [Source(index, ARGUMENT, *place) for index, place in enumerate(places)]
    return Step(module_of(source, (launch,), placed), sources), KernelChoice(source)


def with_filling(placed: PlacedGraph, fusion: CompiledGraph) -> CompiledGraph:
    """For a graph that is one fusion."""
    if (filling := filling_step(placed, fusion)) is None:
        return fusion
    (step,), (last, choice), size = fusion.step_graph.steps, filling, fusion.workspace_size
    operations = [[index, node.operation.tag.lower()] for index, node in enumerate(placed.definition.nodes)]
    part = {"operations": operations, "stored": [], "scratch": size, "checked": fusion.details.get("checked")}
    if part["checked"] is None:
        part["fusion"] = description_of(placed, step)
    details = fusion.details | {"parts": [part, filling_part()], "is_one_fusion": True}
    return CompiledGraph(placed, [step, last._replace(after=(0,))], size, [*fusion.choices, choice], details)


def _has_one_query(node: Node) -> bool:
    """The kernels for one query are right. With ragged statistics, a workaround may declare a second."""
    statistics = filter(None, map(node.port, ("Stats", "Max", "Sum_exp")))
    return node.port("Q").dim[2] == 1 and not any(x.get_ragged_offset() for x in statistics)


def _lengths(node: Node, side: str) -> Tensor_attributes | None:
    return getattr(node.declared, f"SEQ_LEN_{side}") or getattr(node.declared, f"CU_SEQ_LEN_{side}")  # type: ignore[no-any-return]


def _source(placed: PlacedGraph, node: Node) -> tuple[str, list[Tensor_attributes]]:
    """The kernel, and the tensors that it takes."""
    names: dict[Tensor_attributes, str] = {}

    def name(x: Tensor_attributes) -> str:
        return names.setdefault(x, f"p{len(names)}")

    def entry(x: Tensor_attributes, sequence: str = "b") -> str:
        return f"{name(x)}[{sequence} * {x.stride[0]}]"

    def length(side: str) -> str:
        x = _lengths(node, side)
        assert x is not None
        return entry(x) if getattr(node.declared, f"SEQ_LEN_{side}") else f"({entry(x, '(b + 1)')} - {entry(x)})"

    results, loops = {node.port("O"): 0}, ""
    stats = node.port("Stats")
    if stats and Storage(stats).root in placed.arguments and stats.data_type is DataType.FLOAT:
        results |= {} if node.port("SINK_TOKEN") else {stats: _MINUS_INFINITY}
    for x, value in results.items():
        (_, heads, _, size), stride = at_rank(x, 4).dim, at_rank(x, 4).stride
        offsets = x.get_ragged_offset()
        start = f"{entry(offsets)} * {x.get_ragged_offset_multiplier()}LL" if offsets else f"b * {stride[0]}"
        shape = {"heads": heads, "size": size, "row": heads * size, "stride": stride}
        loops += _LOOP.format(name=name(x), start=start, value=value, **shape)
    most, given = node.port("Q").dim[2], length("Q")
    lengths = {"keys": length("KV"), "queries": f"{given} < {most} ? {given} : {most}"}
    parameters = ", ".join(f"{_TYPES[BITS[x.get_data_type()]]}* {own}" for x, own in names.items())
    return _KERNEL.format(parameters=parameters, loops=loops, **lengths), list(names)

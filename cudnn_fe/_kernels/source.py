"""Puts a kernel's source together: the hand-written pieces that it uses, and a function for each launch."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

from cudnn_fe._graph.loops import Dot, Kernel, Operand, Reduce, Scan
from cudnn_fe._kernels import tuning
from cudnn_fe._kernels.attention import Attending, reach_of_attention
from cudnn_fe._kernels.code import WAIT, Section, braced
from cudnn_fe._kernels.elements import ELEMENTS
from cudnn_fe._kernels.elementwise import elementwise
from cudnn_fe._kernels.positions import reach_of
from cudnn_fe._kernels.products import products
from cudnn_fe._kernels.reductions import Reduction
from cudnn_fe._kernels.scans import RunningSum
from cudnn_fe._kernels.teams import form_teams
from cudnn_fe._kernels.values import Values

# Each file in cuda/, with a pattern for the source that needs it.
_PIECES = {
    "basics": "",
    "ptx": "",
    "arithmetic": "",
    "elements": "",
    "bits": "BitChunk",
    "fp8": "E4M3|E5M2",
    "integers": "integer_",
    "functions": r"Quick|Precise|(relu|softplus|sine|tangent)\(",
    "picks": "_picked",
    "teams": "combine|scan_in_team",
    "placed": "Placed",
    "scans": "scan_in_team",
    "runs": "Multiplier|Attender",
    "products": "Multiplier",
    "attention": "Attender",
}
_NARROW_REACH = 2**31
_LET_NEXT_START = "let_next_kernel_start();"


class Launch(NamedTuple):
    """A function of the source. It takes the operands in order, and then the address of the scratch memory.

    The source itself asks for its cluster of blocks, so a plain launch will do.
    """

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    cluster: int = 1


class Generated(NamedTuple):
    """The launches run in order. Their scratch memory is aligned to 256 bytes, and may hold anything."""

    source: str
    launches: tuple[Launch, ...]
    scratch_bytes: int


def generate(kernel: Kernel, sm: int, multiprocessors: int, with_scratch: bool = True) -> Generated:
    functions, scratch_bytes = _functions(kernel, sm, multiprocessors, with_scratch)
    launches = tuple(_launch(name, sections) for name, sections in functions.items())
    text = "\n".join(_function(x, functions[x.name], kernel.operands, multiprocessors) for x in launches)
    every = [*kernel.loops, *([kernel.preparation.loop] if kernel.preparation else [])]
    reach = reach_of_attention(kernel.attention) if kernel.attention else max(map(reach_of, every))
    offset = "int" if reach < _NARROW_REACH else "long long"
    types = f"typedef unsigned {offset} Offset;\ntypedef {offset} SignedOffset;\n"
    pieces = [piece(name) for name, pattern in _PIECES.items() if re.search(pattern, text)]
    return Generated("\n".join([types, *pieces, text, ""]), launches, scratch_bytes)


def _functions(
    kernel: Kernel, sm: int, multiprocessors: int, with_scratch: bool
) -> tuple[dict[str, list[Section]], int]:
    """The sections of each launch, and the bytes of scratch memory that they need."""
    if kernel.attention:
        return {"attention": [Attending(kernel.attention, kernel.operands, sm, multiprocessors).section()]}, 0
    operands = (*kernel.operands, *([Operand(kernel.preparation.data_type)] if kernel.preparation else []))
    loops, kinds = [Values(loop, operands) for loop in kernel.loops], set(map(type, kernel.loops[0].values))
    if Dot in kinds:
        return {"product": products(loops, kernel.preparation, multiprocessors)}, 0
    if Scan in kinds:
        scan = RunningSum(loops[0], multiprocessors)
        return {f"scan{number}": [section] for number, section in enumerate(scan.sections())}, scan.scratch_bytes
    if Reduce in kinds or kernel.loops[0].reduced:
        (values,) = loops
        reduction = Reduction(values, form_teams(values, sm, multiprocessors, with_scratch), multiprocessors)
        functions = {f"reduce{number}": [section] for number, section in enumerate(reduction.sections())}
        return functions, reduction.totals.scratch_bytes
    return {"elementwise": elementwise(loops, multiprocessors)}, 0


def written_by_hand(name: str) -> str:
    """The source of a whole kernel in cuda/."""
    return "\n".join(map(piece, ("basics", "ptx", name)))


@functools.cache
def piece(name: str) -> str:
    return (Path(__file__).parent / "cuda" / f"{name}.cuh").read_text()


def _launch(name: str, sections: list[Section]) -> Launch:
    blocks, shared_bytes = sum(x.blocks for x in sections), max(x.shared_bytes for x in sections)
    return Launch(name, (blocks, 1, 1), (sections[0].threads, 1, 1), shared_bytes, sections[0].cluster)


def _function(launch: Launch, sections: list[Section], operands: tuple[Operand, ...], multiprocessors: int) -> str:
    parameters, lines = [], ["const Offset thread = threadIdx.x;"]
    for number, operand in enumerate(operands):
        bits = ELEMENTS[operand.data_type].bits
        if operand.by_value:
            parameters.append(f"u64 word{number}")
            lines.append(
                f"const {bits} value{number} = reinterpret<{bits}>(word{number}), *p{number} = &value{number};"
            )
        else:  # with __restrict__, the compiler would move loads across the wait, in both directions
            parameters.append(f"{bits}* p{number}")
    resident = max(section.resident for section in sections)
    bounds = f"{launch.block[0]}, {resident}" if resident > 1 else launch.block[0]
    cluster = f"CLUSTER({launch.cluster}) " if launch.cluster > 1 else ""
    head = f"KERNEL({bounds}) {cluster}{launch.name}({', '.join([*parameters, 'u8* scratch'])})"
    body = lines + _choose(sections, 0)
    # Blocks that start behind a kernel which is itself still waiting settle unevenly over the GPU.
    if launch.grid[0] * launch.block[0] <= multiprocessors * tuning.EARLY_THREADS:
        return "\n".join(braced(head, [_LET_NEXT_START, *body]))
    return "\n".join(braced(head, body)).replace(WAIT, f"{WAIT} {_LET_NEXT_START}")


def _choose(sections: list[Section], first: int) -> list[str]:
    """Each block finds its section by halving."""
    if len(sections) == 1:
        return [f"const Offset block = blockIdx.x{f' - {first}' if first else ''};", *sections[0].lines]
    low, high = sections[: len(sections) // 2], sections[len(sections) // 2 :]
    middle = first + sum(section.blocks for section in low)
    return braced(f"if (blockIdx.x < {middle})", _choose(low, first)) + braced("else", _choose(high, middle))

"""A plan's parts for people to look at: as text, and as a Graphviz picture."""

from __future__ import annotations

from math import prod

from cudnn_fe._compile.compiled import KernelChoice, filling_part
from cudnn_fe._graph.display import dot_label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cudnn_fe._compile.compiled import CompiledGraph, PlanContents
    from cudnn_fe._cudnn.choice import EngineChoice
    from cudnn_fe._graph.placed import PlacedGraph
    from cudnn_fe._runtime.steps import Step


def explanation(plan: PlanContents, with_source: bool) -> str:
    placed, compiled = plan.placed, plan.compiled
    count, size = len(_choices(compiled)), compiled.workspace_size
    lines = [f"{count} part{'s' * (count > 1)} for {placed.gpu}, with {size} bytes of workspace"]
    lines += _listing(placed, compiled, with_source)
    if compiled.setup:
        lines.append(f"once, to fold {compiled.folded_size} bytes of constants:")
        lines += [f"  {line}" for line in _listing(placed, compiled.setup, with_source)]
    return "\n".join(lines)


def _listing(placed: PlacedGraph, compiled: CompiledGraph, with_source: bool) -> Iterator[str]:
    parts = zip(_descriptions(placed, compiled), _steps(compiled), _choices(compiled), strict=True)
    for (title, *facts), step, choice in parts:
        yield title + f", after {', '.join(map(str, sorted(step.after)))}" * bool(step.after)
        yield from (f"  {fact}" for fact in facts)
        if step.is_fenced:
            yield "  starts only once the kernels before it have ended"
        if isinstance(choice, KernelChoice):
            for name, grid, block, *_ in step.code.launches:
                yield f"  launches {name} on {prod(grid)} x {prod(block)} threads"
            yield from (f"  | {line}".rstrip() for line in choice.source.splitlines() if with_source)


def explanation_as_dot(plan: PlanContents) -> str:
    placed, compiled = plan.placed, plan.compiled
    lines = [f"label={dot_label(f'{compiled.workspace_size} bytes of workspace')}"]
    lines.append('node [fontname="sans-serif", shape=box, style="rounded,filled", fillcolor=lightblue]')
    for index, (description, step) in enumerate(zip(_descriptions(placed, compiled), _steps(compiled), strict=True)):
        lines += [f"p{index} [label={dot_label(*description)}]", *(f"p{x} -> p{index}" for x in step.after)]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _steps(compiled: CompiledGraph) -> tuple[Step, ...]:
    return compiled.recipe_for_calls.step_graph.steps


def _choices(compiled: CompiledGraph) -> list[EngineChoice | KernelChoice]:
    return [*compiled.choices, *([compiled.filling.choice] if compiled.filling else [])]


def _descriptions(placed: PlacedGraph, compiled: CompiledGraph) -> Iterator[list[str]]:
    nodes = placed.definition.nodes
    operations = [(index, node.operation.tag.lower()) for index, node in enumerate(nodes)]
    whole = {"operations": operations, "stored": [], "scratch": compiled.workspace_size}
    parts = compiled.details.get("parts", [whole]) + [filling_part()] * bool(compiled.filling)
    for index, (part, choice) in enumerate(zip(parts, _choices(compiled), strict=True)):
        yield [
            f"part {index}: {choice.name}",
            ", ".join(f"{label} ({nodes[node].name})" for node, label in part["operations"]) or "fills empty sequences",
            *(f"stores {size} bytes of {data_type} at {offset}" for data_type, size, offset in part["stored"]),
            *[f"needs {part['scratch']} bytes of scratch"] * bool(part["scratch"]),
        ]

"""A plan's parts for people to look at: as text, and as a Graphviz picture."""

from __future__ import annotations

from collections.abc import Iterator

from cudnn_fe._graph.display import _label
from cudnn_fe._plans.build import Build
from cudnn_fe._plans.job import Job


def explain(job: Job, build: Build) -> str:
    count, size = len(build.choices), build.program.workspace_size
    lines = [f"{count} part{'s' * (count > 1)} for {job.gpu}, with {size} bytes of workspace"]
    for (title, *facts), step in zip(_descriptions(job, build), build.program.steps, strict=True):
        lines.append(title + f", after {', '.join(map(str, sorted(step.after)))}" * bool(step.after))
        lines += [f"  {fact}" for fact in facts]
    return "\n".join(lines)


def to_dot(job: Job, build: Build) -> str:
    lines = [f"label={_label(f'{build.program.workspace_size} bytes of workspace')}"]
    lines.append('node [fontname="sans-serif", shape=box, style="rounded,filled", fillcolor=lightblue]')
    for index, (description, step) in enumerate(zip(_descriptions(job, build), build.program.steps, strict=True)):
        lines += [f"p{index} [label={_label(*description)}]", *(f"p{x} -> p{index}" for x in step.after)]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _descriptions(job: Job, build: Build) -> Iterator[list[str]]:
    nodes = job.graph._nodes
    operations = [(index, node.operation.tag.lower()) for index, node in enumerate(nodes)]
    whole = {"operations": operations, "stored": [], "scratch": build.program.workspace_size}
    for index, (part, choice) in enumerate(zip(build.details.get("parts", [whole]), build.choices, strict=True)):
        yield [
            f"part {index}: {choice.name}",
            ", ".join(f"{label} ({nodes[node].name})" for node, label in part["operations"]),
            *(f"stores {size} bytes of {data_type} at {offset}" for data_type, size, offset in part["stored"]),
            *[f"needs {part['scratch']} bytes of scratch"] * bool(part["scratch"]),
        ]

"""Writes the stubs that follow from the declarations: the enums, the operations and the graph's methods.

Run it with the package built. With --check it only says whether they are current.
"""

from __future__ import annotations

import inspect
import re
import subprocess
import sys
from enum import EnumMeta
from importlib import import_module
from pathlib import Path
from typing import Any

from cudnn_fe._api import public
from cudnn_fe._backend import enums
from cudnn_fe._graph import registry
from cudnn_fe._graph.attributes import Attributes, Field, Input, Option, Output, operation_of

ROOT = Path(__file__).parent.parent
HEADER = """# Written by tools/stubs.py.
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar, final

from typing_extensions import Self

from cudnn_fe._backend.data_types import DataTypeLike
from cudnn_fe._graph.attributes import Attributes, Field, Input, Operation, Option, Output
from cudnn_fe._graph.builder import Builder
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes
"""
REGISTRY = """
_A = TypeVar("_A", bound=type[Attributes])
NO_DESCRIPTOR: int
OPERATIONS: dict[str, Operation]

@final
class Method:
    operation: Operation
    ports: tuple[Field, ...]
    preset: dict[str, Any]
    results: int | None

def add_method(
    name: str, attributes_type: type[Attributes], arity: int | None = None, results: int | None = None, **preset: Any
) -> None: ...
def operation(
    tag: str, node_type: type[Node], descriptor: int = ..., *, method: str | None = None, since: int = 0,
    positional: tuple[str, ...] = (),
) -> Callable[[_A], _A]: ...

class Subgraph(Builder):
    __slots__ = ()
"""


def annotation(field: Field, given: bool) -> str:
    """The type that a field takes if `given`, or else the type that it returns."""
    if isinstance(field, Option):
        one = field.kind.__name__ if isinstance(field.kind, type) else "Any"
        one += "Like" * (given and one == "DataType")
    elif type(field) in (Input, Output):
        one = "Tensor_attributes" + " | float" * (given and isinstance(field, Input) and not field.many)
    else:
        one = "Any"
    if field.many:
        alone = " | int" * getattr(field, "per_axis", False)
        return f"Sequence[{one}]{alone} | None" if given else f"list[{one}]"
    is_always_set = field.default is not None or hasattr(getattr(field, "kind", None), "NOT_SET")
    return one if one == "Any" or (is_always_set and not given) else f"{one} | None"


def class_stub(cls: type[Attributes]) -> str:
    fields = {field.keyword: field for field in operation_of(cls).fields} if "_operation" in vars(cls) else {}
    lines = [f"class {cls.__name__}({', '.join(base.__name__ for base in cls.__bases__)}):"]
    for name, member in vars(cls).items():
        if name.startswith("_"):
            continue
        if isinstance(member, Field):
            lines.append(f"{name}: {type(member).__name__ if type(member) in (Input, Output, Option) else 'Field'}")
        elif member.__code__.co_name == "setter":
            lines.append(f"def {name}(self, value: {annotation(fields[name[4:]], True)}) -> Self: ...")
        elif member.__code__.co_name == "getter":
            lines.append(f"def {name}(self) -> {annotation(fields[name[4:]], False)}: ...")
        else:
            rest = list(inspect.signature(member).parameters.values())[1:]
            parameters = "".join(f", {p.name}: Any" + " = ..." * (p.default is not p.empty) for p in rest)
            lines.append(f"def {name}(self{parameters}) -> {'Any' if name.startswith('get_') else 'Self'}: ...")
    return "\n    ".join(lines if len(lines) > 1 else [*lines, "..."]) + "\n"


def method_stub(name: str, method: registry.Method) -> str:
    operation = method.operation
    fields = [field for field in operation.fields if field.name not in method.preset]
    keywords = "".join(f"{field.keyword}: {annotation(field, True)} = ..., " for field in fields)
    returned = [port for port in operation.outputs if port.returned][: method.results]
    results = ["Tensor_attributes" + " | Any" * (not port.required) for port in returned]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    operand = "Tensor_attributes | Sequence[Tensor_attributes] | float | Attributes | None"
    if any(isinstance(field, Option) for field in method.ports):
        operand = "Any"
    return f"    def {name}(self, /, *inputs: {operand}, {keywords}**setters: Any) -> {result}: ...\n"


def shorthand_stub(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = "".join(
        f", {p.name}: {p.annotation}" + " = ..." * (p.default is not p.empty)
        for p in list(signature.parameters.values())[1:]
    )
    return re.sub(r"\bTensor\b", "Tensor_attributes", f"    def {name}(self{parameters}) -> Tensor: ...\n")


def enum_stub(kind: Any) -> str:
    return f"class {kind.__name__}(Enum):\n" + "".join(f"    {member.name} = {member.value}\n" for member in kind)


def bodies() -> dict[str, str]:
    kinds = [kind for kind in vars(enums).values() if isinstance(kind, EnumMeta) and len(kind)]
    methods = [method_stub(name, x) for name, x in vars(registry.Subgraph).items() if isinstance(x, registry.Method)]
    methods += [shorthand_stub(name, x) for name, x in vars(registry.Subgraph).items() if hasattr(x, "__wrapped__")]
    stubs = {
        enums.__name__: "UNSET: int\nBACKEND_TYPES: dict[type, int]\n" + "".join(map(enum_stub, kinds)),
        registry.__name__: REGISTRY + "".join(sorted(methods)),
    }
    for source in sorted((ROOT / "cudnn_fe" / "_ops").rglob("*.pyx")):
        if source.with_suffix(".pyi").exists() and not source.with_suffix(".pyi").read_text().startswith(HEADER[:12]):
            continue
        module = import_module(".".join(source.relative_to(ROOT).with_suffix("").parts))
        classes = [cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, Attributes)]
        stubs[module.__name__] = "".join(class_stub(cls) for cls in classes if cls.__module__ == module.__name__)
    return stubs


def finished(module: str, body: str) -> str:
    """With the imports that it needs, as ruff would have it."""
    known = {name: getattr(public, name) for name in public.__all__ if name not in HEADER.split()}
    known |= {base.__name__: base for op in registry.OPERATIONS.values() for base in op.attributes_type.__mro__[:-3]}
    used = [known[name] for name in sorted(set(re.findall(r"\w+", body)) & known.keys())]
    text = HEADER + "".join(f"from {x.__module__} import {x.__name__}\n" for x in used if x.__module__ != module) + body
    for command in (["check", "--fix-only", "--select", "I,F401"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", "cudnn_fe/stub.pyi"]
        text = subprocess.run(ruff, input=text, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    return text


def main() -> None:
    for module, body in bodies().items():
        path, text = ROOT.joinpath(*module.split(".")).with_suffix(".pyi"), finished(module, body)
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date; run `make generate`")


if __name__ == "__main__":
    main()

"""Writes the tables of docs/operations.md from the declarations. With --check it only says whether they are current."""

from __future__ import annotations

import inspect
import sys
from enum import Enum
from pathlib import Path

from cudnn_fe._api import public
from cudnn_fe._backend.library import version_text
from cudnn_fe._graph.attributes import Field, Operation, Option
from cudnn_fe._graph.registry import OPERATIONS, Method

PAGE = Path(__file__).parent.parent / "docs" / "operations.md"
MARK = "<!-- The rest is written by tools/operations.py. -->\n"

_ALONE, _ATTENTION = "alone or fused", "within attention"
_OURS = "in [our kernels](indexing.md) only"
_ONLY_OURS = "in our kernels only, with any cuDNN"
_BLACKWELL = "**not run**: only built, for sm100, with cuDNN 9.29"
# The pattern in which each operation ran on a Hopper GPU. A new operation must say.
RAN = {
    "ADALAYERNORM": "alone",
    "ADALAYERNORM_BACKWARD": "alone",
    "BATCHNORM": "alone or fused, on one GPU",
    "BATCHNORM_BACKWARD": "alone or fused, on one GPU",
    "BATCHNORM_INFERENCE": "before `relu_backward` and `batchnorm_backward`",
    "BLOCK_SCALE_DEQUANTIZE": "before a matmul; MXFP8 and NVFP4 are only built, for sm100",
    "BLOCK_SCALE_QUANTIZE": "**not run**: only built, for sm100, after a matmul or a norm",
    "BN_FINALIZE": "alone",
    "CONCATENATE": "alone, or after a convolution or matmul",
    "CONV_DGRAD": _ALONE,
    "CONV_FPROP": _ALONE,
    "CONV_WGRAD": "alone",
    "DBN_WEIGHT": "after `conv_dgrad` and `relu_backward`",
    "GENSTATS": "after `conv_fprop`",
    "INSTANCENORM": "alone",
    "INSTANCENORM_BACKWARD": "alone",
    "LAYERNORM": "alone",
    "LAYERNORM_BACKWARD": "alone",
    "MATMUL": _ALONE,
    "MATMUL_FP8": "alone",
    "MOE_GROUPED_MATMUL": "alone or after dequantizing; SCATTER has no engine",
    "MOE_GROUPED_MATMUL_BACKWARD": "as masked products; its own engine, which needs cuBLASLt 13.5, was **not run**",
    "PAGED_CACHE_LOAD": _ATTENTION,
    "POINTWISE": _ALONE,
    "REDUCTION": "alone, or last in a fusion",
    "RESAMPLE": "alone",
    "RESHAPE": "on an input, or within attention; LOGICAL in our kernels only",
    "RMSNORM": "alone",
    "RMSNORM_BACKWARD": "alone",
    "RNG": _ATTENTION,
    "SDPA": "alone",
    "SDPA_BACKWARD": "alone",
    "SDPA_FP8_BACKWARD": "alone",
    "SLICE": "on an input; steps in our kernels only",
    "SOFTMAX": _ATTENTION,
    **dict.fromkeys(("ROPE", "ROPE_BACKWARD", "TRANSPOSE"), _ONLY_OURS),
    **dict.fromkeys(("SDPA_MXFP8", "SDPA_MXFP8_BACKWARD"), _BLACKWELL),
    **dict.fromkeys(("ARANGE", "ARGMAX", "CUMSUM", "EMBEDDING", "GATHER", "INDEX_COPY", "PAD", "SCATTER"), _OURS),
}


def methods_of(operation: Operation) -> list[str]:
    members = inspect.getmembers(public.Graph, lambda x: isinstance(x, Method) and x.operation is operation)
    return [name for name, method in sorted(members, key=lambda member: bool(member[1].preset))]


def described(field: Field) -> str:
    """Its keyword, and then what a caller must know."""
    notes = ["list"] * field.many
    if isinstance(field, Option):
        notes = [field.kind.__name__] * isinstance(field.kind, type) + notes + ["required"] * field.required
        if field.default is not None:
            notes.append(f"default {field.default.name if isinstance(field.default, Enum) else field.default}")
    elif not field.required:
        notes.append("optional")
    notes += [f"cuDNN {version_text(field.since)}"] * bool(field.since)
    return f"`{field.keyword}`" + f" ({', '.join(notes)})" * bool(notes)


def section(operation: Operation) -> str:
    first, *others = methods_of(operation)
    options = [field for field in operation.options if field.name not in ("name", "compute_data_type")]
    rows = {
        "Class": [f"`{operation.attributes_type.__name__}`"],
        "Inputs": list(map(described, operation.inputs)),
        "Outputs": list(map(described, operation.outputs)),
        "Options": list(map(described, options)),
        "Other methods": [f"`{name}`" for name in others],
    }
    items = "".join(f"- {label}: {', '.join(parts)}\n" for label, parts in rows.items() if parts)
    return f"\n### {first}\n\n{inspect.getdoc(operation.attributes_type)}\n\n{items}"


def page() -> str:
    exported = [operation for operation in OPERATIONS.values() if hasattr(public, operation.attributes_type.__name__)]
    operations = sorted(exported, key=methods_of)
    text = PAGE.read_text().partition(MARK)[0] + MARK
    text += "\n| Operation | First cuDNN | Ran on Hopper, with cuDNN 9.19 |\n|---|---|---|\n"
    for operation in operations:
        name, since = methods_of(operation)[0], version_text(operation.since) if operation.since else "any 9"
        text += f"| [{name}](#{name}) | {since} | {RAN[operation.tag]} |\n"
    return text + "".join(map(section, operations))


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/operations.md is out of date; run `make generate`")

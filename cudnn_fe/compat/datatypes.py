"""Conversions between PyTorch's types and `data_type`. Clients call these by their private names."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any

from cudnn_fe._api.dialect import ARRAY_NAMES, ArgumentTypeError
from cudnn_fe.compat._enums import data_type, spelled

cudnn_data_type = data_type

_NAMES: dict[data_type, str] = {spelled(kind): name for kind, name in ARRAY_NAMES.items() if name != "bool"}
_NAMES |= {data_type.BYTE_BOOLEAN: "bool", data_type.BOOLEAN: "bool", data_type.FP4_E2M1: "float4_e2m1fn_x2"}
_BY_NAME = {name: kind for kind, name in _NAMES.items()}


def is_torch_available() -> bool:
    return "torch" in sys.modules or find_spec("torch") is not None


def is_cutlass_available() -> bool:
    return "cutlass" in sys.modules or find_spec("cutlass") is not None


def _is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _torch_to_cudnn_data_type(dtype: object) -> data_type | None:
    library, _, name = str(dtype).partition(".")
    return _BY_NAME.get(name) if library == "torch" else None


def _cudnn_to_torch_data_type(kind: data_type) -> Any:
    import torch

    return getattr(torch, _NAMES.get(kind, ""), None)


def _library_type(kind: object) -> data_type:
    if isinstance(kind, data_type):
        return kind
    converted = data_type.NOT_SET if kind is None else _torch_to_cudnn_data_type(kind)
    if converted is None:
        raise ArgumentTypeError(f"{kind!r:.60} is neither a data_type nor a PyTorch type that cuDNN has")
    return converted

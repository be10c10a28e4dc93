"""The public names."""

from cudnn_fe import _ops
from cudnn_fe._api.graph import Graph, Plan, compile_all
from cudnn_fe._api.jit import jit
from cudnn_fe._api.staged import BuildPlanPolicy
from cudnn_fe._backend.enums import (
    BehaviorNote,
    DataType,
    HeurMode,
    KnobType,
    NumericalNote,
    TensorReordering,
)
from cudnn_fe._backend.errors import (
    BackendError,
    BindingError,
    CacheMissError,
    Error,
    FileFormatError,
    InvalidGraphError,
    NotSupportedError,
)
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._compile.cache import cache
from cudnn_fe._cudnn.engines import KernelCache
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe._ops import *  # noqa: F403
from cudnn_fe._ops import attention as _attention
from cudnn_fe._ops.attention import *  # noqa: F403
from cudnn_fe._runtime.launcher import BoundCall

__all__ = [
    "BackendError",
    "BehaviorNote",
    "BindingError",
    "BoundCall",
    "BuildPlanPolicy",
    "CacheMissError",
    "DataType",
    "DeviceProfile",
    "Error",
    "FileFormatError",
    "Graph",
    "HeurMode",
    "InvalidGraphError",
    "KernelCache",
    "KnobType",
    "NotSupportedError",
    "NumericalNote",
    "Plan",
    "TensorReordering",
    "Tensor_attributes",
    "cache",
    "compile_all",
    "jit",
]
__all__ += _ops.__all__
__all__ += _attention.__all__

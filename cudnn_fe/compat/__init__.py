"""The Python graph API of `nvidia-cudnn-frontend`, over our core. `install()` makes `import cudnn` give it."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from cudnn_fe.compat import _errors, datatypes, wrapper
from cudnn_fe.compat._causal import (
    causal_conv1d_backward,
    causal_conv1d_forward,
    causal_conv1d_nwh_backward,
    causal_conv1d_nwh_forward,
)
from cudnn_fe.compat._decorators import graph, graph_cache, jit
from cudnn_fe.compat._enums import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    cuda_graph_retention,
    data_type,
    diagonal_alignment,
    heur_mode,
    knob_type,
    moe_grouped_matmul_mode,
    norm_forward_phase,
    numerical_note,
    reduction_mode,
    reshape_mode,
    scalar_type,
    tensor_reordering,
)
from cudnn_fe.compat._errors import cudnnGraphNotSupportedError
from cudnn_fe.compat._handles import create_handle, destroy_handle, get_stream, set_stream
from cudnn_fe.compat._install import install
from cudnn_fe.compat._introspection import Node, NodeType
from cudnn_fe.compat._newer import custom_reduction_identity
from cudnn_fe.compat._pygraph import pygraph
from cudnn_fe.compat._resources import (
    backend_version,
    backend_version_string,
    create_device_properties,
    create_kernel_cache,
    device_properties,
    get_last_error_string,
    kernel_cache,
    knob,
)
from cudnn_fe.compat._tensor import tensor
from cudnn_fe.compat.wrapper import Graph

__version__ = "1.18.0"  # the release whose whole surface is here; clients choose their paths by it
__all__ = [
    "Graph",
    "Node",
    "NodeType",
    "Tensor",
    "attention_implementation",
    "backend_version",
    "backend_version_string",
    "behavior_note",
    "build_plan_policy",
    "causal_conv1d_backward",
    "causal_conv1d_forward",
    "causal_conv1d_nwh_backward",
    "causal_conv1d_nwh_forward",
    "convolution_mode",
    "create_device_properties",
    "create_handle",
    "create_kernel_cache",
    "cuda_graph_retention",
    "cudnnGraphNotSupportedError",
    "custom_reduction_identity",
    "data_type",
    "datatypes",
    "destroy_handle",
    "device_properties",
    "diagonal_alignment",
    "get_last_error_string",
    "get_stream",
    "graph",
    "graph_cache",
    "heur_mode",
    "install",
    "jit",
    "kernel_cache",
    "knob",
    "knob_type",
    "moe_grouped_matmul_mode",
    "norm_forward_phase",
    "numerical_note",
    "pygraph",
    "reduction_mode",
    "reshape_mode",
    "scalar_type",
    "set_stream",
    "tensor",
    "tensor_reordering",
    "wrapper",
]

Tensor = tensor
_compiled_module = _pybind_module = _sys.modules[__name__]

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _errors.absent("module 'cudnn'", name)

"""PyTorch's layers that cuDNN has no operation for, as methods of graphs."""

from __future__ import annotations

from math import prod

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import InvalidGraphError
from cudnn_fe._graph.eager import graph_method
from cudnn_fe._ops.arrays.arguments import integer, shape_of
from cudnn_fe._ops.arrays.operators import result_types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe._graph.registry import Subgraph
    from cudnn_fe._graph.tensor import Tensor_attributes as Tensor


@graph_method
def linear(self: Subgraph, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for a weight of (outputs, inputs) as PyTorch stores it."""
    depth, dim = shape_of(x)[-1], shape_of(weight, "weight")
    if len(dim) != 2 or dim[1] != depth:
        raise InvalidGraphError(
            f"linear's x has {depth} inputs, so its weight needs dims [n, {depth}], not {list(dim)}"
        )
    return x @ weight.T if bias is None else x @ weight.T + bias


@graph_method
def groupnorm(
    self: Subgraph,
    x: Tensor,
    groups: int,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: Tensor | float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each image of x (N, C, ...). `scale` and `bias` have C values."""
    shape, groups = shape_of(x), integer(groups, "groups")
    if len(shape) < 2 or groups < 1 or shape[1] % groups:
        raise InvalidGraphError(f"x has dims {list(shape)}, so its axis 1 cannot be split into {groups} groups")
    if isinstance(bias, (int, float)):
        raise InvalidGraphError("groupnorm has a number in the place of bias; pass it as epsilon=")
    data_type, compute_type = result_types(self, x, "real")
    wide = DataType.DOUBLE if compute_type is DataType.DOUBLE else DataType.FLOAT  # whatever intermediates are

    def by_channel(values: Tensor, what: str) -> Tensor:
        if prod(shape_of(values, what)) != shape[1]:
            raise InvalidGraphError(f"x has {shape[1]} channels, but {what} has dims {list(values.shape)}")
        return values.reshape(shape[1], *[1] * (len(shape) - 2))

    grouped = x.reshape(shape[0], groups, -1, *shape[2:])
    axes = tuple(range(2, grouped.ndim))
    centred = (grouped - grouped.mean(axes, True).set_data_type(wide)).set_data_type(wide)
    variance = (centred * centred).set_data_type(wide).mean(axes, True).set_data_type(wide)
    factor = self.rsqrt((variance + epsilon).set_data_type(wide), compute_data_type=wide).set_data_type(wide)
    y = (centred * factor).set_data_type(wide).reshape(shape)
    y = y * (1.0 if scale is None else by_channel(scale, "scale"))
    if bias is not None:
        y = y.set_data_type(wide) + by_channel(bias, "bias")
    return y.set_data_type(data_type)


@graph_method
def causal_conv1d(self: Subgraph, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Filters each channel of x (N, C, length) with its row of weight (C, width), whose last tap meets the present.

    There are zeros before the start. `bias` has C values.
    """
    shape, taps = shape_of(x), shape_of(weight, "weight")
    if len(shape) != 3 or len(taps) != 2 or taps[0] != shape[1]:
        raise InvalidGraphError(
            f"causal_conv1d takes x of (N, C, length) and weight of (C, width), not {list(shape)} and {list(taps)}"
        )
    if bias is not None and prod(shape_of(bias, "bias")) != shape[1]:
        raise InvalidGraphError(f"x has {shape[1]} channels, but bias has dims {list(bias.shape)}")
    data_type, compute_type = result_types(self, x, "real")
    wide = DataType.DOUBLE if compute_type is DataType.DOUBLE else DataType.FLOAT  # whatever intermediates are
    total = None if bias is None else bias.reshape(-1, 1)
    for delay in range(min(taps[1], shape[2])):
        past = self.pad(x[..., :-delay], ((0, 0), (0, 0), (delay, 0))) if delay else x
        term = (past * weight[:, -1 - delay, None]).set_data_type(wide)
        total = term if total is None else (total + term).set_data_type(wide)
    assert total is not None
    return total.set_data_type(data_type)

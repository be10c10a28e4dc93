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

_MOST_TAPS_WRITTEN_OUT = 8  # a wider filter is a sum over windows, which stores no terms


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
    data_type, wide = _types_of_a_filter(self, x, weight)
    if bias is not None and prod(shape_of(bias, "bias")) != x.shape[1]:
        raise InvalidGraphError(f"x has {x.shape[1]} channels, but bias has dims {list(bias.shape)}")
    y = _filtered(self, x, weight, wide)
    return (y if bias is None else y + bias.reshape(-1, 1)).set_data_type(data_type)


@graph_method
def causal_conv1d_backward(self: Subgraph, dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the x, weight and bias of `causal_conv1d`. The last two are FLOAT, or DOUBLE as x is."""
    data_type, wide = _types_of_a_filter(self, x, weight)
    if shape_of(dy, "dy") != x.shape:
        raise InvalidGraphError(f"dy has dims {list(dy.shape)}, where those of x, {list(x.shape)}, are needed")
    dx = _filtered(self, dy, weight, wide, looks_ahead=True).set_data_type(data_type)
    terms = (_windows(self, x, weight.shape[1]) * dy[:, :, None], self.identity(dy))
    dweight, dbias = (term.set_data_type(wide).sum((0, -1)).set_data_type(wide) for term in terms)
    return dx, dweight, dbias


def _types_of_a_filter(g: Subgraph, x: Tensor, weight: Tensor) -> tuple[DataType | None, DataType]:
    """That of its result, and that of its sums, whatever the graph's intermediates are."""
    shape, taps = shape_of(x), shape_of(weight, "weight")
    if len(shape) != 3 or len(taps) != 2 or taps[0] != shape[1]:
        raise InvalidGraphError(
            f"causal_conv1d takes x of (N, C, length) and weight of (C, width), not {list(shape)} and {list(taps)}"
        )
    data_type, compute_type = result_types(g, x, "real")
    return data_type, DataType.DOUBLE if compute_type is DataType.DOUBLE else DataType.FLOAT


def _filtered(g: Subgraph, x: Tensor, weight: Tensor, wide: DataType, looks_ahead: bool = False) -> Tensor:
    width = weight.shape[1]
    if width > _MOST_TAPS_WRITTEN_OUT:
        return (_windows(g, x, width, looks_ahead) * weight[..., None]).set_data_type(wide).sum(2).set_data_type(wide)
    total = (x * weight[:, -1, None]).set_data_type(wide)
    for delay in range(1, min(width, x.shape[2])):
        kept, zeros = (x[..., delay:], (0, delay)) if looks_ahead else (x[..., :-delay], (delay, 0))
        term = (g.pad(kept, ((0, 0), (0, 0), zeros)) * weight[:, -1 - delay, None]).set_data_type(wide)
        total = (total + term).set_data_type(wide)
    return total


def _windows(g: Subgraph, x: Tensor, width: int, looks_ahead: bool = False) -> Tensor:
    """(N, C, width, length), with what each tap meets at each position."""
    (batch, channels, length), taps = x.shape, g.arange(width)[:, None]
    places = (width - 1 - taps if looks_ahead else taps) + g.arange(length)
    padded = g.pad(x, ((0, 0), (0, 0), (0, width - 1) if looks_ahead else (width - 1, 0)))[:, :, None]
    return g.gather(padded.expand(batch, channels, width, -1), 3, places.expand(batch, channels, width, length))

"""Matrix products and convolutions, in forms whose rows the tensor cores can read."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch

from cudnn_fe.torch._converters.registry import Context, Tensor, converts, per_axis, require
from cudnn_fe.torch._nodes import example

aten = torch.ops.aten
Sizes = Sequence[int]
_VECTOR = 8  # elements of 16 bits, of which each row must have a multiple
_FEW_ROWS = 16  # whose product takes any width
_LARGE_WEIGHT = 1 << 22  # elements, from which a product takes much longer than a copy of its result


@converts(aten.matmul.default, aten.mm.default, aten.bmm.default)
def matmul(c: Context, a: Tensor, b: Tensor) -> Tensor:
    types = sorted({str(example(x).dtype) for x in c.node.all_input_nodes})  # export lets a mixture pass
    require(len(types) == 1, f"its operands are {' and '.join(types)}, which PyTorch refuses too")
    if min(a.ndim, b.ndim) > 1 and a.shape[-1] == 1:  # such as the angles of rotary embeddings, which TF32 would spoil
        return a * b
    c.note_core("matmul")
    return a @ b


@converts(aten.linear.default)
def linear(c: Context, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_large = weight.ndim == 2 and prod(weight.shape) >= _LARGE_WEIGHT and weight.shape[0] > _VECTOR
    if is_large and c.dtype.itemsize == 2 and (odd := weight.shape[0] % _VECTOR) and prod(x.shape[:-1]) > _FEW_ROWS:
        # Such as a vocabulary of 50,257. Neither product has rows that start off a multiple of 16 bytes.
        most, last = (c.cast(matmul(c, x, rows.T), c.dtype) for rows in (weight[:-odd], weight[-_VECTOR:]))
        product = c.g.concatenate([most, last[..., -odd:]], axis=x.ndim - 1)
    else:
        product = matmul(c, x, weight.T)
    return product if bias is None else product + bias


@converts(aten.addmm.default)
def addmm(c: Context, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    product = matmul(c, a, b) if alpha == 1 else matmul(c, a, b) * alpha
    return product + (bias if beta == 1 else bias * beta) if beta else product


@converts(aten.convolution.default)
def convolution(
    c: Context, x: Tensor, w: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes, dilation: Sizes,
    is_transposed: bool, output_padding: Sizes, groups: int,
) -> Tensor:  # fmt: skip
    require(c.dtype.is_floating_point, "it convolves integers")
    c.note_core("conv")
    shape = c.shape
    stride, padding, dilation = (per_axis(values, x.ndim - 2) for values in (stride, padding, dilation))
    if x.ndim == 3:  # cuDNN has few engines for one spatial axis
        x, w, shape = x.unsqueeze(2), w.unsqueeze(2), (*shape[:2], 1, shape[2])
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    is_dense_half = groups == 1 and c.dtype.itemsize == 2
    has_odd_channels = is_dense_half and x.shape[1] % _VECTOR
    if is_transposed:
        y = c.g.conv_dgrad(x, w, padding=padding, stride=stride, dilation=dilation).set_dim(shape)
    elif is_dense_half and prod(x.shape[2:]) == 1 and not any(padding):
        y = (x.flatten(1) @ w.flatten(1).T).reshape(shape)  # of single pixels, as in squeeze and excitation
    elif has_odd_channels and x.ndim == 4 and (*stride, *padding, *dilation) == (*w.shape[2:], 0, 0, 1, 1):
        y = _product_of_patches(c, x, w)
    else:
        y = c.g.conv_fprop(x, w, padding=padding, stride=stride, dilation=dilation)
    return y if bias is None else y + bias.reshape(1, -1, *[1] * (len(shape) - 2))


def _product_of_patches(c: Context, x: Tensor, w: Tensor) -> Tensor:
    """Where windows tile the image, a whole window is one row, and its channels need no padding."""
    (batch, channels, height, width), (count, _, tall, wide) = x.shape, w.shape
    rows, columns = height // tall, width // wide
    windows = x[:, :, : rows * tall, : columns * wide].reshape(batch, channels, rows, tall, columns, wide)
    patches = windows.permute(0, 2, 4, 3, 5, 1).reshape(batch, rows, columns, -1)
    filters = w.permute(0, 2, 3, 1).reshape(count, -1)
    return (_filled_up(c, patches, 3) @ _filled_up(c, filters, 1).T).permute(0, 3, 1, 2)


def _filled_up(c: Context, x: Tensor, axis: int) -> Tensor:
    missing = -x.shape[axis] % _VECTOR
    return c.g.pad(x, [(0, missing * (other == axis)) for other in range(x.ndim)]) if missing else x

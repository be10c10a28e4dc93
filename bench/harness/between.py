"""The work between convolutions, products and attention, spelled for cudnn_fe and for PyTorch.

Data is HALF and row-major unless a workload says otherwise. Every contender writes the layout that PyTorch does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import cudnn_fe as fe

EPSILON = 1e-5
FLOAT, INT32, INT64, BOOLEAN = fe.DataType.FLOAT, fe.DataType.INT32, fe.DataType.INT64, fe.DataType.BOOLEAN
Mode, Resample = fe.ReductionMode, fe.ResampleMode


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.half
    bounds: tuple[float, float] | None = None  # of uniform values; otherwise they are standard normal
    layout: torch.memory_format = torch.contiguous_format

    def random(self, generator):
        array = torch.empty(self.shape, dtype=self.dtype, device=generator.device, memory_format=self.layout)
        if self.bounds is None:
            return array.normal_(generator=generator)
        fill = array.uniform_ if self.dtype.is_floating_point else array.random_
        return fill(*self.bounds, generator=generator)


@dataclass(frozen=True)
class Work:
    inputs: Sequence[Input]
    ours: Callable  # (graph, *input tensors) -> the output tensor
    pytorch: Callable  # (*input arrays) -> the output, which is never a view

    def arrays(self, device):
        generator = torch.Generator(device).manual_seed(0)
        return [x.random(generator) for x in self.inputs]

    def bytes(self):
        """Of the inputs and the output: the least that a call moves."""
        arrays = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in self.inputs]
        return sum(x.nbytes for x in [*arrays, self.pytorch(*arrays)])

    def expected(self, arrays):
        """PyTorch's result in single precision."""
        return self.pytorch(*(x.float() if x.is_floating_point() else x for x in arrays))

    def graph(self, arrays, result, device):
        """Our graph, with an output that is described as PyTorch's `result` is, and its tensors."""
        g = fe.Graph(io_data_type=fe.DataType.HALF, device=device)
        inputs = [g.tensor_like(x) for x in arrays]
        output = self.ours(g, *inputs).set_dim(list(result.shape)).set_stride(list(result.stride()))
        output.set_data_type(fe.Graph().tensor_like(result).get_data_type())
        return g, inputs, output.set_output(True)


def image(*shape):
    return Input(shape, layout=torch.channels_last)


def per_channel(channels, dtype=torch.float, bounds=None):
    return Input((1, channels, 1, 1), dtype, bounds)


def to_channels_last(*shape):
    return Work([Input(shape)], lambda g, x: g.identity(x), lambda x: x.contiguous(memory_format=torch.channels_last))


def transpose(shape, first, second):
    def ours(g, x):
        dim, stride = x.get_dim(), x.get_stride()
        for sizes in (dim, stride):
            sizes[first], sizes[second] = sizes[second], sizes[first]
        return g.identity(g.reshape(x, dim=dim, stride=stride))

    return Work([Input(shape)], ours, lambda x: x.transpose(first, second).contiguous())


def concatenation(axis, *shapes):
    return Work(
        [Input(x) for x in shapes], lambda g, *xs: g.concatenate(xs, axis=axis), lambda *xs: torch.cat(xs, axis)
    )


def gelu(*shape):
    return Work([Input(shape)], lambda g, x: g.gelu(x), lambda x: F.gelu(x))


def swiglu(*shape):
    return Work([Input(shape)] * 2, lambda g, x, up: g.mul(g.swish(x), up), lambda x, up: F.silu(x) * up)


def bias(*shape):
    return Work([Input(shape), per_channel(shape[1], torch.half)], lambda g, x, b: g.add(x, b), lambda x, b: x + b)


def scaling(shape, scale):
    return Work([Input(shape), Input(scale)], lambda g, x, s: g.mul(x, s), lambda x, s: x * s)


def reduction(shape, mode, function, axes):
    return Work([Input(shape)], lambda g, x: g.reduction(x, mode=mode), lambda x: function(x, axes, keepdim=True))


def softmax(*shape):
    return Work([Input(shape)], lambda g, x: g.softmax(x), lambda x: x.softmax(-1))


def masked_softmax(batch, heads, length):
    """Keys beyond each sequence's length are masked."""

    def ours(g, x, lengths):
        position = g.gen_index(x, axis=3, compute_data_type=INT32).set_data_type(INT32)
        is_kept = g.cmp_lt(position, lengths, compute_data_type=INT32).set_data_type(BOOLEAN)
        return g.softmax(g.binary_select(x, -1e4, is_kept))

    def pytorch(x, lengths):
        return torch.where(torch.arange(length, device=x.device) < lengths, x, -1e4).softmax(-1)

    lengths = Input((batch, 1, 1, 1), torch.int32, (1, length))
    return Work([Input((batch, heads, length, length)), lengths], ours, pytorch)


def masked_fill(shape, mask):
    return Work(
        [Input(shape), Input(mask, torch.int8, (0, 2))],
        lambda g, x, keep: g.binary_select(x, 0.0, g.cmp_neq(keep, 0).set_data_type(BOOLEAN)),
        lambda x, keep: torch.where(keep != 0, x, 0.0),
    )


def flat_indices(*shape):
    """row * width + column, in INT64 and beyond what a FLOAT holds exactly."""

    def ours(g, row, width, column):
        start = g.mul(row, width, compute_data_type=INT64).set_data_type(INT64)
        return g.add(start, column, compute_data_type=INT64)

    index, width = (Input(x, torch.int64, (1, 1 << 24)) for x in (shape, (shape[0], 1)))
    return Work([index, width, index], ours, lambda row, width, column: row * width + column)


def residual_layer_norm(rows, width):
    return Work(
        [Input((rows, width))] * 2 + [Input((1, width))] * 2,
        lambda g, x, skip, scale, bias: g.layernorm(g.add(x, skip), scale, bias, EPSILON)[0],
        lambda x, skip, scale, bias: F.layer_norm(x + skip, (width,), scale[0], bias[0], EPSILON),
    )


def rms_norm(rows, width):
    return Work(
        [Input((rows, width)), Input((1, width))],
        lambda g, x, scale: g.rmsnorm(x, scale, epsilon=EPSILON)[0],
        lambda x, scale: F.rms_norm(x, (width,), scale[0], EPSILON),
    )


def group_norm_silu(shape, groups):
    batch, channels, height, width = shape

    def ours(g, x, scale, bias):
        grouped = g.reshape(x, dim=[batch, groups, channels // groups * height * width])
        normalised = g.reshape(g.layernorm(grouped, epsilon=EPSILON)[0], dim=list(shape))
        return g.swish(g.add(g.mul(normalised, scale), bias))

    def pytorch(x, scale, bias):
        return F.silu(F.group_norm(x, groups, scale.view(-1), bias.view(-1), EPSILON))

    return Work([Input(shape), *[per_channel(channels, torch.half)] * 2], ours, pytorch)


def inference_batch_norm(*shape):
    def ours(g, x, mean, variance, scale, bias):
        return g.batchnorm_inference(x, mean, g.rsqrt(g.add(variance, EPSILON)), scale, bias)

    def pytorch(x, *parameters):
        return F.batch_norm(x, *(p.view(-1) for p in parameters), eps=EPSILON)

    free, positive = per_channel(shape[1]), per_channel(shape[1], bounds=(0.5, 2))
    return Work([Input(shape), free, positive, free, free], ours, pytorch)


def training_batch_norm(*shape):
    return Work(
        [Input(shape), *[per_channel(shape[1])] * 2],
        lambda g, x, scale, bias: g.batchnorm(x, scale, bias, EPSILON)[0],
        lambda x, scale, bias: F.batch_norm(x, None, None, scale.view(-1), bias.view(-1), True, eps=EPSILON),
    )


def pooling(source, mode, function, window, stride, padding):
    geometry = {"window": [window] * 2, "stride": [stride] * 2, "padding": [padding] * 2}
    return Work(
        [source],
        lambda g, x: g.resample(x, resampling_mode=mode, **geometry)[0],
        lambda x: function(x, window, stride, padding),
    )


def doubling(source, mode):
    """The windows are centred on the output's cells, as PyTorch has them."""
    geometry = {"window": [2, 2], "stride": [(1, 2)] * 2, "padding": [(3, 4)] * 2}
    name = mode.name.lower()
    return Work(
        [source],
        lambda g, x: g.resample(x, resampling_mode=mode, **geometry)[0],
        lambda x: F.interpolate(x, scale_factor=2, mode=name),
    )


IMAGES = (32, 64, 56, 56)
WORK = {
    "to channels-last": to_channels_last(*IMAGES),
    "mean of each channel": reduction(IMAGES, Mode.AVG, torch.mean, (2, 3)),
    "GELU": gelu(8, 12, 197, 197),
    "bias": bias(*IMAGES),
    "inference batch norm": inference_batch_norm(*IMAGES),
    "scaling by position": scaling((16, 512, 32, 128), (1, 512, 1, 128)),
    "GroupNorm and SiLU": group_norm_silu((2, 320, 64, 64), groups=32),
    "SwiGLU, small": swiglu(16, 8192),
    "SwiGLU, large": swiglu(2048, 8192),
    "softmax, small": softmax(1, 12, 128, 128),
    "softmax, large": softmax(8, 16, 512, 512),
    "softmax of long rows": softmax(8, 1, 1, 50257),
    "masked softmax": masked_softmax(8, 12, 128),
    "residual and layer norm, small": residual_layer_norm(128, 768),
    "residual and layer norm, large": residual_layer_norm(16384, 1024),
    "RMS norm, small": rms_norm(1, 2048),
    "RMS norm, large": rms_norm(8192, 4096),
    "training batch norm": training_batch_norm(32, 35, 56, 56),
    "max pooling, channels-last": pooling(image(32, 64, 112, 112), Resample.MAXPOOL, F.max_pool2d, 3, 2, 1),
    "average pooling": pooling(Input((1, 128, 56, 56)), Resample.AVGPOOL_INCLUDE_PADDING, F.avg_pool2d, 2, 2, 0),
    "nearest doubling": doubling(Input((8, 256, 64, 64)), Resample.NEAREST),
    "bilinear doubling, channels-last": doubling(image(1, 128, 40, 40), Resample.BILINEAR),
    "concatenation, small": concatenation(1, (1, 1, 768), (1, 196, 768)),
    "concatenation, large": concatenation(1, (8, 320, 64, 64), (8, 640, 64, 64)),
    "transpose of heads": transpose((1, 128, 12, 64), 1, 2),
    "transpose of a matrix": transpose((4096, 8192), 0, 1),
    "sum of each row": reduction((8192, 4096), Mode.ADD, torch.sum, (1,)),
    "sum of each column": reduction((8192, 4096), Mode.ADD, torch.sum, (0,)),
    "maximum of all": reduction((8192, 4096), Mode.MAX, torch.amax, (0, 1)),
    "masked fill": masked_fill((32, 512, 1024), (32, 512, 1)),
    "INT64 indices": flat_indices(32, 512),
}

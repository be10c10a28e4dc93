"""The methods of `pygraph` for convolutions, products, shapes and norms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import channels_last, packed, row_major
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._declaring import NOT_SET, Declaring, renamed, viewing, with_out_dims
from cudnn_fe.compat._enums import data_type
from cudnn_fe.compat._errors import expect
from cudnn_fe.compat._tensor import state_of

if TYPE_CHECKING:
    import builtins
    from collections.abc import Callable, Sequence

    from cudnn_fe.compat._tensor import Shape
    from cudnn_fe.compat._tensor import tensor as Tensor

    Phase = enums.norm_forward_phase

_NORMALISED, _GRADIENTS = ("Y", "mean", "inv_var"), ("DX", "DScale", "DBias")


def _convolution(method: str, first: str, second: str, result: str) -> Callable[..., Any]:
    """The peer has a second form, with pre_padding and post_padding in place of padding."""

    def add(
        self: Declaring,
        a: Tensor,
        b: Tensor,
        padding: Any = (),
        stride: Any = (),
        dilation: Any = (),
        convolution_mode: Any = enums.convolution_mode.CROSS_CORRELATION,
        compute_data_type: Any = NOT_SET,
        name: Any = "",
        *last: str,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Any:
        if not isinstance(convolution_mode, enums.convolution_mode):  # the second form, by position
            pre_padding, post_padding, stride, dilation = padding, stride, dilation, convolution_mode
            later = [x for x in (compute_data_type, name, *last) if x not in (NOT_SET, "")]
            given = {type(x): x for x in later}
            convolution_mode = given.get(enums.convolution_mode, enums.convolution_mode.CROSS_CORRELATION)
            compute_data_type, name = given.get(data_type, NOT_SET), given.get(str, "")
        elif len(padding):
            pre_padding = post_padding = padding
        geometry = {"pre_padding": pre_padding, "post_padding": post_padding, "stride": stride, "dilation": dilation}
        for option, values in geometry.items():
            if not len(values):
                raise fe.InvalidGraphError(
                    f"{method} needs {option.removeprefix('pre_')}, with a value for each spatial axis"
                )
        operands = (b, a) if method == "conv_wgrad" else (a, b)
        options = {option: list(values) for option, values in geometry.items()}
        return self._add(method, compute_data_type, name, *operands, convolution_mode=convolution_mode, **options)

    return with_out_dims(result)(renamed(add, method, first, second))


def _laid_out(results: list[Any], layout: Callable[[Shape], Shape]) -> list[Any]:
    """Give a norm's statistics, or the gradients of its parameters, the peer's default strides."""
    for result in filter(None, results[1:]):
        state_of(result).layout = layout
    return results


def _ordered_as(model: fe.Tensor_attributes) -> Callable[[Shape], Shape]:
    return lambda dim: packed(dim, sorted(range(len(dim)), key=model.stride.__getitem__))


def _strided_as(model: fe.Tensor_attributes) -> Callable[[Shape], Shape]:
    return lambda dim: model.stride if model.dim == dim else row_major(dim)


def _stepping(model: fe.Tensor_attributes, steps: Sequence[int]) -> Callable[[Shape], Shape]:
    """Even an output has the gaps of what it is a slice of."""
    return lambda dim: tuple(
        x * step if size > 1 else x for x, step, size in zip(model.stride, steps, dim, strict=True)
    )


class Operations(Declaring):
    conv_fprop = _convolution("conv_fprop", "image", "weight", "Y")
    conv_dgrad = _convolution("conv_dgrad", "loss", "filter", "DX")
    conv_wgrad = _convolution("conv_wgrad", "image", "loss", "DW")

    def matmul(
        self,
        A: Tensor,
        B: Tensor,
        compute_data_type: data_type = NOT_SET,
        padding: float = 0.0,
        name: str = "",
        enable_pdl: bool = False,
    ) -> Any:
        """`enable_pdl` is a hint to the peer's own kernels, and changes nothing."""
        return self._add("matmul", compute_data_type, name, A, B, padding=padding)

    @with_out_dims("OUT_0", refused=["top_k_scores"])
    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        mode: enums.moe_grouped_matmul_mode = enums.moe_grouped_matmul_mode.NONE,
        compute_data_type: data_type = data_type.FLOAT,
        top_k: int = 0,
        name: str = "",
    ) -> Any:
        if mode is not enums.moe_grouped_matmul_mode.SCATTER:  # the peer ignores what a mode does not use
            token_ks, token_index = None, None if mode is enums.moe_grouped_matmul_mode.NONE else token_index
        inputs = (token, weight, first_token_offset, token_index, token_ks)
        return self._add("moe_grouped_matmul", compute_data_type, name, *inputs, mode=mode, top_k=top_k)

    @with_out_dims("dweight")
    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        compute_data_type: data_type = data_type.FLOAT,
        name: str = "",
    ) -> Any:
        return self._add("moe_grouped_matmul_backward", compute_data_type, name, doutput, token, first_token_offset)

    @with_out_dims("OUT_0")
    def reduction(
        self,
        input: Tensor,
        mode: enums.reduction_mode,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
        group_offset: Tensor | None = None,
    ) -> Any:
        return self._add("reduction", compute_data_type, name, input, mode=mode, group_offset=group_offset)

    @with_out_dims("OUT_0")
    def reshape(
        self,
        input: Tensor,
        name: str = "",
        reshape_mode: enums.reshape_mode = enums.reshape_mode.VIEW_ONLY,
        *,
        compute_data_type: data_type = NOT_SET,
    ) -> Any:
        result = viewing(self._add("reshape", compute_data_type, name, input, reshape_mode=reshape_mode))
        state_of(result).layout = channels_last
        return result

    @with_out_dims("OUT_0")
    def slice(
        self,
        input: Tensor,
        slices: Sequence[builtins.slice] = (),
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        core = expect(self._native(input), fe.Tensor_attributes, "input")
        if len(dim := core.dim) == len(slices):  # as in Python, bounds beyond an axis are clipped
            slices = [
                slice(*expect(x, slice, "each of slices").indices(size)) for x, size in zip(slices, dim, strict=True)
            ]
        result = viewing(self._add("slice", compute_data_type, name, input, slices=slices))
        if max(steps := [getattr(x, "step", None) or 1 for x in slices], default=1) > 1:
            state_of(result).layout = _stepping(core, steps)
        return result

    @with_out_dims("OUT_0")
    def concatenate(
        self,
        inputs: Sequence[Tensor],
        axis: int,
        in_place_index: int | None = None,
        name: str = "",
        *,
        compute_data_type: data_type = NOT_SET,
    ) -> Any:
        return self._add("concatenate", compute_data_type, name, inputs, axis=axis, in_place_index=in_place_index)

    @with_out_dims("Y", "scale", refused=["global_scale", "group_offset"])
    def block_scale_quantize(
        self,
        input: Tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        options = {"block_size": block_size, "axis": axis, "transpose": transpose}
        return self._add("block_scale_quantize", compute_data_type, name, input, **options)

    @with_out_dims("OUT_0")
    def block_scale_dequantize(
        self,
        input: Tensor,
        descale: Tensor,
        block_size: Sequence[int],
        is_negative_scale: bool = False,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        options = {"block_size": block_size, "is_negative_scale": is_negative_scale}
        return self._add("block_scale_dequantize", compute_data_type, name, input, descale, **options)

    @with_out_dims("SUM", "SQ_SUM")
    def genstats(self, input: Tensor, compute_data_type: data_type = NOT_SET, name: str = "") -> Any:
        total, squares = self._add("genstats", compute_data_type, name, input)
        return [total.set_name(f"{name}_sum_output"), squares.set_name(f"{name}_sq_sum_output")]

    @with_out_dims(*_NORMALISED, "next_running_mean", "next_running_var")
    def batchnorm(
        self,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        in_running_mean: Tensor,
        in_running_var: Tensor,
        epsilon: Tensor,
        momentum: Tensor,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        inputs = (input, scale, bias, epsilon, in_running_mean, in_running_var, momentum, peer_stats)
        return self._add("batchnorm", compute_data_type, name, *inputs)

    @with_out_dims("Y")
    def batchnorm_inference(
        self,
        input: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add("batchnorm_inference", compute_data_type, name, input, mean, inv_variance, scale, bias)

    @with_out_dims(*_GRADIENTS)
    def batchnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add(
            "batchnorm_backward", compute_data_type, name, grad, input, scale, mean, inv_variance, peer_stats
        )

    @with_out_dims(*_NORMALISED)
    def layernorm(
        self,
        norm_forward_phase: Phase,
        input: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add(
            "layernorm", compute_data_type, name, input, scale, bias, epsilon, forward_phase=norm_forward_phase
        )
        return _laid_out(results, _ordered_as(self._native(input)))

    @with_out_dims(*_NORMALISED, refused=["adaptive"])
    def instancenorm(
        self,
        norm_forward_phase: Phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        epsilon: Tensor,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add(
            "instancenorm", compute_data_type, name, input, scale, bias, epsilon, forward_phase=norm_forward_phase
        )

    @with_out_dims(*_NORMALISED)
    def adalayernorm(
        self,
        norm_forward_phase: Phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add(
            "adalayernorm", compute_data_type, name, input, scale, bias, epsilon, forward_phase=norm_forward_phase
        )
        return _laid_out(results, _ordered_as(self._native(input)))

    @with_out_dims("Y", "inv_var", refused=["adaptive"])
    def rmsnorm(
        self,
        norm_forward_phase: Phase,
        input: Tensor,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add(
            "rmsnorm", compute_data_type, name, input, scale, bias, epsilon, forward_phase=norm_forward_phase
        )
        return _laid_out(results, _ordered_as(self._native(input)))

    @with_out_dims(*_GRADIENTS)
    def layernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add("layernorm_backward", compute_data_type, name, grad, input, scale, mean, inv_variance)
        return _laid_out(results, _strided_as(self._native(scale)))

    @with_out_dims(*_GRADIENTS)
    def adalayernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add("adalayernorm_backward", compute_data_type, name, grad, input, scale, mean, inv_variance)
        return _laid_out(results, row_major)

    @with_out_dims(*_GRADIENTS)
    def instancenorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None = None,
        inv_variance: Tensor | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add("instancenorm_backward", compute_data_type, name, grad, input, scale, mean, inv_variance)

    @with_out_dims(*_GRADIENTS)
    def rmsnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        inv_variance: Tensor,
        has_dbias: bool,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        results = self._add(
            "rmsnorm_backward", compute_data_type, name, grad, input, scale, inv_variance, has_dbias=has_dbias
        )
        for result, port in zip(results[1:], ("Dscale", "Dbias"), strict=True):
            if result is not None:
                result.set_name(result.name.removesuffix(port.upper()) + port)
        return _laid_out(results, _strided_as(self._native(scale)))

"""The pointwise methods of `pygraph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cudnn_fe.compat._declaring import NOT_SET, Declaring, renamed

if TYPE_CHECKING:
    from collections.abc import Callable

    from cudnn_fe.compat._enums import data_type
    from cudnn_fe.compat._tensor import tensor as Tensor

    Method = Callable[..., Tensor]


def _unary(method: str) -> Method:
    def add(self: Declaring, input: Tensor, compute_data_type: data_type = NOT_SET, name: str = "") -> Any:
        return self._add(method, compute_data_type, name, input)

    return renamed(add, method)


def _binary(method: str, first: str = "a", second: str = "b", native: str | None = None) -> Method:
    def add(self: Declaring, a: Tensor, b: Tensor, compute_data_type: data_type = NOT_SET, name: str = "") -> Any:
        return self._add(native or method, compute_data_type, name, a, b)

    return renamed(add, method, first, second)


def _clips(slope: float | None, lower: float | None, upper: float | None) -> dict[str, float | None]:
    return {"relu_lower_clip_slope": slope, "relu_lower_clip": lower, "relu_upper_clip": upper}


class Pointwise(Declaring):
    abs = _unary("abs")
    ceil = _unary("ceil")
    cos = _unary("cos")
    elu = _unary("elu")
    erf = _unary("erf")
    exp = _unary("exp")
    floor = _unary("floor")
    gelu = _unary("gelu")
    gelu_approx_tanh = _unary("gelu_approx_tanh")
    identity = _unary("identity")
    log = _unary("log")
    logical_not = _unary("logical_not")
    neg = _unary("neg")
    reciprocal = _unary("reciprocal")
    rsqrt = _unary("rsqrt")
    sigmoid = _unary("sigmoid")
    sin = _unary("sin")
    softplus = _unary("softplus")
    sqrt = _unary("sqrt")
    tan = _unary("tan")
    tanh = _unary("tanh")
    add = _binary("add")
    add_square = _binary("add_square")
    div = _binary("div")
    mul = _binary("mul")
    sub = _binary("sub")
    logical_and = _binary("logical_and")
    logical_or = _binary("logical_or")
    max = _binary("max", "input0", "input1")
    min = _binary("min", "input0", "input1")
    mod = _binary("mod", "input0", "input1")
    pow = _binary("pow", "input0", "input1")
    cmp_eq = _binary("cmp_eq", "input", "comparison")
    cmp_neq = _binary("cmp_neq", "input", "comparison")
    cmp_gt = _binary("cmp_gt", "input", "comparison")
    cmp_ge = _binary("cmp_ge", "input", "comparison")
    cmp_lt = _binary("cmp_lt", "input", "comparison")
    cmp_le = _binary("cmp_le", "input", "comparison")
    elu_backward = _binary("elu_backward", "loss", "input")
    gelu_backward = _binary("gelu_backward", "loss", "input")
    gelu_approx_tanh_backward = _binary("gelu_approx_tanh_backward", "loss", "input")
    sigmoid_backward = _binary("sigmoid_backward", "loss", "input")
    softplus_backward = _binary("softplus_backward", "loss", "input")
    tanh_backward = _binary("tanh_backward", "loss", "input")
    bias = _binary("bias", "input", "bias", "add")
    scale = _binary("scale", "input", "scale", "mul")

    def binary_select(
        self, input0: Tensor, input1: Tensor, mask: Tensor, compute_data_type: data_type = NOT_SET, name: str = ""
    ) -> Any:
        return self._add("binary_select", compute_data_type, name, input0, input1, mask)

    def gen_index(self, input: Tensor, axis: int, compute_data_type: data_type = NOT_SET, name: str = "") -> Any:
        return self._add("gen_index", compute_data_type, name, input, axis=axis)

    def relu(
        self,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        return self._add("relu", compute_data_type, name, input, **_clips(negative_slope, lower_clip, upper_clip))

    def relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: data_type = NOT_SET,
        name: str = "",
    ) -> Any:
        clips = _clips(negative_slope, lower_clip, upper_clip)
        return self._add("relu_backward", compute_data_type, name, loss, input, **clips)

    def leaky_relu(
        self, input: Tensor, negative_slope: float, compute_data_type: data_type = NOT_SET, name: str = ""
    ) -> Any:
        return self.relu(input, negative_slope, None, None, compute_data_type, name)

    def leaky_relu_backward(
        self, loss: Tensor, input: Tensor, negative_slope: float, compute_data_type: data_type = NOT_SET, name: str = ""
    ) -> Any:
        return self.relu_backward(loss, input, negative_slope, None, None, compute_data_type, name)

    def swish(
        self, input: Tensor, swish_beta: float | None = None, compute_data_type: data_type = NOT_SET, name: str = ""
    ) -> Any:
        return self._add("swish", compute_data_type, name, input, swish_beta=swish_beta)

    def swish_backward(
        self,
        loss: Tensor,
        input: Tensor,
        compute_data_type: data_type = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> Any:
        return self._add("swish_backward", compute_data_type, name, loss, input, swish_beta=swish_beta)

"""Random graphs in the peer's spelling. A seed gives the same graph on any library."""

import random

from support import channels_last, column_major, row_major

SIXTEEN = ["HALF", "BFLOAT16"]


class Sketch:
    """A graph in the making, which remembers its tensors and the values that its inputs may take."""

    def __init__(self, cudnn, g, rng):
        self.cudnn, self.g, self.rng, self.pick = cudnn, g, rng, rng.choice
        self.inputs, self.results, self.outputs = {}, [], []

    def kind(self, name):
        return getattr(self.cudnn.data_type, name or "NOT_SET")

    def input(self, dim, layout=row_major, kind=None, values=(None, None), **options):
        tensor = self.g.tensor(dim=list(dim), stride=list(layout(tuple(dim))), data_type=self.kind(kind), **options)
        self.inputs[tensor] = values
        return tensor

    def number(self, rank, value):
        return self.input([1] * rank, kind="FLOAT", values=value, is_pass_by_value=True)

    def step(self, result):
        self.results.append(result)
        return result

    def output(self, result, kind=None):
        if result is not None:
            self.outputs.append(
                result.set_output(True).set_data_type(self.kind(kind)) if kind else result.set_output(True)
            )

    def epilogue(self, x, side_dim, layout):
        for _ in range(self.pick([0, 0, 1, 2, 3])):
            self.step(x)
            method = self.pick("bias scale add sub max relu leaky gelu gelu_approx_tanh sigmoid tanh swish abs".split())
            if method in ("bias", "scale", "add", "sub", "max"):
                x = getattr(self.g, method)(x, self.input(side_dim, layout, self.pick([None, "FLOAT"])))
            else:
                x = self.g.leaky_relu(x, 0.25) if method == "leaky" else getattr(self.g, method)(x)
        return x


def convolution(s):
    rank, groups = s.pick([2, 2, 2, 3]), s.pick([1, 1, 1, 2])
    layout = s.pick([channels_last] * 3 + [row_major])
    n, c, k, size = s.pick([1, 3]), s.pick([3, 16, 32]) * groups, s.pick([8, 32]) * groups, s.pick([7, 12])
    window, padding, stride, dilation = s.pick([1, 3]), s.pick([0, 1]), s.pick([1, 1, 2]), s.pick([1, 1, 2])
    x, w = [n, c] + [size] * rank, [k, c // groups] + [window] * rank
    y = [n, k] + [1 + (size + 2 * padding - dilation * (window - 1) - 1) // stride] * rank
    geometry = {"stride": [stride] * rank, "dilation": [dilation] * rank}
    geometry |= dict.fromkeys(s.pick([["padding"], ["pre_padding", "post_padding"]]), [padding] * rank)
    form = s.pick(["fprop"] * 3 + ["dgrad", "wgrad"])
    if form == "fprop":
        result = s.g.conv_fprop(image=s.input(x, layout), weight=s.input(w, layout), **geometry)
        s.output(s.epilogue(result, [1, k] + [1] * rank, layout))
    elif form == "dgrad":
        s.output(s.g.conv_dgrad(loss=s.input(y, layout), filter=s.input(w, layout), **geometry).set_dim(x))
    else:
        s.output(s.g.conv_wgrad(image=s.input(x, layout), loss=s.input(y, layout), **geometry).set_dim(w))


def matmul(s):
    batch, m, n, k = s.pick([1, 3]), s.pick([1, 16, 33, 128]), s.pick([8, 64, 50]), s.pick([32, 64, 27])
    kind = s.pick([None] * 5 + ["FP8_E4M3"])
    a = s.input([batch, m, k], s.pick([row_major, row_major, column_major]), kind)
    b = s.input([s.pick([1, batch]), k, n], s.pick([row_major, column_major]), kind)
    if s.pick([0, 0, 0, 1]) and not kind:
        a = s.step(s.g.relu(a).set_data_type(s.kind(s.io)))
    result = s.epilogue(s.g.matmul(a, b), s.pick([[1, 1, n], [batch, m, 1], [batch, m, n]]), row_major)
    if s.pick([0] * 5 + [1]):
        mode = getattr(s.cudnn.reduction_mode, s.pick(["ADD", "AMAX", "AVG"]))
        s.output(s.g.reduction(s.step(result), mode=mode).set_dim([batch, m, 1]).set_stride([m, 1, 1]), "FLOAT")
    else:
        s.output(result, s.pick([None, "FLOAT"]))


def norm(s):
    method = s.pick(["layernorm", "rmsnorm", "instancenorm", "batchnorm"])
    by_row, c = method in ("layernorm", "rmsnorm"), s.pick([16, 64, 200])
    dim = [s.pick([4, 33]), c, 1, 1] if by_row else [s.pick([2, 4]), c, 5, 6]
    layout, parameter = s.pick([channels_last, channels_last, row_major]), [1, c, 1, 1]
    kind = s.pick([None, "FLOAT"]) if by_row else "FLOAT"
    x, scale = s.input(dim, layout), s.input(parameter, layout, kind)
    statistics = [dim[0], 1, 1, 1] if by_row else [dim[0] if method == "instancenorm" else 1, c, 1, 1]
    if s.pick([0, 0, 1]) and method != "instancenorm":  # whose backward faults on the peer's engine with cuDNN 9.19
        saved = {"inv_variance": s.input(statistics, layout, "FLOAT", (0.5, 2))}
        saved |= (
            {"has_dbias": s.pick([True, False])}
            if method == "rmsnorm"
            else {"mean": s.input(statistics, layout, "FLOAT")}
        )
        results = getattr(s.g, f"{method}_backward")(grad=s.input(dim, layout), input=x, scale=scale, **saved)
        if not by_row:  # the peer's default fits only a channels-last X
            results[0].set_stride(list(layout(tuple(dim))))
    else:
        options = {"bias": s.input(parameter, layout, kind), "epsilon": s.number(4, 1e-3)}
        if method == "batchnorm":
            running = {
                name: s.input(parameter, layout, "FLOAT", (0.5, 2)) for name in ("in_running_mean", "in_running_var")
            }
            options |= running | {"momentum": s.number(4, 0.25)}
        else:
            options["norm_forward_phase"] = getattr(s.cudnn.norm_forward_phase, s.pick(["TRAINING", "INFERENCE"]))
        results, kind = getattr(s.g, method)(input=x, scale=scale, **options), s.pick(["FLOAT"] * 4 + [None])
    s.output(results[0])
    for result in results[1:]:
        s.output(result, kind)


def token_major(dim):
    return (dim[1] * dim[2] * dim[3], dim[3], dim[1] * dim[3], 1)


def attention(s):
    b, h, h_kv, d = s.pick([1, 2]), 4, s.pick([4, 4, 2, 1, 3]), s.pick([32, 64, 128, 128, 20])
    s_q, s_kv, layout = s.pick([1, 24, 64, 64]), s.pick([64, 100]), s.pick([row_major, token_major])
    dims = [[b, h, s_q, d], [b, h_kv, s_kv, d], [b, h_kv, s_kv, d]]
    operands = [s.input(dim, layout) for dim in dims]
    options = {"attn_scale": s.pick([0.125, 0.25]) if s.pick([0, 1, 1]) else s.number(4, 0.125)}
    options |= s.pick(
        [{}, {}, {"use_causal_mask": True}, {"use_causal_mask_bottom_right": True}, {"diagonal_band_right_bound": 5}]
        + [
            {"use_causal_mask": True, extra: value}
            for extra, value in (("sliding_window_length", 9), ("use_alibi_mask", True))
        ]
    )
    if s.pick([0, 0, 0, 1]):
        options["bias"] = s.input([1, s.pick([1, h]), s_q, s_kv])
    if s.pick([0, 0, 1]):
        options |= {"use_padding_mask": True, "seq_len_q": s.input([b, 1, 1, 1], kind="INT32", values=(s_q, s_q))}
        options["seq_len_kv"] = s.input([b, 1, 1, 1], kind="INT32", values=(64, s_kv))
    if s.pick([0, 0, 1]):
        saved = [
            s.input(dims[0], layout),
            s.input(dims[0], layout),
            s.input([b, h, s_q, 1], kind="FLOAT", values=(4, 5)),
        ]
        results = s.g.sdpa_backward(*operands, *saved, **options)
    else:
        *results, stats = s.g.sdpa(*operands, generate_stats=s.pick([True, False]), **options)
        s.output(stats, "FLOAT")
    for result, dim in zip(results, dims, strict=False):
        s.output(result.set_dim(dim).set_stride(list(layout(tuple(dim)))))


FAMILIES = {family.__name__: family for family in (convolution, matmul, norm, attention)}


def sketch(cudnn, make_graph, family, seed):
    rng = random.Random(f"{family} {seed}")
    io = rng.choice(SIXTEEN if family == "attention" else [*SIXTEEN, *SIXTEEN, "FLOAT"])
    s = Sketch(cudnn, make_graph(io), rng)
    s.io = io
    FAMILIES[family](s)
    return s

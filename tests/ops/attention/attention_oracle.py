"""Random data for a case, and what PyTorch makes of it in float32, with gradients by autograd."""

import math

import torch
from attention_cases import DROP, FACTOR_AXES, ONE, specs

from cudnn_fe._backend.data_types import ARRAY_NAMES

TYPES = {kind.name: getattr(torch, name, None) for kind, name in ARRAY_NAMES.items()}
TOLERANCES = {
    "FLOAT": 4e-3,
    "HALF": 4e-3,
    "BFLOAT16": 2.5e-2,
    "FP8_E4M3": 0.13,
    "FP8_E5M2": 0.26,
}  # of the largest value
# In FP8 every tensor has a different scale, so that no two can be confused.
SCALES = {"q": 8, "k": 4, "v": 16, "s": 64, "o": 12, "do": 2, "dp": 32, "dq": 3, "dk": 1.5, "dv": 0.75}


def rounded(values, data_type):
    return values.to(TYPES[data_type]).float()


def random_data(c, seed=0):
    """Each input but O and Stats, with its declared dims. Floating values are float32, and exact in their own type."""
    generator = torch.Generator().manual_seed(2 * c.seed + seed)
    constants = {
        "attn_scale": c.scale_value * (1 - seed / 4),
        "dropout_scale": 1 / (1 - DROP),
        "dropout_scale_inv": 1 - DROP,
        "seed": 1234 + seed,
        "offset": 64,
    }
    constants |= {"soft cap": {"captured": 3.0 + seed}, "causal": {"captured": -math.inf}}.get(c.modifier, {})
    constants |= {f"scale_{x}": y for x, y in SCALES.items()} | {f"descale_{x}": 1 / y for x, y in SCALES.items()}
    lengths, data = dict(zip(("seq_len_q", "seq_len_kv"), c.lengths(), strict=True)), {}
    for name, spec in specs(c)[0].items():
        if name in ("o", "stats") or name.endswith("_offsets"):
            continue
        if name in constants:
            values = torch.full(ONE, constants[name])
        elif name in lengths:
            values = torch.tensor(lengths[name])
        elif name.endswith("_table"):
            values = torch.randperm(math.prod(spec.dim) + 2, generator=generator)[2:]
        elif name == "block_mask":
            values = torch.randint(256, spec.dim, generator=generator)
        elif name == "dropout_mask":
            values = (torch.rand(spec.dim, generator=generator) > DROP).float()
        elif name == "captured":
            values = torch.rand(spec.dim, generator=generator) + 0.25
        else:
            values = torch.randn(spec.dim, generator=generator) * (SCALES.get(name, 1) if c.is_fp8 else 1)
            values *= c.scale_value if name == "q" and c.scale is None else 1
        data[name] = (rounded(values, spec.data_type) if values.is_floating_point() else values).reshape(spec.dim)
    return data


def within(lengths, most):
    """(batch, 1, most, 1): whether each position is within its sequence."""
    return (torch.arange(most) < torch.tensor(lengths)[:, None])[:, None, :, None]


def visible(c, data):
    len_q, len_kv = c.lengths()
    keep = (within(len_q, c.s_q) & within(len_kv, c.s_kv).mT).expand(c.full).clone()
    for index in range(c.b):
        diagonal = len_kv[index] - len_q[index] if c.bottom_right else 0
        if c.right is not None or c.modifier == "causal":
            keep[index] = keep[index].tril(diagonal + (c.right or 0))
        if c.left is not None:
            keep[index] = keep[index].triu(diagonal - c.left + 1)
    if c.block_mask:
        tiles = (data["block_mask"][..., None] >> torch.arange(8) & 1).flatten(3).bool()
        keep &= tiles.repeat_interleave(128, 2).repeat_interleave(128, 3)[:, :, : c.s_q, : c.s_kv]
    return keep & (data["bias"] > -math.inf) if c.bias else keep


def slopes(heads):
    if heads & (heads - 1) == 0:
        return [0.5 ** (8 * (index + 1) / heads) for index in range(heads)]
    whole = 2 ** int(math.log2(heads))
    return slopes(whole) + slopes(2 * whole)[::2][: heads - whole]


def solve(c, data, mask=None):
    """The expected outputs, and for backward the inputs O and Stats too. `mask` is that of random dropout."""
    units = SCALES if c.is_fp8 else dict.fromkeys(SCALES, 1)
    leaves = {
        x: (data[x] / units.get(x, 1)).requires_grad_() for x in ("q", "k", "v", "bias", "sink_token") if x in data
    }

    def heads(name):
        x = leaves[name]
        if name in c.paged:
            x = x[data[f"paged_attention_{name}_table"][:, 0, :, 0]].transpose(1, 2).flatten(2, 3)[:, :, : c.s_kv]
        return x.repeat_interleave(c.h_q // x.shape[1], 1)

    products = leaves["q"] @ heads("k").mT
    s = products * (c.scale_value if c.scale == "number" else data.get("attn_scale", 1))
    if c.modifier in ("soft cap", *FACTOR_AXES):
        s = data["captured"] * (torch.tanh(s / data["captured"]) if c.modifier == "soft cap" else s)
    s = s + (data["captured"] if c.modifier == "by key" else leaves.get("bias", 0))
    if c.alibi:
        s = s + torch.tensor(slopes(c.h_q))[:, None, None] * (torch.arange(c.s_kv) - torch.arange(c.s_q)[:, None])
    s = s.masked_fill(~visible(c, data), -math.inf)
    if c.sink:
        s = torch.cat([s, leaves["sink_token"].expand(*c.full[:3], 1)], 3)
    alive = (s > -math.inf).any(3, keepdim=True)
    weights = (torch.softmax(torch.where(alive, s, 0), 3) * alive)[..., : c.s_kv]
    if c.dropout:
        weights = weights * data.get("dropout_mask", mask) / (1 - DROP)
    o, maximum = weights @ heads("v"), s.amax(3, keepdim=True)
    results = {"o": o * units["o"], "stats": s.logsumexp(3, keepdim=True), "logit_max": maximum, "rng_dump": mask}
    results |= {"score_sum_exp": torch.where(alive, s - maximum, s).exp().sum(3, keepdim=True)}
    results |= {"amax_s": weights.abs().max().reshape(ONE), "amax_o": o.abs().max().reshape(ONE)}
    if c.backward:
        gradients = torch.autograd.grad(o, [products, *leaves.values()], data["do"] / units["do"])
        for name, gradient in zip(["p", *leaves], gradients, strict=True):
            results[f"d{name}"] = gradient * units.get(f"d{name}", 1)
            results[f"amax_d{name}"] = gradient.abs().max().reshape(ONE)
        results["o"] = rounded(results["o"], c.data_type)
    return {name: values.detach() for name, values in results.items() if values is not None}


def defined(c, name, expected):
    """Where an output is specified: within the sequences, and for statistics, in rows with something to attend to."""
    len_q, len_kv = c.lengths()
    if name in ("dk", "dv"):
        return within(len_kv, c.s_kv)
    if name in ("stats", "logit_max", "score_sum_exp"):
        return within(len_q, c.s_q) & (expected["stats"] > -math.inf)
    return within(len_q, c.s_q) if name in ("o", "dq") else torch.tensor(True)


def mismatches(c, actual, expected):
    """A line for each output that is further from the expected one than the case's type explains."""
    lines = []
    for name, values in actual.items():
        where = defined(c, name, expected).expand(values.shape)
        wanted = torch.where(where, expected[name], 0)
        error = torch.where(where, values - wanted, 0).abs().nan_to_num(math.inf, math.inf)
        # Gradients can cancel to nothing, as with one key, while the rounding of their terms remains.
        size = max(wanted.abs().max(), 2 * SCALES.get(name, 1) ** c.is_fp8 if c.backward else 1e-3)
        is_statistic = name in ("stats", "logit_max", "score_sum_exp")
        wrong = error > size * (1e-3 if is_statistic else TOLERANCES[c.data_type])
        if wrong.any():
            at, worst = wrong.nonzero(), error.argmax()
            lines.append(
                f"{name}: {len(at)} of {int(where.sum())} wrong, {int(values[where].isnan().sum())} NaN, between "
                f"{at.amin(0).tolist()} and {at.amax(0).tolist()}; at worst {values.flatten()[worst]:.4g} for "
                f"{wanted.flatten()[worst]:.4g}, of at most {size:.4g}"
            )
    return lines

"""Attention configurations: seeded random ones, the tensors of each, and its graph."""

import dataclasses
import random
from typing import NamedTuple

import cudnn_fe as fe
from cudnn_fe._graph.layout import packed, row_major

ONE = (1, 1, 1, 1)
AXES = {"bhsd": [3, 2, 1, 0], "bshd": [3, 1, 2, 0], "sbhd": [3, 1, 0, 2], "gaps": [3, 1, 2, 0]}
FORWARD_SCALES = "descale_q descale_k descale_v descale_s scale_s scale_o".split()
BACKWARD_SCALES = (
    "descale_q descale_k descale_v descale_o descale_do descale_s descale_dp "
    "scale_s scale_dq scale_dk scale_dv scale_dp"
).split()
DROP = 0.25


class Spec(NamedTuple):
    dim: tuple
    stride: tuple
    data_type: str
    offsets: str | None = None
    by_value: bool = False


@dataclasses.dataclass(frozen=True, repr=False)
class Case:
    backward: bool = False
    data_type: str = "HALF"
    b: int = 2
    h_q: int = 4
    h_k: int = 4
    h_v: int = 4
    s_q: int = 64
    s_kv: int = 64
    d_qk: int = 64
    d_v: int = 64
    layout: str = "bhsd"
    scale: str | None = "number"  # or "device", or "by value"
    bias: str | None = None  # the axes on which it is not broadcast
    dbias: bool = False
    alibi: bool = False
    padding: bool = False
    ragged: str | None = None  # the type of the offsets
    ragged_stats: bool = False
    packed_workspace: bool = False
    bottom_right: bool = False
    left: int | None = None
    right: int | None = None
    sink: bool = False
    block_mask: bool = False
    dropout: str | None = None  # "random" or "mask"
    modifier: str | None = None
    statistics: tuple = ()
    paged: str = ""  # which of k and v
    page_size: int = 16
    implementation: str = "AUTO"
    deterministic: bool = False
    vectors: bool = False  # lengths and offsets have rank 1
    seed: int = 0

    def __repr__(self):
        changed = [
            f"{x.name}={getattr(self, x.name)!r}"
            for x in dataclasses.fields(self)
            if getattr(self, x.name) != x.default
        ]
        return f"Case({', '.join(changed)})"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def is_fp8(self):
        return self.data_type.startswith("FP8")

    @property
    def full(self):
        return self.b, self.h_q, self.s_q, self.s_kv

    @property
    def scale_value(self):
        return 2 * self.d_qk**-0.5

    def lengths(self):
        """Of the queries and the keys of each sequence. Any but the first may be empty."""
        if not self.padding:
            return [self.s_q] * self.b, [self.s_kv] * self.b
        rng = random.Random(self.seed)

        def draw(most):
            return [
                rng.choice([most, rng.randint(1, most), rng.randint(1, most), 0 if i else most]) for i in range(self.b)
            ]

        len_q, len_kv = draw(self.s_q), draw(self.s_kv)
        return [max(n, 1) for n in len_q] if self.is_fp8 and self.ragged else len_q, len_kv  # where a 0 faults


UNIFIED = Case(implementation="UNIFIED", s_q=70, s_kv=77)
# name: (the first cuDNN whose unified operation has it, a case)
NEWER_UNIFIED = {
    "bias and ALiBi": (92100, UNIFIED.but(bias="hqk", alibi=True, right=0)),
    "dropout": (92800, UNIFIED.but(dropout="random", statistics=("stats",))),
    "modifier, Max and Sum_exp": (92100, UNIFIED.but(modifier="soft cap", statistics=("logit_max", "score_sum_exp"))),
}


def random_case(seed, sm=90, longest=300):
    """A configuration that the GPU supports. The features are drawn first, and then those that clash are dropped."""
    rng = random.Random(seed)

    def maybe(chance, *values, otherwise=None):
        return rng.choice(values) if rng.random() < chance else otherwise

    def flag(chance):
        return rng.random() < chance

    backward, fp8 = flag(0.4), flag(0.15) and sm >= 90
    h_q = rng.choice([1, 2, 3, 4, 6, 8])
    h_k, h_v = (rng.choice([h for h in range(1, 9) if h_q % h == 0]) for _ in range(2))
    s_q, s_kv = (
        rng.choice([rng.randint(2, longest), rng.randint(2, longest), 64, min(128, longest)]) for _ in range(2)
    )
    sizes = [(64, 64), (128, 128), (32, 32), (128, 64), (64, 128), (80, 80)]
    sizes += [(40, 72), (8, 8)] * (not fp8) + [(192, 128)] * (sm > 80) + [(256, 256)] * (sm == 90)
    d_qk, d_v = (128, 128) if fp8 and backward else rng.choice(sizes)
    c = Case(
        backward, rng.choice(["FP8_E4M3", "FP8_E4M3", "FP8_E5M2"] if fp8 else ["HALF", "BFLOAT16"]), rng.randint(1, 3),
        h_q, h_k, h_v if flag(0.2) else h_k, maybe(0.15, 1, otherwise=s_q), s_kv, d_qk, d_v, rng.choice(list(AXES)),
        scale=rng.choice(["number", "number", "device", "by value", None]),
        bias=maybe(0.25, "bhqk", "hqk", "hqk", "bqk", "qk", "bk"), dbias=flag(0.6), alibi=flag(0.12), padding=flag(0.4),
        ragged=maybe(0.22, "INT32", "INT64"), ragged_stats=flag(0.6), packed_workspace=flag(0.6),
        bottom_right=flag(0.3), left=maybe(0.25, 1, 7, 50, 130), right=maybe(0.5, 0, 0, 0, 5, 70),
        sink=flag(0.15), dropout=maybe(0.2, "random", "random", "mask"), modifier=maybe(0.1, *DRAWN_MODIFIERS),
        statistics=rng.choice([(), ("stats",), ("stats",), ("logit_max", "score_sum_exp")]),
        paged=maybe(0.3, "kv", "kv", "k", "v", otherwise=""), page_size=rng.choice([1, 4, 16, 64, 128]),
        implementation=maybe(0.2, "COMPOSITE", otherwise="AUTO"), deterministic=flag(0.25), seed=seed,
    )  # fmt: skip
    if backward:
        c = c.but(paged="", statistics=(), implementation="AUTO")
    else:
        c = c.but(dbias=False, deterministic=False, packed_workspace=False, sink=c.sink and c.s_q > 1)
    if fp8:
        c = c.but(bias=None, alibi=False, sink=False, modifier=None, deterministic=False, bottom_right=False)
        c = c.but(statistics=c.statistics and ("stats",), dropout=c.dropout and "random" if sm > 90 else None)
        c = c.but(ragged=None, left=None, right=c.right and 0) if backward else c
        c = c.but(s_q=2) if sm == 90 and c.s_q == 1 and not backward else c
        c = c.but(dropout=None, s_q=-(-c.s_q // 16) * 16, h_v=c.h_k) if backward else c
        c = c.but(d_qk=min(c.d_qk, 128)) if sm == 100 else c
    if backward and (c.dropout == "mask" or c.sink or (sm == 100 and c.dbias and c.bias)):
        c = c.but(dropout=None)
    if c.sink:
        c = c.but(statistics=c.statistics and ("stats",))
    if backward and sm == 80 and c.modifier == "soft cap":
        c = c.but(modifier="per head")
    if c.dbias and c.bias:
        c = c.but(
            scale="by value" if c.scale == "device" else c.scale, dbias="q" in c.bias and (sm != 100 or c.d_qk <= 128)
        )
    if c.modifier:
        c = c.but(alibi=False, padding=False, ragged=None, paged="", left=None, right=None, bias=None, dropout=None)
    if c.ragged:
        c = c.but(layout="bshd", bias=None, sink=c.sink and not backward, dropout=None if c.s_q == 1 else c.dropout)
        c = c.but(deterministic=False, ragged_stats=False, d_v=c.d_qk, h_v=c.h_k) if backward and sm == 80 else c
    if c.alibi:
        c = c.but(right=0)
    if c.bias or c.alibi or c.dropout or c.right is c.left is None:
        c = c.but(bottom_right=False)
    if sm == 100 and (c.dbias or c.dropout or c.alibi):
        c = c.but(deterministic=False)
    return c.but(
        padding=c.padding or bool(c.ragged or c.paged or ((c.left or c.bottom_right) and c.s_q > c.s_kv)),
        dbias=c.dbias and bool(c.bias),
        ragged_stats=c.ragged_stats and bool(c.ragged),
        packed_workspace=c.packed_workspace and bool(c.ragged),
        page_size=c.page_size if c.paged else 16,
    )


def along(c, axes):
    """The scores' dims, with 1 on each axis that is not named."""
    return tuple(n if x in axes else 1 for x, n in zip("bhqk", c.full, strict=True))


def specs(c):
    """The inputs and the outputs, by their keywords."""

    def plain(dim, data_type="FLOAT", by_value=False):
        return Spec(dim, row_major(dim), data_type, None, by_value)

    def operand(name, heads, length, size):
        is_paged = name in c.paged
        dim = (c.b * pages + 2, heads, c.page_size, size) if is_paged else (c.b, heads, length, size)
        room = (dim[0], heads + 1, dim[2], size + 16) if c.layout == "gaps" else dim
        return Spec(
            dim, packed(room, AXES[c.layout]), c.data_type, f"{name}_offsets" if c.ragged and not is_paged else None
        )

    tail = () if c.vectors else (1, 1, 1)
    pages, row = -(-c.s_kv // c.page_size), (c.b, c.h_q, c.s_q, 1)
    q, o = operand("q", c.h_q, c.s_q, c.d_qk), operand("o", c.h_q, c.s_q, c.d_v)
    k, v = operand("k", c.h_k, c.s_kv, c.d_qk), operand("v", c.h_v, c.s_kv, c.d_v)
    stats = Spec(row, packed(row, AXES["bshd"]), "FLOAT", "stats_offsets") if c.ragged_stats else plain(row)
    inputs = {"q": q, "k": k, "v": v}
    if c.backward:
        inputs |= {"o": o, "do": o, "stats": stats}
        outputs = {"dq": q, "dk": k, "dv": v}
    else:
        outputs = {"o": o} | dict.fromkeys(c.statistics, stats)
    if c.is_fp8:
        inputs |= dict.fromkeys(BACKWARD_SCALES if c.backward else FORWARD_SCALES, plain(ONE))
        outputs |= {f"amax_{name}": plain(ONE) for name in (("dq", "dk", "dv", "dp") if c.backward else "so")}
    if c.scale in ("device", "by value"):
        inputs["attn_scale"] = plain(ONE, by_value=c.scale == "by value")
    if c.bias:
        inputs["bias"] = plain(along(c, c.bias), c.data_type)
    if c.dbias:
        outputs["dbias"] = inputs["bias"]
    if c.padding:
        inputs |= dict.fromkeys(("seq_len_q", "seq_len_kv"), plain((c.b, *tail), "INT32"))
    inputs |= {f"paged_attention_{name}_table": plain((c.b, 1, pages, 1), "INT32") for name in c.paged}
    if c.sink:
        inputs["sink_token"] = plain((1, c.h_q, 1, 1))
        outputs |= {"dsink_token": inputs["sink_token"]} if c.backward else {}
    if c.block_mask:
        inputs["block_mask"] = plain((c.b, c.h_q, -(-c.s_q // 128), -(-c.s_kv // 1024)), "UINT8")
    if c.dropout == "random":
        inputs |= dict.fromkeys(("seed", "offset"), plain(ONE, "INT64"))
        outputs |= {} if c.backward else {"rng_dump": plain(c.full)}
    if c.dropout == "mask":
        inputs |= {"dropout_mask": plain(c.full, c.data_type), "dropout_scale": plain(ONE, by_value=True)}
        inputs |= {"dropout_scale_inv": plain(ONE, by_value=True)} if c.backward else {}
    if c.modifier:
        axes = (FACTOR_AXES | {"by key": "bk"}).get(c.modifier)
        dim = axes and along(c, axes)
        inputs["captured"] = plain(dim or ONE, by_value=not dim)
    offsets = {spec.offsets: plain((c.b + 1, *tail), c.ragged) for spec in (inputs | outputs).values() if spec.offsets}
    return offsets | inputs, outputs


def soft_cap(cap, types):
    kept = []

    def forward(g, scores):
        kept[:] = [g.div(scores, cap)]
        return g.mul(g.tanh(kept[0]), cap)

    return forward, lambda g, gradient: g.div(g.tanh_backward(g.mul(gradient, cap), kept[0]), cap)


def factors(tensor, types):
    return (lambda g, x: g.mul(x, tensor),) * 2


def term(tensor, types):
    return lambda g, scores: g.add(scores, tensor), None


def causal(masked, types):
    def forward(g, scores):
        row, column = (g.gen_index(scores, axis=axis).set_data_type(types.INT32) for axis in (2, 3))
        keep = g.cmp_ge(row, column, compute_data_type=types.BOOLEAN).set_data_type(types.BOOLEAN)
        return g.binary_select(scores, masked, keep)

    return forward, None


DRAWN_MODIFIERS = ("soft cap", "per head", "by key", "causal")  # the others lack engines for some configurations
FACTOR_AXES = {"per head": "h", "per batch": "b", "per batch and head": "bh"}
MODIFIERS = {"soft cap": soft_cap, "by key": term, "causal": causal} | dict.fromkeys(FACTOR_AXES, factors)


def declare(g, types, tensor_specs):
    """These calls, and those of the modifiers, are spelled alike in the peer."""
    tensors = {}
    for name, spec in tensor_specs.items():
        tensors[name] = g.tensor(
            dim=spec.dim, stride=spec.stride, data_type=getattr(types, spec.data_type), name=name,
            is_pass_by_value=spec.by_value, ragged_offset=tensors.get(spec.offsets),
        )  # fmt: skip
    return tensors


def token_totals(c):
    """As clients do, round up to whole tiles."""
    totals = (-(-sum(lengths) // 64) * 64 for lengths in c.lengths())
    return dict(zip(("max_total_seq_len_q", "max_total_seq_len_kv"), totals, strict=True)) if c.packed_workspace else {}


def define(c, device=None, **settings):
    """The graph, and its tensors by name."""
    g = fe.Graph(device=device, **settings)
    inputs, outputs = specs(c)
    tensors = declare(g, fe.DataType, inputs | outputs)
    fields = {name: tensor for name, tensor in tensors.items() if name != "captured" and not name.endswith("_offsets")}
    fields |= token_totals(c) | {
        "padding_mask": c.padding,
        "diagonal_alignment": fe.DiagonalAlignment["BOTTOM_RIGHT" if c.bottom_right else "TOP_LEFT"],
        "diagonal_band_left_bound": c.left,
        "diagonal_band_right_bound": c.right,
        "dropout_probability": DROP if c.dropout == "random" else None,
    }
    if c.scale == "number":
        fields["attn_scale"] = c.scale_value
    if c.alibi:
        fields["alibi_mask"] = True
    if c.modifier:
        fields["score_mod"], gradient = MODIFIERS[c.modifier](tensors["captured"], fe.DataType)
        fields |= {"score_mod_bprop": gradient} if c.backward else {}
    if c.paged == "kv":
        fields["paged_attention_max_seq_len_kv"] = c.s_kv
    if c.backward:
        (g.sdpa_fp8_backward if c.is_fp8 else g.sdpa_backward)(deterministic_algorithm=c.deterministic, **fields)
    else:
        (g.sdpa_fp8 if c.is_fp8 else g.sdpa)(implementation=fe.AttentionImplementation[c.implementation], **fields)
    return g, tensors

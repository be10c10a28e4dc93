"""The graph of each seed: most are random fusions, and the rest are products of 8 bits and attention."""

from __future__ import annotations

import random
from typing import Any

from cudnn_fe._api.graph import Graph
from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._graph.layout import packed
from cudnn_fe._survey.fusions import ACTIVATIONS, ALIGNED, BFLOAT16, FLOAT, HALF, column_major, random_fusion


def is_fusion(seed: int) -> bool:
    return seed % 5 < 3


def random_graph(seed: int, device: int | DeviceProfile) -> Graph:
    if is_fusion(seed):
        return random_fusion(seed, device)[0]
    rng = random.Random(seed)
    g = Graph(f"graph {seed}", rng.choice([HALF, BFLOAT16]), device=device)
    (_quantized_product if seed % 5 == 3 else _attention)(g, rng)
    g.validate()
    return g


def _quantized_product(g: Graph, rng: random.Random) -> None:
    narrow = rng.choice([DataType.INT8, DataType.FP8_E4M3, DataType.FP8_E4M3, DataType.FP8_E5M2])
    batch, rows, columns = rng.choice([1, 1, 3]), rng.choice([1, 5, 300, *ALIGNED]), rng.choice([16, 48, 144])
    depth = rng.choice([16, 64, 208, 1024])
    b = g.tensor([1, depth, columns], column_major((1, depth, columns)), narrow)
    if rng.random() < 0.3:  # the weights alone
        y = g.matmul(g.tensor([batch, rows, depth]), g.mul(b, 0.125).set_data_type(g.get_io_data_type()))
    else:
        sums = DataType.INT32 if narrow is DataType.INT8 else FLOAT
        y = g.matmul(g.tensor([batch, rows, depth], None, narrow), b, compute_data_type=sums).set_data_type(sums)
    y = g.mul(y, g.tensor(rng.choice([[1, 1, 1], [1, 1, columns], [1, rows, 1]]), None, FLOAT))
    if rng.random() < 0.5:
        name, options = rng.choice(ACTIVATIONS)
        y = getattr(g, name)(y, **options)
    y.set_output(True).set_data_type(rng.choice([g.get_io_data_type(), FLOAT, narrow]))


def _attention(g: Graph, rng: random.Random) -> None:
    batch, groups, size = rng.choice([1, 2, 3]), rng.choice([1, 2, 3]), rng.choice([32, 64, 80, 128])
    heads, keys = groups * rng.choice([1, 1, 4]), rng.choice([17, 64, 130, 300, 1030])
    is_backward = rng.random() < 0.25
    rows, order = rng.choice([keys, keys, 16, 16 if is_backward else 1]), rng.choice([[3, 2, 1, 0], [3, 1, 2, 0]])
    q, k, v, o, do = (
        g.tensor(dim, packed(dim, order))
        for dim in [(batch, *sizes, size) for sizes in ((heads, rows), *[(groups, keys)] * 2, *[(heads, rows)] * 2)]
    )
    options: dict[str, Any] = {"attn_scale": size**-0.5}
    if rng.random() < 0.4:
        lengths = [g.tensor([batch, 1, 1, 1], None, DataType.INT32) for _ in range(2)]
        options |= {"padding_mask": True, "seq_len_q": lengths[0], "seq_len_kv": lengths[1]}
    options |= rng.choice([{}, {"causal_mask": True}, {"causal_mask": True, "diagonal_band_left_bound": 9}])
    if rng.random() < 0.2:
        options["bias"] = g.tensor([1, heads, rows, keys])
    results: tuple[Any, ...]
    if is_backward:
        results = g.sdpa_backward(q, k, v, o, do, g.tensor([batch, heads, rows, 1], None, FLOAT), **options)
    else:
        results = g.sdpa(q, k, v, generate_stats=rng.random() < 0.3, **options)
    for result in filter(None, results):
        result.set_output(True)

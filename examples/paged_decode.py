"""Decodes a batch token by token over a paged cache that grows, with one plan, and checks every step."""

from __future__ import annotations

from typing import Any

import numpy as np

import cudnn_fe as fe

QUERY_HEADS, KEY_HEADS, SIZE = 32, 8, 128
PAGE, PAGES_PER_SEQUENCE, POOL = 16, 8, 24
PROMPTS, STEPS = (3, 16, 47, 80), 40
BATCH = len(PROMPTS)


def define(device: int | fe.DeviceProfile) -> tuple[fe.Graph, list[fe.Tensor_attributes], fe.Tensor_attributes]:
    """Lengths and pages are data, not shapes, so the graph is the same for every step."""
    g = fe.Graph(io_data_type=fe.DataType.HALF, device=device)
    q = g.tensor([BATCH, QUERY_HEADS, 1, SIZE], name="q")
    k, v = (g.tensor([POOL, KEY_HEADS, PAGE, SIZE], name=name) for name in "kv")
    table = g.tensor([BATCH, 1, PAGES_PER_SEQUENCE, 1], data_type=fe.DataType.INT32, name="table")
    queries, keys = (g.tensor([BATCH], data_type=fe.DataType.INT32, name=name) for name in ("queries", "keys"))
    attributes = fe.SDPA_attributes().set_attn_scale(SIZE**-0.5)
    attributes.set_padding_mask(True).set_seq_len_q(queries).set_seq_len_kv(keys)
    attributes.set_paged_attention_k_table(table).set_paged_attention_v_table(table)
    o, _ = g.sdpa(q, k, v, attributes)
    return g, [q, k, v, table, queries, keys], o


class Cache:
    """A pool of pages on the GPU, from which a sequence takes one whenever its last is full."""

    def __init__(self, cupy: Any) -> None:
        self.k, self.v = cupy.zeros((2, POOL, KEY_HEADS, PAGE, SIZE), np.float16)
        self.table = cupy.zeros((BATCH, 1, PAGES_PER_SEQUENCE, 1), np.int32)
        self.lengths = cupy.zeros(BATCH, np.int32)
        self.free = np.random.default_rng(0).permutation(POOL).tolist()
        self.tails = [(0, 0)] * BATCH  # the last page and the length of each sequence

    def append(self, sequence: int, key: Any, value: Any) -> None:
        page, length = self.tails[sequence]
        if length % PAGE == 0:
            page = self.table[sequence, 0, length // PAGE, 0] = self.free.pop()
        self.k[page, :, length % PAGE], self.v[page, :, length % PAGE] = key, value
        self.tails[sequence], self.lengths[sequence] = (page, length + 1), length + 1


def decode() -> None:
    import cupy

    rng = np.random.default_rng(1)

    def random(*shape: int) -> Any:
        return cupy.asarray(rng.standard_normal(shape).astype(np.float16))

    g, inputs, o = define(0)
    plan = g.compile(inputs=inputs, outputs=[o])
    cache = Cache(cupy)
    for sequence, length in enumerate(PROMPTS):
        for _ in range(length):
            cache.append(sequence, *random(2, KEY_HEADS, SIZE))

    query, result = random(*o.get_dim()), random(*o.get_dim())
    arrays = [query, cache.k, cache.v, cache.table, cupy.ones(BATCH, np.int32), cache.lengths]
    step, worst = plan.bind(*arrays, result), 0.0
    for _ in range(STEPS):
        query[...] = random(*query.shape)
        for sequence in range(BATCH):
            cache.append(sequence, *random(2, KEY_HEADS, SIZE))
        step.launch()
        expected = fe.reference.evaluate(g, dict(zip(inputs, arrays, strict=True)))[o]
        np.testing.assert_allclose(result.get(), expected, rtol=0, atol=4e-3, equal_nan=False)
        worst = max(worst, float(np.abs(result.get() - expected).max()))
    print(f"{STEPS} steps to lengths {cache.lengths.tolist()} with one plan, {plan.name}, by {plan.path}")
    print(f"The largest difference from the reference was {worst:.1e}.")


def main() -> None:
    try:
        fe.DeviceProfile.from_device(0)
    except fe.Error as error:
        print(f"There is no GPU to decode on: {error}")
        g, inputs, o = define(fe.DeviceProfile.named("h100"))
        print(f"Compiled for an H100 instead: {g.compile(inputs=inputs, outputs=[o])}")
    else:
        decode()


if __name__ == "__main__":
    main()

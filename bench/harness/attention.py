"""Attention with Llama 3 8B's heads."""

import functools

import torch
import torch.nn.functional as F

from harness.spelling import Workload, random

QUERY_HEADS, KEY_HEADS, SIZE, PAGE = 32, 8, 128, 16
SCALE = SIZE**-0.5


def token_major(batch, heads, length):
    return random(batch, length, heads, SIZE).transpose(1, 2)


def prefill(length):
    return Workload(
        lambda: [token_major(1, heads, length) for heads in (QUERY_HEADS, KEY_HEADS, KEY_HEADS, QUERY_HEADS)],
        lambda g, q, k, v: g.sdpa(q, k, v, attn_scale=SCALE, causal_mask=True)[0],
        lambda g, q, k, v: g.sdpa(q, k, v, attn_scale=SCALE, use_causal_mask=True, generate_stats=False)[0],
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
    )


@functools.cache
def gathered(pages, table):
    """PyTorch's attention has no pages, so it gets a contiguous copy, made once."""
    return pages[table[:, 0, :, 0]].transpose(1, 2).flatten(2, 3)


def decode(batch, length):
    pages = batch * length // PAGE

    def arrays():
        table = torch.randperm(pages, device="cuda", dtype=torch.int32).view(batch, 1, -1, 1)
        lengths = [torch.full((batch, 1, 1, 1), n, device="cuda", dtype=torch.int32) for n in (1, length)]
        q, o = (random(batch, QUERY_HEADS, 1, SIZE) for _ in "qo")
        return [q, random(pages, KEY_HEADS, PAGE, SIZE), random(pages, KEY_HEADS, PAGE, SIZE), table, *lengths, o]

    def spelling(**options):
        def define(g, q, k, v, table, len_q, len_kv):
            tables = {"paged_attention_k_table": table, "paged_attention_v_table": table}
            return g.sdpa(q, k, v, attn_scale=SCALE, seq_len_q=len_q, seq_len_kv=len_kv, **tables, **options)[0]

        return define

    def pytorch(q, k, v, table, len_q, len_kv):
        return F.scaled_dot_product_attention(q, gathered(k, table), gathered(v, table), enable_gqa=True)

    return Workload(arrays, spelling(padding_mask=True), spelling(use_padding_mask=True, generate_stats=False), pytorch)

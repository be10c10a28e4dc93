"""Calls the cuDNN paths of FlashInfer and Thunder, unmodified, beside what PyTorch computes for the same data.

Usage: python clients.py SUITE ours|peer [RESULTS]. Without RESULTS it only imports the client.
It needs tests/ on PYTHONPATH.
"""

import functools
import itertools
import math
import sys
import traceback
from unittest import mock

import torch
from support import torch_arrays

HEADS, KV_HEADS, SIZE, PAGE = 8, 2, 128, 16
QUERIES, KEYS = [24, 64, 7], [40, 64, 100]
SCALE = 1 / math.sqrt(SIZE)
DEVICE = "cuda"
random = functools.partial(torch_arrays.random, dtype=torch.bfloat16)
poisoned = functools.partial(torch_arrays.poisoned, dtype=torch.bfloat16)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def workspace():
    return torch.empty(32 << 20, dtype=torch.uint8, device=DEVICE)


def attend(q, k, v, causal, window=None, sinks=None):
    """One sequence, as (tokens, heads, size): the result and the logarithms of the rows' sums."""
    k, v = (x.double().repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * SCALE
    age = (torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))).to(DEVICE)
    if causal:
        scores = scores.masked_fill((age < 0) | (age > (len(k) if window is None else window)), -math.inf)
    total = scores.logsumexp(-1) if sinks is None else scores.logsumexp(-1).logaddexp(sinks.double()[:, None])
    return torch.einsum("hqk,khd->qhd", (scores - total[..., None]).exp(), v), total.T


def attend_each(q, queries, keys, values, **options):
    results = [attend(*each, **options) for each in zip(q.split(queries), keys, values, strict=True)]
    return [torch.cat(part) for part in zip(*results, strict=True)]


def paged_cache(dtype=torch.bfloat16):
    """K, V, a shuffled page table, and each sequence's keys and values."""
    width = -(-max(KEYS) // PAGE)
    caches = [random(len(KEYS) * width, KV_HEADS, PAGE, SIZE, dtype=dtype) for _ in "kv"]
    table = torch.randperm(len(KEYS) * width, device=DEVICE).int().view(len(KEYS), width)
    rows = [
        [x.float()[pages].transpose(1, 2).flatten(0, 1)[:n] for pages, n in zip(table, KEYS, strict=True)]
        for x in caches
    ]
    return *caches, table, *rows


def lengths(values):
    return integers(values).view(-1, 1, 1, 1)


def offsets(values, unit):
    return integers([0, *itertools.accumulate(values)]) * unit


def decode(flashinfer, queries=1, window=None, sinks=False, prepared=False, **options):
    k, v, table, keys, values = paged_cache()
    q, out = random(len(KEYS) * queries, HEADS, SIZE), poisoned(len(KEYS) * queries, HEADS, SIZE)
    sinks = random(HEADS, dtype=torch.float32) if sinks else None
    options |= {"q_len_per_req": queries} if queries > 1 else {}
    options |= {name: x for name, x in (("window_left", window), ("sinks", sinks)) if x is not None}
    cache = {"actual_seq_lens_kv": lengths(KEYS), "block_tables": table}
    expected, total = attend_each(q, queries, keys, values, causal=True, window=window, sinks=sinks)
    options |= {"max_sequence_kv": table.shape[1] * PAGE, "out": out, **cache}
    if prepared:  # this path calls execute with tensor_uids
        options |= {"return_lse": False, "lse": None, "q_len_per_req": 1, "window_left": -1, "sinks": None}
        graph = flashinfer.cudnn.decode.prepare_cudnn_batch_decode(q, k, v, SCALE, **options)
        assert graph.execution_bindings
        return [(graph.run(q, k, v, out, None, workspace(), **cache), expected)]
    result = flashinfer.cudnn.cudnn_batch_decode_with_kv_cache(q, k, v, SCALE, workspace(), **options)
    return [(out, expected)] + ([(result[1], total / math.log(2))] if options.get("return_lse") else [])


def prefill(flashinfer, paged, causal=True, dtype=torch.bfloat16, lse=False, **options):
    is_fp8, unit = dtype.itemsize == 1, 1 if options.get("batch_offsets_units") == "tokens" else SIZE
    q, out = random(sum(QUERIES), HEADS, SIZE, dtype=dtype), poisoned(sum(QUERIES), HEADS, SIZE, dtype=dtype)
    options |= dict.fromkeys(("batch_offsets_q", "batch_offsets_o"), offsets(QUERIES, unit * HEADS if unit > 1 else 1))
    if paged:
        k, v, options["block_tables"], keys, values = paged_cache(dtype)
    else:
        k, v = (random(sum(KEYS), KV_HEADS, SIZE, dtype=dtype) for _ in "kv")
        keys, values = k.split(KEYS), v.split(KEYS)
        options |= dict.fromkeys(
            ("batch_offsets_k", "batch_offsets_v"), offsets(KEYS, unit * KV_HEADS if unit > 1 else 1)
        )
    if is_fp8:
        options |= dict.fromkeys(("q_scale", "k_scale", "v_scale"), torch.ones(1, 1, 1, 1, device=DEVICE))
    _, total = flashinfer.cudnn.cudnn_batch_prefill_with_kv_cache(
        q, k, v, SCALE, workspace(), max_token_per_sequence=max(QUERIES), max_sequence_kv=112, causal=causal,
        actual_seq_lens_q=lengths(QUERIES), actual_seq_lens_kv=lengths(KEYS), return_lse=lse, out=out, **options,
    )  # fmt: skip
    expected = attend_each(q, QUERIES, keys, values, causal=causal, window=options.get("window_left"))
    if not lse:
        return [(out, expected[0])]
    if total.dim() == 3:  # the old release pads it, and the new one gives it in base 2
        return [(out, expected[0]), (torch.cat([x[:n] for x, n in zip(total, QUERIES, strict=True)]), expected[1])]
    return [(out, expected[0]), (total, expected[1] / math.log(2))]


def gemm(flashinfer, batch=(), bias=False, tune=False, out_dtype=torch.bfloat16):
    a, b, out = random(*batch, 48, 256), random(*batch, 80, 256).mT, poisoned(*batch, 48, 80, dtype=out_dtype)
    extra = {"bias": random(80)} if bias else {}
    multiply = functools.partial(flashinfer.bmm_bf16 if batch else flashinfer.mm_bf16, backend="cudnn", **extra)
    if tune:
        with flashinfer.autotune(True, tuning_buckets=(64,)):
            multiply(a, b)
    multiply(a, b, out=out, out_dtype=out_dtype)
    return [(out, a.double() @ b.double() + extra.get("bias", 0))]


def thunder_attention(thunder, dtype=torch.half, mask=False, **options):
    """With dropout there is no oracle, since the masks are cuDNN's own."""
    from thunder.executors.cudnnex import cudnn_ex

    inputs = [random(2, 4, 96, 64, dtype=dtype).requires_grad_() for _ in "qkv"]
    inputs += [random(1, 4, 96, 96, dtype=dtype)] * mask
    gradient, results = random(2, 4, 96, 64, dtype=dtype), []

    def function(*arguments):
        return torch.nn.functional.scaled_dot_product_attention(*arguments, **options)

    compiled = thunder.jit(function, executors=[cudnn_ex])
    for run, arguments in ((compiled, inputs), (function, [x.double() for x in inputs])):
        out = run(*arguments)
        results.append([out.detach(), *torch.autograd.grad(out, inputs[:3], gradient.to(out.dtype))])
    return [(x, None if options.get("dropout_p") else y) for x, y in zip(*results, strict=True)]


case = functools.partial
FP8 = {"dtype": torch.float8_e4m3fn, "causal": False}
ATTENTION = {
    "decode": decode,
    "paged prefill": case(prefill, paged=True),
    "ragged prefill": case(prefill, paged=False),
    "ragged prefill, HALF, not causal, with LSE": case(prefill, paged=False, causal=False, dtype=torch.half, lse=True),
    "FP8 ragged prefill": case(prefill, paged=False, **FP8),
    "FP8 paged prefill": case(prefill, paged=True, **FP8),
    "FP8 causal prefill": case(prefill, paged=True, dtype=torch.float8_e4m3fn),
}
# name: (the client's folder, its cases)
SUITES = {
    "flashinfer-old": ("flashinfer-old", ATTENTION),
    "flashinfer-new": ("flashinfer-new", ATTENTION),
    "flashinfer-new-features": ("flashinfer-new", {
        "prepared decode": case(decode, prepared=True),
        "decode with LSE, for CUDA graphs": case(decode, return_lse=True, is_cuda_graph_compatible=True),
        "decode in a window": case(decode, queries=2, window=20),
        "decode of two tokens with sinks": case(decode, queries=2, sinks=True),
        "decode with sinks": case(decode, sinks=True),
        "prefill by tokens, in a window": case(prefill, paged=False, batch_offsets_units="tokens", window_left=20),
    }),
    "flashinfer-new-gemm": ("flashinfer-new", {
        "mm": gemm,
        "mm with bias, to FLOAT": case(gemm, bias=True, out_dtype=torch.float32),
        "bmm": case(gemm, batch=(3,)),
        "autotuned mm": case(gemm, tune=True),
    }),
    "thunder": ("thunder", {
        "causal": case(thunder_attention, is_causal=True),
        "masked": case(thunder_attention, dtype=torch.bfloat16, mask=True),
        "dropout": case(thunder_attention, dropout_p=0.25),
    }),
}  # fmt: skip


def import_client(suite):
    """The client, and its modules that import cudnn, which take another path without a word if that fails."""
    if suite == "thunder":
        for name in ("align_as", "align_to", "refine_names", "rename", "rename_", "has_names"):
            if not hasattr(torch.Tensor, name):  # Thunder lists these, which PyTorch 2.13 no longer has
                setattr(
                    torch.Tensor, name, mock.Mock(__name__=name, __qualname__=name, side_effect=NotImplementedError)
                )
        import thunder
        import thunder.executors.cudnn_sdpa

        return thunder, [thunder.executors.cudnn_sdpa]
    import flashinfer
    import flashinfer.cudnn

    return flashinfer, [flashinfer.cudnn.decode, flashinfer.cudnn.prefill, flashinfer.gemm.gemm_base]


def outcome(cudnn, run):
    """(pairs of a result and its oracle, how often a graph of this library was executed), or why there are none."""
    import random as python_random

    torch.manual_seed(0), python_random.seed(0)
    calls = []

    def counted(method):
        return functools.wraps(method)(
            lambda *arguments, **keywords: (calls.append(1), method(*arguments, **keywords))[1]
        )

    methods = {name: counted(getattr(cudnn.pygraph, name)) for name in ("execute", "execute_plan_at_index")}
    with mock.patch.multiple(cudnn.pygraph, **methods):
        try:
            pairs = run()
            torch.cuda.synchronize()
        except cudnn.cudnnGraphNotSupportedError as error:
            return f"not supported: {error}"
        except Exception:
            return traceback.format_exc()
    return [[x if x is None else x.cpu().double() for x in pair] for pair in pairs], len(calls)


def main(suite, library, path=None):
    if library == "ours":
        import cudnn_fe.compat

        cudnn_fe.compat.install()
    import cudnn

    if library == "peer":  # its newest release has dropped the names that Thunder calls
        cudnn.pygraph.scaled_dot_product_flash_attention = cudnn.pygraph.sdpa
        cudnn.pygraph.scaled_dot_product_flash_attention_backward = cudnn.pygraph.sdpa_backward
    client, users = import_client(suite)
    assert all(user.cudnn is cudnn for user in users)
    if path is not None:
        torch.save(
            {name: outcome(cudnn, functools.partial(run, client)) for name, run in SUITES[suite][1].items()}, path
        )
    with open("/proc/self/maps") as maps:
        print(cudnn.__name__, "cudnn/_compiled_module" in maps.read())


if __name__ == "__main__":
    main(*sys.argv[1:])

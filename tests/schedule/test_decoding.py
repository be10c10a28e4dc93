"""A small Llama, whose prompt and steps share a KV cache, against a forward pass that keeps none."""

import functools

import loop_oracle
import numpy as np
import pytest
from interpreter import as_source, interpret, labels, scheduled
from support import HALF, assert_close, profile

import cudnn_fe as fe

VOCABULARY, WIDTH, HEADS, KV_HEADS, HEAD, LAYERS, LONGEST = 300, 256, 4, 2, 64, 2, 32
TOKENS, PROMPT = np.array([5, 299, 17, 0, 120, 17, 64], np.int64), 4
ANGLES = np.arange(LONGEST)[:, None] * 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD)
TOLERANCE = 1e-2  # every activation between two products is HALF


@functools.cache
def weights():
    rng = np.random.default_rng(0)
    dims = {"words": (VOCABULARY, WIDTH), "head": (VOCABULARY, WIDTH)}
    for layer in range(LAYERS):
        dims |= {f"qkv{layer}": ((HEADS + 2 * KV_HEADS) * HEAD, WIDTH), f"out{layer}": (WIDTH, WIDTH)}
        dims |= {f"up{layer}": (2 * WIDTH, WIDTH), f"down{layer}": (WIDTH, WIDTH)}
    drawn = {name: rng.standard_normal(dim) / WIDTH**0.5 for name, dim in dims.items()}
    drawn |= {"norm": rng.uniform(0.8, 1.2, WIDTH), "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
    return {name: values.astype(np.float16) for name, values in drawn.items()}


def expected_logits():
    w = {name: values.astype(np.float64) for name, values in weights().items()}
    count, x = len(TOKENS), w["words"][TOKENS]

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w["norm"]

    def rotated(x):
        turned = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * ANGLES[:count])
        return np.concatenate([turned.real, turned.imag], -1)

    for layer in range(LAYERS):
        heads = (norm(x) @ w[f"qkv{layer}"].T).reshape(count, -1, HEAD).swapaxes(0, 1)
        q, k, v = (part.repeat(HEADS // len(part), 0) for part in np.split(heads, [HEADS, HEADS + KV_HEADS]))
        powers = np.tril(np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / HEAD**0.5))
        x = x + (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1) @ w[f"out{layer}"].T
        gate, up = np.split(norm(x) @ w[f"up{layer}"].T, 2, -1)
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"down{layer}"].T
    return norm(x) @ w["head"].T


def empty_state(xp):
    names = [f"{kind}{layer}" for layer in range(LAYERS) for kind in "kv"]
    return {name: xp.zeros((1, KV_HEADS, LONGEST, HEAD), np.float16) for name in names} | {
        "length": xp.zeros(1, np.int32)
    }


def llama(count, arrays, device):
    """Takes so many tokens, and gives the logits and the likeliest token after the last. Only a prompt has several."""
    g = fe.Graph(io_data_type=HALF, device=device)
    tokens = g.tensor([count], data_type="int64", name="tokens")
    w = {name: g.constant(values) for name, values in weights().items()}
    state = {name: g.state(array, name) for name, array in arrays.items()}
    positions = state["length"] + g.arange(count)
    length = g.index_copy(state["length"], 0, 0, state["length"] + count)
    lengths = {"seq_len_q": g.constant(np.array([count], np.int32)), "seq_len_kv": length}
    cos, sin = g.embedding(w["cos"], positions), g.embedding(w["sin"], positions)

    def norm(x):
        return g.rmsnorm(x, w["norm"], epsilon=1e-5)[0]

    def rotated(x):
        a, b = x[..., : HEAD // 2], x[..., HEAD // 2 :]
        return g.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    x = g.embedding(w["words"], tokens)[None]
    for layer in range(LAYERS):
        heads = g.linear(norm(x), w[f"qkv{layer}"]).reshape(1, count, -1, HEAD).swapaxes(1, 2)
        keys = g.index_copy(state[f"k{layer}"], 2, positions, rotated(heads[:, HEADS:-KV_HEADS]))
        values = g.index_copy(state[f"v{layer}"], 2, positions, heads[:, -KV_HEADS:])
        masks = {"causal_mask": count > 1, "padding_mask": True, **lengths}
        attended = g.sdpa(rotated(heads[:, :HEADS]), keys, values, attn_scale=HEAD**-0.5, **masks)[0]
        x = x + g.linear(attended.swapaxes(1, 2).flatten(2), w[f"out{layer}"])
        both = g.linear(norm(x), w[f"up{layer}"])
        x = x + g.linear(g.swish(both[..., :WIDTH]) * both[..., WIDTH:], w[f"down{layer}"])
    logits = g.linear(norm(x[:, -1:]), w["head"]).flatten().set_output(True)
    return g, tokens, [logits, g.argmax(logits, 0).set_output(True)]


def assert_decodes(call):
    """`call` takes tokens, and gives the logits and the next token."""
    expected = expected_logits()
    for end in range(PROMPT, len(TOKENS) + 1):
        logits, best = call(TOKENS[end - 1 : end] if end > PROMPT else TOKENS[:PROMPT])
        assert_close(logits, expected[end - 1], HALF, TOLERANCE, f"after {end} tokens")
        assert logits[best[0]] >= logits.max() - 4e-3  # the logits that it chose from had not been rounded


@pytest.mark.cudnn
@pytest.mark.parametrize("run_loops", [loop_oracle.run, as_source()], ids=["as loops", "as source"])
def test_on_the_host(run_loops):
    arrays = empty_state(np)
    graphs = {count: llama(count, arrays, profile()) for count in (PROMPT, 1)}
    plans = {count: scheduled(g) for count, (g, _, _) in graphs.items()}

    def call(given):
        g, tokens, outputs = graphs[len(given)]
        results = interpret(plans[len(given)], {tokens: given}, run_loops)
        for name, array in arrays.items():
            array[...] = results[g.get_tensor(name)]
        return [results[x] for x in outputs]

    assert_decodes(call)
    assert arrays["length"] == len(TOKENS) and not arrays["k1"][:, :, len(TOKENS) :].any()


@pytest.mark.cudnn
def test_the_projection_rotates_the_heads_and_appends_to_both_caches():
    parts = scheduled(llama(1, empty_state(np), profile())[0]).call
    names = labels(parts)
    appends = [index for index, name in enumerate(names) if "index_copy" in name and "concatenate" in name]
    assert names.count("ours: sdpa") == len(appends) == LAYERS and len(names) - appends[1] <= 5 + 3  # and the head
    assert all("rmsnorm matmul" in names[index] for index in appends)
    assert all(sum(bool(x.previous) and x.data_type is HALF for x in parts[index].writes) == 2 for index in appends)
    assert all(x.elements < KV_HEADS * LONGEST * HEAD for part in parts for x in part.writes if x.is_intermediate)


@pytest.mark.slow
def test_it_builds_and_runs(device):
    on_gpu = isinstance(device, int)
    xp = pytest.importorskip("cupy") if on_gpu else np
    arrays, plans = empty_state(xp), {}
    for count in (PROMPT, 1):
        g, tokens, outputs = llama(count, arrays, device)
        plans[count] = g.compile([tokens], outputs)
    assert all(plans[1].state[name] is array and not array.any() for name, array in arrays.items())
    if on_gpu:
        assert_decodes(lambda given: [x.get() for x in plans[len(given)](xp.asarray(given))])
        assert arrays["length"].get() == len(TOKENS)

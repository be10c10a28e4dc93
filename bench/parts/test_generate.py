"""The pretrained chat model through examples/generate.py, beside transformers' `generate`, which compiles its steps."""

import functools
import os

import generate
import pytest
import torch
import transformers

MODEL = os.environ.get("CUDNN_FE_TEST_CHAT") or generate.MODEL
PROMPT, TOKENS, CAPACITY = "Write a story about a lighthouse.", 128, 512
WAYS = ("ours", "transformers")


@functools.cache
def contender(way):
    """From a number of tokens to those tokens, on the host. Neither stops at the end of the answer."""
    prompt = generate.tokens_of(transformers.AutoTokenizer.from_pretrained(MODEL), PROMPT)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.half).cuda()
    if way == "ours":
        writer = generate.Writer(model, CAPACITY)
        return lambda count: [token.item() for _, token in writer.steps(prompt, count)]
    cache = transformers.StaticCache(model.config, CAPACITY)

    def tokens(count):
        cache.reset()
        options = {"past_key_values": cache, "do_sample": False, "max_new_tokens": count, "min_new_tokens": count}
        return model.generate(torch.tensor([prompt], device="cuda"), **options)[0, len(prompt) :].tolist()

    return tokens


@pytest.fixture(scope="module", autouse=True)
def prepare():
    ours, theirs = (contender(way)(TOKENS) for way in WAYS)
    assert ours[:4] == theirs[:4]  # later, a near tie may part them


@pytest.mark.parametrize("way", WAYS)
def test_first_token(measure, turn, way):
    measure("generating", "the first token", way, contender(way), calls=1, rounds=10)


@pytest.mark.parametrize("way", WAYS)
def test_each_token(measure, benchmark, note, turn, way):
    measure("generating", "each of 128 tokens", way, contender(way), calls=TOKENS, rounds=5)
    note("tokens a second", "tokens a second", way, TOKENS / benchmark.stats["median"])

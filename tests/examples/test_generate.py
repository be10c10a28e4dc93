"""The example's logits against transformers' own. CUDNN_FE_TEST_CHAT may name a folder with the pretrained model."""

import copy
import os

import generate
import pytest
import torch
import transformers
from architectures import DECODER, livened
from on_host import assert_as_accurate
from support import output_of, python, start_python

MODEL = os.environ.get("CUDNN_FE_TEST_CHAT") or generate.MODEL
PROMPTS = [
    *("What is the capital of France?", "Hi", "Write a haiku about rain.", "Count from one to ten.", "def add(a, b):"),
    *("Why is the sky blue?", "Translate 'thank you' into German.", "Name three fruits.", "What is 12 times 12?"),
    "Summarise this: " + "The ship left the harbour at dawn, and came back at dusk. " * 12,
]


@torch.no_grad()
def assert_writes_as_transformers(writer, model, prompt, most):
    """transformers reads the whole text at once, without a cache."""
    logits, tokens = zip(*writer.steps(prompt, most), strict=True)
    text = torch.tensor([[*prompt, *map(int, tokens[:-1])]], device=model.device)
    exact, own = (x(text).logits[0, len(prompt) - 1 :] for x in (copy.deepcopy(model).float(), model))
    assert_as_accurate(torch.stack(logits), exact, own)
    assert all(x[token.item()] >= x.max() - 0.02 for x, token in zip(logits, tokens, strict=True))
    return len(tokens)


def test_a_small_llama_fills_its_cache(device):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER | {"use_cache": True}))
    model = livened(model, {})[0].to("cuda" if device == 0 else "cpu", torch.half)
    writer = generate.Writer(model, capacity=70)
    for length, most, count in [(68, 9, 3), (1, 4, 4), (64, 1, 1)]:
        assert assert_writes_as_transformers(writer, model, torch.randint(99, (length,)).tolist(), most) == count
    with pytest.raises(ValueError, match="71 tokens"):
        next(writer.steps([1] * 71, 1))


@pytest.mark.gpu
@pytest.mark.slow
def test_the_pretrained_model_on_ten_prompts():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.half).cuda()
    writer = generate.Writer(model, capacity=512)
    for prompt in PROMPTS:
        assert_writes_as_transformers(writer, model, generate.tokens_of(tokenizer, prompt), 32)


@pytest.mark.gpu
@pytest.mark.slow
def test_the_command_answers(tmp_path):
    assert "Paris" in output_of(start_python(tmp_path, generate.__file__, PROMPTS[0], "--model", MODEL))


def test_a_prompt_that_is_too_long_is_refused(tmp_path):
    result = python(tmp_path, generate.__file__, PROMPTS[-1], "--model", MODEL, "--cache", "100")
    assert result.returncode == 1 and "the cache holds 100" in result.stderr

"""Streams a language model's answer to a prompt. Each token is one launch, and is chosen on the GPU.

The model is transformers' own, with its static cache. Needs PyTorch and transformers. Without a GPU it makes a few
tokens with the NumPy reference.
"""

from __future__ import annotations

import argparse
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

import cudnn_fe as fe
import cudnn_fe.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK = 64  # tokens of the prompt in one call, so that one plan serves every length
TOKENS_WITHOUT_GPU = 3

Step = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


class Continuation(torch.nn.Module):
    """Holds the cache as buffers, which become the state of every plan."""

    length: torch.Tensor

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        self.model = model
        cache: Any = transformers.StaticCache(model.config, capacity)
        self.cache = cache
        with torch.no_grad():  # the first call allocates the cache
            model(torch.zeros(1, 1, dtype=torch.long, device=model.device), past_key_values=self.cache)
        self.register_buffer("length", torch.tensor(0, device=model.device))
        for number, layer in enumerate(self.cache.layers):
            self.register_buffer(f"keys{number}", layer.keys)
            self.register_buffer(f"values{number}", layer.values)

    def forward(self, tokens: torch.Tensor, count: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and the likeliest token after the first `count` tokens. Later calls overwrite the others."""
        for number, layer in enumerate(self.cache.layers):
            layer.keys, layer.values = getattr(self, f"keys{number}"), getattr(self, f"values{number}")
            layer.cumulative_length = self.length.clone()
        logits = self.model(tokens, past_key_values=self.cache, logits_to_keep=count - 1).logits
        self.length += count[0]
        return logits[0, 0], logits.argmax(-1)


class Writer:
    """Its plans for the prompt and for one token share the weights and the cache."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.module = Continuation(model, capacity + -capacity % CHUNK).eval()
        self.capacity, self.device = capacity, model.device
        self.one, blank = self._tensor([1]), self._tensor([[0] * CHUNK])
        self.step: Step
        if self.device.type == "cuda":
            self.step = cudnn_fe.torch.compile(self.module, (blank, self.one))
            self.step(self.step(blank, self.one)[1], self.one)  # builds the plan for one token
        else:
            self.step = by_reference(self.module)

    def steps(self, prompt: Sequence[int], most: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The logits and the token of each step, until the cache is full."""
        if not 0 < len(prompt) <= self.capacity:
            raise ValueError(f"the prompt has {len(prompt)} tokens, but the cache takes 1 to {self.capacity}")
        self.module.length.zero_()
        for start in range(0, len(prompt), CHUNK):
            chunk = list(prompt[start : start + CHUNK])
            result = self.step(self._tensor([chunk + [0] * (CHUNK - len(chunk))]), self._tensor([len(chunk)]))
        for _ in range(min(most - 1, self.capacity - len(prompt))):
            yield result
            result = self.step(result[1], self.one)
        yield result

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


def by_reference(module: Continuation) -> Step:
    @functools.cache
    def converted(length: int) -> Any:
        examples = torch.zeros(1, length, dtype=torch.long), torch.ones(1, dtype=torch.long)
        return cudnn_fe.torch.convert(module, examples, device=fe.DeviceProfile.named("h100"))

    def step(*arrays: torch.Tensor) -> Any:
        g, inputs, outputs = converted(arrays[0].shape[1])
        values = fe.reference.evaluate(g, dict(zip(inputs, arrays, strict=True)))
        for name, buffer in module.named_buffers(recurse=False):
            buffer.copy_(torch.from_numpy(np.array(values[g.get_tensor(name)])).view(buffer.shape))
        return tuple(torch.from_numpy(np.array(values[x])) for x in outputs)

    return step


def tokens_of(tokenizer: Any, prompt: str) -> list[int]:
    if not tokenizer.chat_template:
        return list(tokenizer(prompt).input_ids)
    return list(
        tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True).input_ids
    )


def answer(writer: Writer, tokenizer: Any, prompt: list[int], most: int) -> None:
    streamer, times = transformers.TextStreamer(tokenizer, skip_special_tokens=True), [time.perf_counter()]
    for _, token in writer.steps(prompt, most):
        chosen = token.cpu()
        times.append(time.perf_counter())
        streamer.put(chosen)
        if chosen == tokenizer.eos_token_id:
            break
    streamer.end()
    start, first, *later = times
    rate = f", then {len(later) / (later[-1] - first):,.1f} tokens a second" if later else ""
    print(f"{(first - start) * 1e3:,.1f} ms to the first token{rate}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face model, or a folder")
    parser.add_argument("--tokens", type=int, default=200, help="the most to write")
    parser.add_argument("--cache", type=int, default=512, help="the most tokens of the prompt and the answer together")
    options = parser.parse_args()
    if min(options.tokens, options.cache) < 1:
        parser.error("--tokens and --cache must be at least 1")
    device, most = (
        ("cuda", options.tokens) if torch.cuda.is_available() else ("cpu", min(options.tokens, TOKENS_WITHOUT_GPU))
    )
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        prompt = tokens_of(tokenizer, options.prompt)
        if len(prompt) > options.cache:
            raise ValueError(f"the prompt has {len(prompt)} tokens, but the cache holds {options.cache}; raise --cache")
        if device == "cpu":
            print(f"There is no GPU, so the NumPy reference makes {most} tokens.", file=sys.stderr)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16)
        answer(Writer(model.to(device), options.cache), tokenizer, prompt, most)
    except (OSError, ValueError, fe.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

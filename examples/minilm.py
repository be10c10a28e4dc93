"""Sentence embeddings by all-MiniLM-L6-v2, a BERT whose whole encoder is one graph and one launch.

Needs tokenizers, safetensors and huggingface_hub, and CuPy on a GPU.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from resnet18 import Array, Tensor, fetch, load_weights
from tokenizers import Tokenizer

import cudnn_fe as fe

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # as sentence-transformers has it; the rest of a text is dropped
BATCHES, LENGTHS = (1, 8, 32), (32, 128, MOST_TOKENS)
HALF = fe.DataType.HALF
# cuDNN 9.19's first choice for attention on Hopper clears a counter before each kernel, which short texts do not repay.
OPTIONS: dict[str, Any] = {"deselect_engines": ["eng9"]}


class Encoder:
    """The weights, on the GPU unless `device` is a profile, and graphs that share them."""

    def __init__(self, source: str, device: int | fe.DeviceProfile) -> None:
        self.device, self.config = device, json.loads(fetch(source, "config.json").read_bytes())
        self.xp: Any = np
        if isinstance(device, int):
            import cupy

            self.xp = cupy
        weights = load_weights(source)
        for index in range(self.config["num_hidden_layers"]):  # one product gives queries, keys and values
            prefix = f"encoder.layer.{index}.attention.self"
            for kind in ("weight", "bias"):
                three = [weights.pop(f"{prefix}.{name}.{kind}") for name in ("query", "key", "value")]
                weights[f"{prefix}.{kind}"] = np.concatenate(three)
        weights["embeddings.position_embeddings.weight"] += weights["embeddings.token_type_embeddings.weight"][0]
        self.weights = {name: self.xp.asarray(array.astype(np.float16)) for name, array in weights.items()}

    def look_up(self, tokens: Array) -> Any:
        words, places = (self.weights[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position"))
        return words[self.xp.asarray(tokens)] + places[: tokens.shape[1]]

    def graph(self, batch: int, length: int) -> fe.Graph:
        """From embeddings (batch, length, width) and each text's number of tokens, to the last hidden states."""
        g = fe.Graph("MiniLM", HALF, device=self.device)
        width, heads = self.config["hidden_size"], self.config["num_attention_heads"]
        x = g.tensor([batch, length, width], name="embeddings")
        counts = g.tensor([batch, 1, 1, 1], data_type=fe.DataType.INT32, name="counts")
        rows = g.constant(self.xp.full(counts.dim, length, np.int32))  # rows left out could hold NaNs, which spread

        def linear(x: Tensor, name: str) -> Tensor:
            w, b = g.constant(self.weights[f"{name}.weight"].T), g.constant(self.weights[f"{name}.bias"])
            return g.add(g.matmul(x, w, name=name), b)

        def norm(x: Tensor, name: str) -> Tensor:
            scale, bias = (g.constant(self.weights[f"{name}.LayerNorm.{kind}"]) for kind in ("weight", "bias"))
            return g.layernorm(x.set_data_type(HALF), scale, bias, self.config["layer_norm_eps"], name=name)[0]

        def attention(qkv: Tensor) -> Tensor:
            size = width // heads
            dim, stride = [batch, 3 * heads, length, size], [length * 3 * width, size, 3 * width, 1]
            by_heads, every = g.reshape(qkv, dim=dim, stride=stride), slice(None)
            q, k, v = (g.slice(by_heads, slices=[every, (i, i + heads), every, every]) for i in (0, heads, 2 * heads))
            o = g.sdpa(q, k, v, attn_scale=size**-0.5, padding_mask=True, seq_len_q=rows, seq_len_kv=counts)[0]
            o.set_stride([length * width, size, width, 1])
            return g.reshape(o, dim=[batch * length, width], stride=[width, 1])

        x = norm(g.reshape(x, dim=[batch * length, width]), "embeddings")
        for layer in (f"encoder.layer.{index}" for index in range(self.config["num_hidden_layers"])):
            attended = attention(linear(x, f"{layer}.attention.self"))
            x = norm(g.add(linear(attended, f"{layer}.attention.output.dense"), x), f"{layer}.attention.output")
            wide = g.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(g.add(linear(wide, f"{layer}.output.dense"), x), f"{layer}.output")
        x.set_output(True)
        return g


class Embedder:
    """Texts to unit vectors. Every bucket's plan is built here, so no request waits for a build.

    With a device profile for `device`, it builds nothing and computes with the NumPy reference.
    """

    def __init__(
        self,
        source: str,
        device: int | fe.DeviceProfile,
        batches: Sequence[int] = BATCHES,
        lengths: Sequence[int] = LENGTHS,
    ) -> None:
        self.encoder, self.batches, self.lengths = Encoder(source, device), sorted(batches), sorted(lengths)
        self.tokenizer = Tokenizer.from_file(str(fetch(source, "tokenizer.json")))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.lengths[-1])
        buckets = [(batch, length) for batch in batches for length in lengths] if isinstance(device, int) else []
        builds = fe.compile_all([self.encoder.graph(*bucket) for bucket in buckets], **OPTIONS)
        self.plans = {bucket: build.result() for bucket, build in zip(buckets, builds, strict=True)}

    def warm_up(self) -> None:
        """Run each plan once, on the thread that will serve: CuPy compiles its own kernels at their first use."""
        for batch, length in self.plans:
            self._embed_batch([[0] * length] * batch)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]

    def embed(self, texts: Sequence[list[int]]) -> Array:
        """A row for each list of tokens. Texts of like length run together, so that little is padding."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = np.empty((len(texts), self.encoder.config["hidden_size"]), np.float32)
        for start in range(0, len(order), self.batches[-1]):
            chosen = order[start : start + self.batches[-1]]
            vectors[chosen] = self._embed_batch([texts[index] for index in chosen])
        return vectors

    def _embed_batch(self, texts: Sequence[list[int]]) -> Array:
        xp, batch, length = self.encoder.xp, len(texts), max(map(len, texts))
        if self.plans:
            batch, length = min(x for x in self.batches if x >= batch), min(x for x in self.lengths if x >= length)
        tokens, counts = np.zeros((batch, length), np.int32), np.ones((batch, 1, 1, 1), np.int32)
        for row, text in enumerate(texts):
            tokens[row, : len(text)], counts[row] = text, len(text)
        embeddings, counts = self.encoder.look_up(tokens), xp.asarray(counts)
        if self.plans:
            hidden = self.plans[batch, length](embeddings, counts)
        else:
            g = self.encoder.graph(batch, length)
            values = fe.reference.evaluate(g, {g.get_tensor("embeddings"): embeddings, g.get_tensor("counts"): counts})
            (hidden,) = (array for tensor, array in values.items() if not tensor.is_virtual)
        is_token = xp.arange(length)[:, None] < counts[..., 0]
        sums = xp.where(is_token, hidden.reshape(batch, length, -1), 0).sum(1, dtype=np.float32)[: len(texts)]
        sums = sums.get() if self.plans else sums
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

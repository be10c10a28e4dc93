"""Sentence embeddings by all-MiniLM-L6-v2, a BERT that is one graph and one launch from tokens to vectors.

Needs tokenizers<1, safetensors and huggingface_hub, and CuPy on a GPU.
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

    def graph(self, batch: int, length: int) -> fe.Graph:
        """From tokens (batch, length) and each text's number of them, to a unit vector for each text."""
        g = fe.Graph("MiniLM", "float16", device=self.device)
        tokens = g.tensor([batch, length], data_type="int32", name="tokens")
        counts = g.tensor([batch], data_type="int32", name="counts")
        rows = g.constant(np.full(batch, length, np.int32))  # rows left out could hold NaNs, which spread
        w = {name: g.constant(array, frozen=True) for name, array in self.weights.items()}

        def linear(x: Tensor, name: str) -> Tensor:
            return g.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

        def norm(x: Tensor, name: str) -> Tensor:
            scale, bias = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
            return g.layernorm(x.astype("float16"), scale, bias, self.config["layer_norm_eps"], name=name)[0]

        def attention(qkv: Tensor) -> Tensor:
            q, k, v = qkv.reshape(batch, length, 3, self.config["num_attention_heads"], -1).permute(2, 0, 3, 1, 4)
            o = g.sdpa(q, k, v, attn_scale=q.shape[3] ** -0.5, padding_mask=True, seq_len_q=rows, seq_len_kv=counts)[0]
            return o.swapaxes(1, 2).flatten(2)

        words, places = (w[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position"))
        x = norm(words[tokens] + places[:length], "embeddings")
        for layer in (f"encoder.layer.{index}" for index in range(self.config["num_hidden_layers"])):
            attended = attention(linear(x, f"{layer}.attention.self"))
            x = norm(linear(attended, f"{layer}.attention.output.dense") + x, f"{layer}.attention.output")
            wide = g.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(linear(wide, f"{layer}.output.dense") + x, f"{layer}.output")
        sums = g.where(g.arange(length)[:, None] < counts[:, None, None], x, 0).sum(1)
        (sums * g.rsqrt((sums**2).sum(1, keepdims=True))).astype("float32").set_name("vectors").set_output(True)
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
        """Run each plan once, on the thread that will serve, so that no request pays for a first call."""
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
        batch, length = len(texts), max(map(len, texts))
        if self.plans:
            batch, length = min(x for x in self.batches if x >= batch), min(x for x in self.lengths if x >= length)
        tokens, counts = np.zeros((batch, length), np.int32), np.ones(batch, np.int32)
        for row, text in enumerate(texts):
            tokens[row, : len(text)], counts[row] = text, len(text)
        if self.plans:
            vectors = self.plans[batch, length](*map(self.encoder.xp.asarray, (tokens, counts)))
            return np.asarray(vectors.get()[: len(texts)])
        g = self.encoder.graph(batch, length)
        values = fe.reference.evaluate(g, {g.get_tensor("tokens"): tokens, g.get_tensor("counts"): counts})
        return values[g.get_tensor("vectors")]

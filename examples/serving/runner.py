"""Turns texts into tokens, pads them to a shape that the model takes, and runs it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]
# From tokens (batch, length), each row's count of them and, if the model has types, those (batch, length), all INT32,
# to FLOAT results (batch, width).
Forward = Callable[..., Array]


@dataclass(frozen=True)
class Card:
    """What the server must know of a model."""

    name: str
    task: Literal["embed", "rerank"]
    width: int  # of a result
    most_tokens: int
    padding: int = 0  # the token that fills a row
    has_types: bool = False  # whether the model is told which text of a pair each token is from
    prompt: str = ""  # goes before each text, or each query


class Inputs(NamedTuple):
    """What one request asks for: a result for each text or list of tokens, which is paired with the query if any."""

    items: list[str] | list[list[int]]
    query: str | None = None


class Results(NamedTuple):
    rows: Array
    token_count: int


class Encoded(NamedTuple):
    tokens: list[int]
    types: list[int]


class Runner:
    """`forward` gets only shapes from `batches` and `lengths`. Longer texts are cut to the longest length."""

    def __init__(
        self, card: Card, tokenizer: Tokenizer, forward: Forward, batches: Sequence[int], lengths: Sequence[int],
        *, on_gpu: bool,
    ) -> None:  # fmt: skip
        self.card, self.tokenizer, self.forward, self.on_gpu = card, tokenizer, forward, on_gpu
        self.batches, self.lengths = sorted(batches), sorted(lengths)
        self.vocabulary_size: int = tokenizer.get_vocab_size()
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.lengths[-1])

    def warm_up(self) -> None:
        """Run each shape once, so that no request pays for a first call."""
        for batch, length in itertools.product(self.batches, self.lengths) if self.on_gpu else ():
            self._run_batch([Encoded([0] * length, [0] * length)] * batch)

    def run(self, requests: Sequence[Inputs]) -> list[Results]:
        """Texts of like length run together, whichever request they came in, so that little is padding."""
        groups = [self._tokenize(inputs) for inputs in requests]
        sequences = [sequence for group in groups for sequence in group]
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index].tokens))
        rows = np.empty((len(sequences), self.card.width), np.float32)
        for start in range(0, len(order), self.batches[-1]):
            chosen = order[start : start + self.batches[-1]]
            rows[chosen] = self._run_batch([sequences[index] for index in chosen])
        ends = itertools.accumulate(map(len, groups))
        return [
            Results(rows[end - len(group) : end], sum(len(sequence.tokens) for sequence in group))
            for group, end in zip(groups, ends, strict=True)
        ]

    def _tokenize(self, inputs: Inputs) -> list[Encoded]:
        items: list[Any] = inputs.items
        if isinstance(items[0], list):
            return [Encoded(tokens, [0] * len(tokens)) for tokens in items]
        if inputs.query is None:
            texts: list[Any] = [self.card.prompt + text for text in items]
        else:
            texts = list(zip(itertools.repeat(self._shortened(self.card.prompt + inputs.query)), items))
        return [Encoded(encoding.ids, encoding.type_ids) for encoding in self.tokenizer.encode_batch(texts)]

    def _shortened(self, query: str) -> str:
        """The tokenizer pairs each piece that it cuts from one text with each from the other, which takes gigabytes."""
        encoding = self.tokenizer.encode(query, add_special_tokens=False)
        return query[: encoding.offsets[-1][1]] if encoding.overflowing else query

    def _run_batch(self, sequences: Sequence[Encoded]) -> Array:
        longest = max(len(sequence.tokens) for sequence in sequences)
        shape = next(x for x in self.batches if x >= len(sequences)), next(x for x in self.lengths if x >= longest)
        tokens, types = np.full(shape, self.card.padding, np.int32), np.zeros(shape, np.int32)
        counts = np.ones(shape[0], np.int32)  # attention to no token at all would give NaNs
        for row, sequence in enumerate(sequences):
            counts[row] = count = len(sequence.tokens)
            tokens[row, :count] = sequence.tokens
            if self.card.has_types:
                types[row, :count] = sequence.types
        results = self.forward(tokens, counts, types) if self.card.has_types else self.forward(tokens, counts)
        return results[: len(sequences)]

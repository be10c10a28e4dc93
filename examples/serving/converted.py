"""Any text model of sentence-transformers, with its own pooling and normalisation, through `cudnn_fe.torch`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer
from transformers import AutoConfig

import cudnn_fe.torch
from serving.model import Device, Function, Model
from serving.runner import Card

_QUERY, _DOCUMENT = " Which Way? ", "To the Café."  # with what tokenizers treat in different ways


class Pipeline(torch.nn.Module):
    """A model's modules with the arguments and the result of a `Forward`, and the first of them in half precision."""

    def __init__(self, model: Any, sample: dict[str, Any]) -> None:
        super().__init__()
        self.model = model.float().eval().requires_grad_(False)
        self.settings = {name: value for name, value in sample.items() if not isinstance(value, torch.Tensor)}
        model[0].half().register_forward_hook(_widen)

    def forward(self, tokens: torch.Tensor, counts: torch.Tensor, types: torch.Tensor | None = None) -> torch.Tensor:
        mask = torch.arange(tokens.shape[1], device=tokens.device) < counts[:, None]
        features = self.settings | {"input_ids": tokens.long(), "attention_mask": mask.long()}
        features = self.model(features if types is None else features | {"token_type_ids": types.long()})
        if isinstance(self.model, CrossEncoder):
            scores: torch.Tensor = self.model.activation_fn(features["scores"])
            return scores.reshape(len(tokens), -1)
        vectors: torch.Tensor = features["sentence_embedding"]
        return vectors[:, : self.model.truncate_dim].contiguous()


def _widen(_: torch.nn.Module, __: Any, features: dict[str, Any]) -> dict[str, Any]:
    return {name: x.float() if getattr(x, "dtype", None) is torch.half else x for name, x in features.items()}


def load(source: str, device: Device) -> Model:
    # Plans share the weights that are on the GPU, and each takes its own copy of those on the host.
    where = f"cuda:{device}" if isinstance(device, int) and torch.cuda.is_available() else "cpu"
    reranks = _is_cross_encoder(source)
    model: Any = (CrossEncoder if reranks else SentenceTransformer)(source, device=where)
    if reranks and model.num_labels != 1:
        raise ValueError(f"{source} gives {model.num_labels} scores for a pair, but ranking needs one")
    prompt = model.prompts.get(model.default_prompt_name) or ""
    sample = model.preprocess([(_QUERY, _DOCUMENT) if reranks else _QUERY], prompt=prompt or None)
    tokenizer = _own_tokenizer(model)
    if tokenizer.encode(prompt + _QUERY, _DOCUMENT if reranks else None).ids != sample["input_ids"][0].tolist():
        raise ValueError(f"{source} does more to a text than its tokenizer does, such as to fill a chat template")
    card = Card(
        name=Path(source).resolve().name if Path(source).is_dir() else source,
        task="rerank" if reranks else "embed",
        width=1 if reranks else model.get_embedding_dimension(),
        most_tokens=model.max_seq_length,
        padding=model.tokenizer.pad_token_id or 0,
        has_types="token_type_ids" in sample and bool(sample["token_type_ids"].any()),
        prompt=prompt,
    )
    pipeline = Pipeline(model, sample).eval()

    @functools.cache
    def function(batch: int, length: int) -> Function:
        shapes = [(batch, length), (batch,), (batch, length)][: 2 + card.has_types]
        examples = tuple(torch.ones(shape, dtype=torch.int32, device=where) for shape in shapes)
        return Function(*cudnn_fe.torch.convert(pipeline, examples, device=device))

    return Model(card, tokenizer, device, function)


def _is_cross_encoder(source: str) -> bool:
    try:
        names = AutoConfig.from_pretrained(source).architectures or []
    except ValueError as error:  # as for a table of static embeddings
        raise ValueError(f"{source} does not start with a model that transformers knows") from error
    return any(name.endswith("ForSequenceClassification") for name in names)


def _own_tokenizer(model: Any) -> Tokenizer:
    """A copy that needs neither transformers nor PyTorch."""
    if not hasattr(model.tokenizer, "backend_tokenizer"):
        raise ValueError("the model must start with a transformer whose tokenizer is of the tokenizers library")
    return Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())

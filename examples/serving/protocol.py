"""The JSON of requests, answers and errors: OpenAI's for embeddings, and Cohere's for ranking."""

from __future__ import annotations

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from serving.runner import Card, Inputs, Results, Runner

PATHS = {"embed": "/v1/embeddings", "rerank": "/rerank"}
MOST_INPUTS = 2048  # of a request, as OpenAI has it
MOST_QUERY_CHARACTERS = 1 << 14  # a query is tokenized once for each document
Json = dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": param, "code": None}}


class EmbeddingRequest(NamedTuple):
    inputs: Inputs
    encoding: str

    def answer(self, card: Card, results: Results) -> Json:
        rows = (
            results.rows.tolist() if self.encoding == "float" else [base64.b64encode(x).decode() for x in results.rows]
        )
        data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
        usage = {"prompt_tokens": results.token_count, "total_tokens": results.token_count}
        return {"object": "list", "data": data, "model": card.name, "usage": usage}


class RerankRequest(NamedTuple):
    inputs: Inputs
    top_n: int | None
    returns_documents: bool

    def answer(self, card: Card, results: Results) -> Json:
        scores = results.rows[:, 0]
        best = np.argsort(-scores, kind="stable")[: self.top_n].tolist()
        ranked = [{"index": index, "relevance_score": float(scores[index])} for index in best]
        for entry in ranked if self.returns_documents else ():
            entry["document"] = {"text": self.inputs.items[entry["index"]]}
        return {"results": ranked, "model": card.name, "usage": {"total_tokens": results.token_count}}


def embedding_request(data: bytes, runner: Runner) -> EmbeddingRequest:
    body = _body(data, runner.card, "embed")
    items = body.get("input")
    if isinstance(items, str) or (isinstance(items, list) and items and isinstance(items[0], int)):
        items = [items]
    if isinstance(items, list) and items and isinstance(items[0], list):
        _check_tokens(items, runner)
    else:
        _check_texts(items, "input", "a string, a list of strings, a list of tokens or a list of such lists")
    _check_count(items, "input")
    if (encoding := body.get("encoding_format") or "float") not in ("float", "base64"):
        raise Refusal(400, "encoding_format must be float or base64", "encoding_format")
    if body.get("dimensions") not in (None, runner.card.width):
        raise Refusal(400, f"this model's vectors have {runner.card.width} dimensions", "dimensions")
    return EmbeddingRequest(Inputs(items), encoding)


def rerank_request(data: bytes, runner: Runner) -> RerankRequest:
    body = _body(data, runner.card, "rerank")
    query, documents, top_n = body.get("query"), body.get("documents"), body.get("top_n")
    _check_texts([query], "query", "a string")
    if len(query) > MOST_QUERY_CHARACTERS:
        raise Refusal(400, f"query has {len(query)} characters; the most is {MOST_QUERY_CHARACTERS}", "query")
    _check_texts(documents, "documents", "a list of strings")
    _check_count(documents, "documents")
    if top_n is not None and (type(top_n) is not int or top_n < 1):
        raise Refusal(400, "top_n must be a positive integer", "top_n")
    if not isinstance(body.get("return_documents"), bool | None):
        raise Refusal(400, "return_documents must be true or false", "return_documents")
    return RerankRequest(Inputs(documents, query), top_n, bool(body.get("return_documents")))


def _body(data: bytes, card: Card, task: str) -> Any:
    if task != card.task:
        raise Refusal(404, f"{card.name} cannot {task}; it answers at {PATHS[card.task]}")
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(400, "the body must be a JSON object")
    if body.get("model", card.name) not in (card.name, card.name.rpartition("/")[2]):
        raise Refusal(404, f"the only model here is {card.name}", "model")
    return body


def _check_texts(texts: Any, param: str, wanted: str) -> None:
    if not isinstance(texts, list) or not texts or not all(isinstance(text, str) and text for text in texts):
        raise Refusal(400, f"{param} must be {wanted}, and none may be empty", param)
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise Refusal(400, f"{param} has half of a surrogate pair", param) from None


def _check_tokens(lists: list[Any], runner: Runner) -> None:
    """A list is not cut as a text is, since that would drop the token that ends it."""
    for index, tokens in enumerate(lists):
        if not isinstance(tokens, list) or set(map(type, tokens)) != {int}:
            raise Refusal(400, f"input {index} must be a list of integers, and none may be empty", "input")
        if len(tokens) > runner.lengths[-1]:
            raise Refusal(400, f"input {index} has {len(tokens)} tokens; the most is {runner.lengths[-1]}", "input")
        if min(tokens) < 0 or max(tokens) >= runner.vocabulary_size:
            raise Refusal(400, f"input {index} has a token outside 0 to {runner.vocabulary_size - 1}", "input")


def _check_count(items: list[Any], param: str) -> None:
    if len(items) > MOST_INPUTS:
        raise Refusal(400, f"{param} has {len(items)} texts; the most is {MOST_INPUTS}", param)

"""The routes, apart from any web framework: each takes the pieces of a body, and gives a status and a body."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import NamedTuple

import numpy as np
import prometheus_client as prometheus

import cudnn_fe as fe
from serving import protocol
from serving.batcher import Batcher
from serving.protocol import PATHS, Json, Refusal
from serving.runner import Inputs, Results, Runner

MOST_BYTES, MOST_WAITING = 1 << 20, 4 * protocol.MOST_INPUTS  # of a request's body; texts in the queue
Body = AsyncIterable[bytes]
Parser = Callable[[bytes, Runner], protocol.EmbeddingRequest | protocol.RerankRequest]


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json; charset=utf-8"


class Metrics:
    def __init__(self, waiting_texts: Callable[[], int]) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        seconds, sizes = [0.00025 * 2**n for n in range(16)], [2**n for n in range(14)]
        self.request_seconds = prometheus.Histogram(
            "encoder_request_seconds", "Time to answer", ["route", "status"], buckets=seconds, registry=registry
        )
        self.batch_texts = prometheus.Histogram(
            "encoder_batch_texts", "Texts in a batch", buckets=sizes, registry=registry
        )
        self.tokens = prometheus.Counter("encoder_tokens", "Tokens of the answered requests", registry=registry)
        prometheus.Gauge("encoder_waiting_texts", "Texts not yet answered", registry=registry).set_function(
            waiting_texts
        )
        builds = prometheus.Gauge("encoder_builds", "Builds by this process", registry=registry)
        builds.set_function(lambda: fe.cache.stats().builds)


class Service:
    """Make it on the event loop that will use it."""

    def __init__(self, runner: Runner, most_bytes: int = MOST_BYTES, most_waiting: int = MOST_WAITING) -> None:
        self._runner, self._most_bytes, self._most_waiting = runner, most_bytes, most_waiting
        self._metrics = Metrics(lambda: self._batcher.waiting_texts)
        self._batcher: Batcher = Batcher(runner, self._metrics.batch_texts.observe)
        self._is_closing = False
        self.routes: dict[tuple[str, str], Callable[[Body], Awaitable[Reply]]] = {
            ("POST", PATHS["embed"]): functools.partial(self._infer, PATHS["embed"], protocol.embedding_request),
            ("POST", PATHS["rerank"]): functools.partial(self._infer, PATHS["rerank"], protocol.rerank_request),
            ("GET", "/health"): self._health,
            ("GET", "/metrics"): self._scrape,
        }

    async def check_health(self) -> None:
        """Runs the model, since a GPU that has failed says so only when it is used."""
        await self._run(Inputs(["a"], "a" if self._runner.card.task == "rerank" else None))

    async def close(self) -> None:
        """Refuse new requests, and return once those that were accepted have their results."""
        self._is_closing = True
        await self._batcher.close()

    async def _infer(self, route: str, parse: Parser, body: Body) -> Reply:
        start = time.perf_counter()
        try:
            request = parse(await self._read(body), self._runner)
            if self._batcher.waiting_texts + len(request.inputs.items) > self._most_waiting:
                raise Refusal(429, "too many texts are waiting; try again shortly")
            results = await self._run(request.inputs)
            self._metrics.tokens.inc(results.token_count)
            reply = _reply(200, request.answer(self._runner.card, results))
        except Refusal as refusal:
            reply = _reply(refusal.status, refusal.body)
        self._metrics.request_seconds.labels(route, reply.status).observe(time.perf_counter() - start)
        return reply

    async def _health(self, _: Body) -> Reply:
        try:
            await self.check_health()
        except Refusal as refusal:
            return _reply(503, refusal.body)
        return _reply(200, {"model": self._runner.card.name, "device": "gpu" if self._runner.on_gpu else "reference"})

    async def _scrape(self, _: Body) -> Reply:
        return Reply(200, prometheus.generate_latest(self._metrics.registry), prometheus.CONTENT_TYPE_LATEST)

    async def _read(self, body: Body) -> bytes:
        data = bytearray()
        async for piece in body:
            data += piece
            if len(data) > self._most_bytes:
                raise Refusal(413, f"the body is larger than {self._most_bytes} bytes")
        return bytes(data)

    async def _run(self, inputs: Inputs) -> Results:
        if self._is_closing:
            raise Refusal(503, "the server is shutting down; try again")
        try:
            results = await self._batcher.run(inputs)
        except Exception as error:
            raise Refusal(500, f"the model failed: {error}") from error
        if not np.isfinite(results.rows).all():
            raise Refusal(500, "the model's result is not finite; it may overflow half precision")
        return results


def _reply(status: int, body: Json) -> Reply:
    return Reply(status, json.dumps(body).encode())

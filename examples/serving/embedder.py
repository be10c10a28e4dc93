"""The service for a program that makes the `Embedder` of minilm.py itself."""

from __future__ import annotations

from collections.abc import AsyncIterator

from aiohttp import web
from minilm import MODEL, Embedder

from serving import standalone
from serving.protocol import PATHS
from serving.runner import Array, Card, Runner
from serving.service import MOST_WAITING, Service

_SERVICE = web.AppKey("service", Service)


def application(embedder: Embedder, most_waiting: int = MOST_WAITING) -> web.Application:
    """With the route for embeddings alone. It needs no event loop until it starts."""

    async def running(app: web.Application) -> AsyncIterator[None]:
        app[_SERVICE] = Service(_runner_of(embedder), most_waiting=most_waiting)
        yield
        await app[_SERVICE].close()

    async def embeddings(request: web.Request) -> web.Response:
        return await standalone.handle(request.app[_SERVICE].routes["POST", PATHS["embed"]], request)

    app = web.Application()
    app.router.add_post(PATHS["embed"], embeddings)
    app.cleanup_ctx.append(running)
    return app


async def serve(embedder: Embedder, host: str, port: int) -> None:
    await standalone.serve(_runner_of(embedder), host, port)


def _runner_of(embedder: Embedder) -> Runner:
    def forward(tokens: Array, counts: Array) -> Array:
        return embedder.embed([row[:count].tolist() for row, count in zip(tokens, counts, strict=True)])

    card = Card(MODEL, "embed", embedder.encoder.config["hidden_size"], embedder.lengths[-1])
    batches = embedder.batches if embedder.plans else range(1, embedder.batches[-1] + 1)
    return Runner(card, embedder.tokenizer, forward, batches, embedder.lengths, on_gpu=bool(embedder.plans))

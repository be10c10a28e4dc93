"""Serves all-MiniLM-L6-v2's sentence embeddings at POST /v1/embeddings, in the format of OpenAI's API.

Needs aiohttp, and what minilm.py needs. Without a GPU it says so, and serves from the NumPy reference.
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import contextlib
import json
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web
from minilm import MODEL, Embedder
from resnet18 import Array

import cudnn_fe as fe

MOST_BYTES, MOST_TEXTS, MOST_WAITING = 1 << 20, 256, 1024  # of a request, of a request, and texts in the queue
Answer = tuple[Array, int]  # the vectors, and the number of tokens


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": param, "code": None}}


class Batcher:
    """Embeds on one thread. The requests that arrive meanwhile make the next batch, so none waits for a timer."""

    def __init__(self, embedder: Embedder, most_waiting: int) -> None:
        self.embedder, self.room = embedder, most_waiting
        self.queue: asyncio.Queue[tuple[list[str], asyncio.Future[Answer]]] = asyncio.Queue()

    async def embed(self, texts: list[str]) -> Answer:
        if len(texts) > self.room:
            raise Refusal(429, "too many texts are waiting; try again shortly")
        self.room -= len(texts)
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((texts, answer))
        return await answer

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1) as thread:
            await asyncio.wrap_future(thread.submit(self.embedder.warm_up))
            task = asyncio.create_task(self._serve(thread))
            yield
            task.cancel()

    async def _serve(self, thread: ThreadPoolExecutor) -> None:
        while True:
            waiting = [await self.queue.get()]
            waiting += [self.queue.get_nowait() for _ in range(self.queue.qsize())]
            work = asyncio.wrap_future(thread.submit(self._answers, [texts for texts, _ in waiting]))
            await asyncio.wait([work])
            for index, (texts, answer) in enumerate(waiting):
                self.room += len(texts)
                if answer.cancelled():
                    continue
                if error := work.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(work.result()[index])

    def _answers(self, requests: list[list[str]]) -> list[Answer]:
        tokens = self.embedder.tokenize([text for texts in requests for text in texts])
        vectors, answers, start = self.embedder.embed(tokens), [], 0
        for texts in requests:
            own = slice(start, start := start + len(texts))
            answers.append((vectors[own], sum(map(len, tokens[own]))))
        return answers


async def parse(request: web.Request, width: int) -> tuple[list[str], str]:
    """The texts and the encoding that a request asks for."""
    try:
        body = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is larger than {MOST_BYTES} bytes") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(400, "the body must be a JSON object")
    if body.get("model", MODEL) not in (MODEL, MODEL.split("/")[1]):
        raise Refusal(404, f"the only model here is {MODEL}", "model")
    texts = [body["input"]] if isinstance(body.get("input"), str) else body.get("input")
    if not isinstance(texts, list) or not texts or not all(isinstance(text, str) and text for text in texts):
        raise Refusal(400, "input must be a string or a list of strings, and none may be empty", "input")
    if len(texts) > MOST_TEXTS:
        raise Refusal(400, f"input has {len(texts)} texts; the most is {MOST_TEXTS}", "input")
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise Refusal(400, "input has half of a surrogate pair", "input") from None
    if (encoding := body.get("encoding_format") or "float") not in ("float", "base64"):
        raise Refusal(400, "encoding_format must be float or base64", "encoding_format")
    if body.get("dimensions") not in (None, width):
        raise Refusal(400, f"this model's vectors have {width} dimensions", "dimensions")
    return texts, encoding


def application(embedder: Embedder, most_waiting: int = MOST_WAITING) -> web.Application:
    batcher = Batcher(embedder, most_waiting)

    async def embeddings(request: web.Request) -> web.Response:
        try:
            texts, encoding = await parse(request, embedder.encoder.config["hidden_size"])
            vectors, count = await batcher.embed(texts)
        except Refusal as refusal:
            return web.json_response(refusal.body, status=refusal.status)
        rows: list[Any] = vectors.tolist() if encoding == "float" else [base64.b64encode(x).decode() for x in vectors]
        data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
        usage = {"prompt_tokens": count, "total_tokens": count}
        return web.json_response({"object": "list", "data": data, "model": MODEL, "usage": usage})

    app = web.Application(client_max_size=MOST_BYTES)
    app.router.add_post("/v1/embeddings", embeddings)
    app.cleanup_ctx.append(batcher.running)
    return app


async def serve(embedder: Embedder, host: str, port: int) -> None:
    runner, stop = web.AppRunner(application(embedder), access_log=None), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        print(f"Listening on http://{host}:{runner.addresses[0][1]}/v1/embeddings", flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--model", default=MODEL, help="the model on Hugging Face, or a folder with its files")
    options = parser.parse_args()
    device: int | fe.DeviceProfile = 0
    try:
        print(f"Building plans for {fe.DeviceProfile.from_device(0).name}.", flush=True)
    except fe.BackendError as error:
        print(f"No GPU: {str(error).split('. ')[0]}. Serving from the NumPy reference, which is slow.", flush=True)
        device = fe.DeviceProfile.named("h100")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(Embedder(options.model, device), options.host, options.port))
    except KeyError as error:
        sys.exit(f"error: the model lacks {error}")
    except (OSError, OverflowError, ValueError, fe.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

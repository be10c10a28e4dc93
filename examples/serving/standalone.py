"""The service over HTTP, for one GPU."""

from __future__ import annotations

import asyncio
import functools
import signal
from collections.abc import Awaitable, Callable

from aiohttp import web

from serving.protocol import PATHS
from serving.runner import Runner
from serving.service import MOST_BYTES, Body, Reply, Service

_SECONDS_TO_SEND = 10  # at shutdown, once every result is computed


async def handle(route: Callable[[Body], Awaitable[Reply]], request: web.Request) -> web.Response:
    reply = await route(request.content.iter_any())
    return web.Response(status=reply.status, body=reply.body, headers={"Content-Type": reply.content_type})


def application(service: Service) -> web.Application:
    app = web.Application()
    app.add_routes(
        web.route(method, path, functools.partial(handle, route)) for (method, path), route in service.routes.items()
    )
    return app


async def serve(runner: Runner, host: str, port: int, most_bytes: int = MOST_BYTES) -> None:
    """Until SIGTERM or SIGINT, and then until all that was accepted is answered."""
    service, stop = Service(runner, most_bytes), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    server = web.AppRunner(application(service), access_log=None, shutdown_timeout=_SECONDS_TO_SEND)
    await server.setup()
    try:
        await web.TCPSite(server, host, port).start()
        print(f"Listening on http://{host}:{server.addresses[0][1]}{PATHS[runner.card.task]}", flush=True)
        await stop.wait()
    finally:
        await service.close()
        await server.cleanup()

"""The service as a Ray Serve application. Ray routes the requests, and starts and replaces the replicas."""

from __future__ import annotations

from pathlib import Path

from ray import serve
from starlette.requests import Request
from starlette.responses import Response

import cudnn_fe as fe
from serving import plan_folder
from serving.service import Service


class Replica:
    """It batches as the one-GPU server does, with no timer. `serve.batch` by default holds a batch for 10 ms."""

    async def __init__(self, folder: Path, on_gpu: bool, most_bytes: int) -> None:  # type: ignore[misc]
        fe.cache.configure(never_build=True)
        self._service = Service(plan_folder.load(folder, on_gpu=on_gpu), most_bytes)

    async def __call__(self, request: Request) -> Response:
        if not (route := self._service.routes.get((request.method, request.url.path))):
            return Response(
                status_code=405 if any(path == request.url.path for _, path in self._service.routes) else 404
            )
        reply = await route(request.stream())
        return Response(reply.body, reply.status, {"Content-Type": reply.content_type})

    async def check_health(self) -> None:
        await self._service.check_health()


def application(folder: Path, replicas: int, *, on_gpu: bool, most_bytes: int) -> serve.Application:
    """Every node must see the folder of plans at this path."""
    _, shapes = plan_folder.read_index(folder)
    ongoing = max(4 * batch for batch, _ in shapes)
    deployment = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_gpus": int(on_gpu)},
        # Ray's 5 would be the size of every batch. This lets one run, one wait, and as many again be on their way.
        max_ongoing_requests=ongoing,
        # By default Ray queues without limit. Beyond this it answers 503, which clients retry.
        max_queued_requests=max(1024, ongoing * replicas),
        # A replica is replaced after three failed checks. At Ray's 10 s, a broken GPU would get requests for 30 s.
        health_check_period_s=2,
        # Ray tries 20 times, but plans that do not load never will.
        max_constructor_retry_count=3,
        # By default each request writes a line to a log.
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(folder, on_gpu, most_bytes)

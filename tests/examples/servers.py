"""Starts servers on loopback, and talks to them. CUDNN_FE_TEST_MINILM may name a folder with the default model."""

import asyncio
import contextlib
import http.client
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import minilm
from aiohttp.test_utils import TestServer
from prometheus_client.parser import text_string_to_metric_families
from serving import standalone
from serving.service import Service
from support import ROOT, environment_with, unavailable

SOURCE = os.environ.get("CUDNN_FE_TEST_MINILM") or minilm.MODEL
SENTENCES = [
    "A man is playing the guitar.",
    "Someone plays music on a stringed instrument.",
    "Interest rates rose sharply after the central bank met on Tuesday, and bond prices fell.",
]


class Running(NamedTuple):
    process: subprocess.Popen
    greeting: str
    url: str

    @property
    def root(self):
        return f"http://{urlsplit(self.url).netloc}"


def require(package):
    if not importlib.util.find_spec(package):
        unavailable(f"{package} is not installed")


@contextlib.contextmanager
def fetching():
    try:
        yield
    except OSError as error:
        unavailable(f"the model cannot be fetched: {error}")


@contextlib.contextmanager
def served(runner, **options):
    """Serves from another thread of this process, and gives the address."""

    async def start():
        service = Service(runner, **options)
        server = TestServer(standalone.application(service))
        await server.start_server()
        return service, server

    async def stop():
        await service.close()
        await server.close()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        service, server = loop.run_until_complete(start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.port}"
        finally:
            asyncio.run_coroutine_threadsafe(stop(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


@contextlib.contextmanager
def command(folder, script, *flags, **settings):
    """Runs a server of examples/ until the block ends, and then sends it SIGTERM."""
    arguments = [sys.executable, ROOT / "examples" / script, *map(str, flags)]
    environment = environment_with(**settings)
    with subprocess.Popen(arguments, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            greeting, listening = process.stdout.readline(), process.stdout.readline()
            assert listening.startswith("Listening on http://127.0.0.1:"), greeting + listening
            yield Running(process, greeting, listening.split()[-1])
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def openai_client(root, max_retries=0):
    require("openai")
    import openai

    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{root}/v1", api_key="unused", max_retries=max_retries, http_client=direct)


def metrics(root):
    """Each sample's value, by its name and the values of its labels."""
    families = text_string_to_metric_families(get(f"{root}/metrics")[1])
    return {" ".join([x.name, *x.labels.values()]): x.value for family in families for x in family.samples}


def get(url):
    return _exchange("GET", url, None)


def post(url, body):
    return _exchange("POST", url, body if isinstance(body, bytes) else json.dumps(body))


def _exchange(method, url, body):
    """The status, and the body: decoded if it is JSON, and else as text."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, urlsplit(url).path, body)
        answer = connection.getresponse()
        text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.getheader("Content-Type", "") else text

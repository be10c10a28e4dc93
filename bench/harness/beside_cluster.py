"""Times one client's requests to a folder of plans, served alone and through Ray. local_cluster.py runs this."""

import contextlib
import http.client
import json
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
TURNS, REQUESTS = 5, 200


def connected(running, port, script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments, "--port", str(port)]
    process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    running.callback(process.terminate)
    assert any(line.startswith("Listening") for line in process.stdout)
    return running.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)))


def seconds_of_a_request(connection):
    start = time.perf_counter()
    connection.request("POST", "/v1/embeddings", b'{"input": "A man plays."}')
    answer = connection.getresponse()
    assert answer.read() and answer.status == 200
    return time.perf_counter() - start


def main(plans, results):
    with contextlib.ExitStack() as running:
        connections = {
            "through Ray": connected(running, 8000, "embedding_cluster.py", plans),
            "alone": connected(running, 8100, "embedding_server.py", "--plans", plans),
        }
        seconds = {way: [] for way in connections}
        for _ in range(TURNS):
            for way, connection in connections.items():
                seconds[way] += [seconds_of_a_request(connection) for _ in range(REQUESTS)]
    Path(results).write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Serves a folder from embedding_plans.py on a running Ray cluster, with a replica on each GPU. Needs ray[serve].

In a cluster without GPUs it says so, and a replica for each node serves from the NumPy reference.
"""

from __future__ import annotations

import argparse
import signal
import threading
from pathlib import Path

import ray
import serving
from ray import serve
from serving import cluster, options, plan_folder
from serving.protocol import PATHS

APPLICATION = "encoder"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", type=Path, help="the folder, which every node must see at the same path")
    parser.add_argument("--address", default="auto", help="the cluster's (default: the one that this machine is in)")
    parser.add_argument("--replicas", type=options.positive, help="default: one for each GPU")
    options.add_http_flags(parser)
    flags = parser.parse_args()
    if not 0 < flags.port < 1 << 16:
        parser.error("every node listens on the same port, which must be 1 to 65535")
    with options.errors_in_one_line():
        card, _ = plan_folder.read_index(flags.plans)
        ray.init(flags.address, runtime_env={"py_modules": [serving]}, log_to_driver=False)
        gpus = int(ray.cluster_resources().get("GPU", 0))
        replicas = flags.replicas or gpus or sum(node["Alive"] for node in ray.nodes())
        where = f"{gpus} GPUs" if gpus else "the NumPy reference, which is slow: the cluster has no GPU"
        print(f"Starting {replicas} replicas on {where}.", flush=True)
        serve.start(http_options={"host": flags.host, "port": flags.port})
        app = cluster.application(flags.plans.resolve(), replicas, on_gpu=gpus > 0, most_bytes=flags.max_bytes)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            serve.run(app, name=APPLICATION)
            print(f"Listening on http://{flags.host}:{flags.port}{PATHS[card.task]}", flush=True)
            threading.Event().wait()
        finally:
            serve.delete(APPLICATION)  # each replica first answers what it has accepted
            if not serve.status().applications:
                serve.shutdown()


if __name__ == "__main__":
    main()

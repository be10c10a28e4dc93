"""Runs a command, such as bash, beside a Ray cluster of two nodes on this machine. Needs ray[serve] and `unshare`.

Each replica of Ray Serve listens on every interface, and no setting changes that. So the cluster and the command get
a network of their own, which has only loopback. All their processes end when the command does.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or Ray reports that the statistics are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: take loopback, and look for no route to a public address
    "RAY_SERVE_WORKER_PROXY_HTTP_PORT": "8001",  # the second node's, since both share a machine
    "RAY_enable_worker_prestart": "0",
}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def run_beside_cluster(command: list[str], folder: str, gpus: int) -> int:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.environ.update(SETTINGS, RAY_TMPDIR=folder)
    environment = dict(os.environ)
    # Without this file in its home, Ray asks the clouds' metadata services where it is, even with its statistics off.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = folder

    from ray.cluster_utils import Cluster  # which reads the settings

    cluster = Cluster()
    try:
        # A replica takes one core, so each node has room for one.
        cluster.add_node(
            num_cpus=1, num_gpus=gpus, include_dashboard=False, no_monitor=True, dashboard_agent_listen_port=0
        )
        cluster.add_node(num_cpus=1, num_gpus=gpus)
        environment["RAY_ADDRESS"] = cluster.address
        environment["RAY_AUTH_TOKEN_PATH"] = f"{folder}/.ray/auth_token"  # which the head has just made
        return subprocess.call(command, env=environment)
    finally:
        cluster.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--gpu", action="store_true", help="each node declares the first GPU as its own")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="default: bash")
    flags = parser.parse_args()
    if not flags.unshared:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, __file__, "--unshared", *sys.argv[1:]])
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(run_beside_cluster(flags.command or ["bash"], folder, int(flags.gpu)))


if __name__ == "__main__":
    main()

"""Runs a Ray cluster of two nodes on loopback, prints its address, and stops it once the standard input is closed."""

import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    # A replica takes one core, so each node has room for one.
    cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, dashboard_agent_listen_port=0)
    cluster.add_node(num_cpus=1)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()

"""A process that builds on command, for timings that need every cache of a process to be empty.

Usage: python fresh.py ours|peer. It answers each line, a workload's name or "many", once that is built.
"""

import sys
import threading
import time

import cudnn
import torch
from contenders import peer_handle
from workloads import OUR_TYPES, PEER_TYPES, Workload, all_workloads, conv, matmul, our_graph, peer_graph

import cudnn_fe as fe

MANY = 32


def build(workload, arrays, is_ours):
    if is_ours:
        g = our_graph()
        workload.define(g, workload.ours, workload.describe(arrays, OUR_TYPES))
        return g.compile()
    g = peer_graph(peer_handle())
    workload.define(g, workload.peer, workload.describe(arrays, PEER_TYPES))
    g.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return g


def attention(index):
    """Head sizes, groups and masks make these differ in their kernels, and not merely in their lengths."""
    heads, size, is_causal = 1 << index % 4, 32 * (1 + index // 4 % 4), index >= 16
    shapes = [(1, 8, 256 + 64 * index, size), *[(1, heads, 256 + 64 * index, size)] * 2]
    return Workload(
        lambda: [torch.empty(shape, dtype=torch.bfloat16, device="cuda") for shape in (*shapes, shapes[0])],
        lambda g, q, k, v: g.sdpa(q, k, v, attn_scale=0.1, causal_mask=is_causal)[0],
        lambda g, q, k, v: g.sdpa(q=q, k=k, v=v, attn_scale=0.1, use_causal_mask=is_causal, generate_stats=False)[0],
        None,
    )


def build_many(cases, is_ours):
    if not is_ours:
        return [build(workload, arrays, False) for workload, arrays in cases]
    graphs = [our_graph() for _ in cases]
    for g, (workload, arrays) in zip(graphs, cases, strict=True):
        workload.define(g, workload.ours, workload.describe(arrays, OUR_TYPES))
    return [future.result() for future in fe.compile_all(graphs)]


class Bystander(threading.Thread):
    """Another Python thread, which notes the longest that it had to wait."""

    longest = 0.0

    def run(self):
        while True:
            before = time.perf_counter()
            time.sleep(0.001)
            self.longest = max(self.longest, time.perf_counter() - before - 0.001)


def main(is_ours):
    cases = {name: (workload, workload.arrays()) for name, workload in all_workloads().items()}
    many = [(workload, workload.arrays()) for workload in map(attention, range(MANY))]
    activated = Workload(matmul(8, 64).arrays, *[lambda g, a, b: g.tanh(g.matmul(a, b))] * 2, None)
    kept = [build(workload, workload.arrays(), is_ours) for workload in (matmul(8, 64), conv(1, 8), activated)]
    bystander = Bystander(daemon=True)
    bystander.start()
    print("the libraries are loaded", flush=True)
    for line in sys.stdin:
        bystander.longest, before = 0.0, fe.cache.stats().builds
        kept.append(build_many(many, is_ours) if line.strip() == "many" else build(*cases[line.strip()], is_ours))
        time.sleep(0)
        print(bystander.longest, fe.cache.stats().builds - before, flush=True)


if __name__ == "__main__":
    main(sys.argv[1] == "ours")

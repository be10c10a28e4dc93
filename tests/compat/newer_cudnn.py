"""Builds attention with the features of newer cuDNNs on us and on the peer, and prints what cuDNN was given."""

import json
import sys

from compat_support import LIBRARIES, library, new_graph, ours

CUMULATIVE, MIXED = ("cu_seq_len_q", "cu_seq_len_kv"), ("cu_seq_len_q", "seq_len_kv")
# name: (the first cuDNN that has it, how it differs from plain attention)
CASES = {
    "tokens": ("9.24", {"lengths": CUMULATIVE, "ragged": True, "use_causal_mask_bottom_right": True, "left": 9}),
    "multiplier": ("9.24", {"lengths": ("seq_len_q", "seq_len_kv"), "ragged": True}),
    "mixed, with a sink": ("9.24", {"lengths": MIXED, "sink": True, "diagonal_band_right_bound": 3}),
    "base 2": ("9.27", {"stats_use_log2": True, "use_causal_mask": True}),
    "unfused": ("9.22", {"unfuse_fma": True}),
}


def attention(cudnn, lengths=(), ragged=False, sink=False, left=None, graph=None, **options):
    g, types, unified = graph or new_graph(cudnn), cudnn.data_type, cudnn.attention_implementation.UNIFIED

    def integers(count, uid):
        return g.tensor([count, 1, 1, 1], [1, 1, 1, 1], types.INT32, uid=uid)

    q, k, v = (g.tensor([2, 4, 64, 128], [32768, 128, 512, 1], uid=uid) for uid in (1, 2, 3))
    options |= {name: integers(2 + name.startswith("cu"), uid) for uid, name in enumerate(lengths, 10)}
    options |= {"sink_token": g.tensor([1, 4, 1, 1], [4, 1, 1, 1], types.FLOAT)} if sink else {}
    options |= {"diagonal_band_left_bound": left, "use_padding_mask": bool(lengths), "implementation": unified}
    o, stats = g.sdpa(q, k, v, generate_stats=True, attn_scale=0.125, **options)
    o.set_output(True).set_dim(q.get_dim()).set_stride(q.get_stride()).set_uid(4)
    stats.set_output(True).set_data_type(types.FLOAT).set_uid(5)
    for uid, x in enumerate((q, k, v, o) * ragged, 20):
        x.set_ragged_offset(integers(3, uid)).set_ragged_offset_multiplier(512)
    return g


def without_uids(graph):
    """cuDNN's own account of a graph, with each tensor described where it is used."""
    tensors = {x["name"]: x for x in graph["tensors"]}

    def resolved(value):
        if isinstance(value, list):
            return [resolved(x) for x in value]
        if not isinstance(value, dict):
            return resolved(tensors[value]) if value in tensors else value
        if "nodes" in value:
            return without_uids(value)
        left_out = ("dim", "stride") if value.get("isByValue") else ()  # a scalar's rank means nothing
        return {key: resolved(x) for key, x in value.items() if key not in ("name", *left_out) and "Uid" not in key}

    return resolved(graph["nodes"])


def lowered(cudnn, g):
    from cudnn_fe._cudnn.engines import serialize

    g.build([cudnn.heur_mode.A])
    data = (
        serialize(g._plan(None)._contents.compiled.step_graph.steps[0].code) if cudnn is ours else bytes(g.serialize())
    )
    graph, _ = json.JSONDecoder().raw_decode(data.decode("latin-1").split('"operationGraph":')[1])
    return sorted(g.get_plan_name_at_index(0).split("_")), without_uids(graph)


def main():
    version = ours.backend_version()
    results = {
        name: [lowered(x, attention(x, **case)) for x in map(library, LIBRARIES)] for name, (_, case) in CASES.items()
    }
    # As FlashInfer does: one plan for the largest batch, given each call's shapes.
    g = attention(ours, **CASES["tokens"][1], graph=new_graph(ours, is_override_shape_enabled=True))
    g.build([ours.heur_mode.A])
    uids = [1, 2, 3, 4, 5, 10, 11, 20, 21, 22, 23]
    dims = [[1, 4, 48, 128]] * 4 + [[1, 4, 48, 1]] + [[2, 1, 1, 1]] * 6
    strides = [[24576, 128, 512, 1]] * 4 + [[192, 48, 1, 1]] + [[1, 1, 1, 1]] * 6
    plan = g._plan(None, None, uids, dims, strides)
    overridden = plan.outputs[0].dim if plan._contents.compiled.step_graph.steps[0].overrides else "built anew"
    json.dump({"version": version, "results": results, "overridden": overridden}, sys.stdout)


if __name__ == "__main__":
    main()

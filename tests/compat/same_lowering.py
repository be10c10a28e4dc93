"""Builds graphs with the newest features on us and on the peer, and prints what cuDNN was given."""

import json
import sys

from attention_cases import NEWER_UNIFIED, Case
from attention_peer import define_in_peer
from compat_support import LIBRARIES, library, ours
from newer_cudnn import lowered
from support import profile, row_major
from test_mxfp8 import engine_of_the_pattern

FP8_BACKWARD = Case(backward=True, data_type="FP8_E4M3", d_qk=128, d_v=128, s_q=128, s_kv=128)


def graph_for(cudnn, sm, **options):
    kind, types = getattr(cudnn._compiled_module, "backend_graph", cudnn.pygraph), cudnn.data_type
    options = {"io_data_type": types.HALF, "intermediate_data_type": types.FLOAT} | options
    properties = cudnn.create_device_properties(profile(sm).to_json())
    return kind(**{"compute_data_type": types.FLOAT} | options, device_property=properties, sm_version=sm)


def of_case(c, sm=90):
    return lambda cudnn: define_in_peer(cudnn, c, lambda **options: graph_for(cudnn, sm, **options))[0]


def tensor(g, dim, data_type, stride=None, **options):
    return g.tensor(dim, stride or list(row_major(tuple(dim))), data_type, **options)


def block_scales(cudnn, g, dim, stride=None):
    return tensor(g, dim, cudnn.data_type.FP8_E8M0, stride, reordering_type=cudnn.tensor_reordering.F8_128x4)


def with_masks(cudnn, g, *sinks):
    types = cudnn.data_type
    options = {name: tensor(g, [2, 1, 1, 1], types.INT32) for name in ("seq_len_q", "seq_len_kv")}
    return options | {"use_padding_mask": True} | {name: tensor(g, [1, 4, 1, 1], types.FLOAT) for name in sinks}


def mxfp8(cudnn, has_masks=False, **options):
    g, types = graph_for(cudnn, 100), cudnn.data_type
    operands = [tensor(g, [2, heads, length, 128], types.FP8_E4M3) for heads, length in ((4, 200), (2, 300), (2, 300))]
    for dim, stride in (([2, 4, 256, 4], None), ([2, 2, 384, 4], None), ([2, 2, 12, 128], [3072, 1536, 1, 12])):
        operands.append(block_scales(cudnn, g, dim, stride))
    options |= with_masks(cudnn, g, "sink_token") if has_masks else {}
    o, stats, amax = g.sdpa_mxfp8(*operands, generate_stats=True, attn_scale=0.125, **options)
    o.set_output(True).set_dim([2, 4, 200, 128]).set_stride(list(row_major((2, 4, 200, 128))))
    amax.set_dim([1] * 4).set_stride([1] * 4)
    for x in (stats, amax):
        x.set_output(True).set_data_type(types.FLOAT)
    return g


def mxfp8_backward(cudnn, key_heads=4, has_masks=False, **options):
    g, types = graph_for(cudnn, 100), cudnn.data_type
    dims = {name: [2, 4, 256, 128] for name in ("q", "q_T", "dO", "dO_T")}
    dims |= {name: [2, key_heads, 384, 128] for name in ("k", "k_T", "v")}
    for name, (batch, heads, length, size) in dims.items():
        options[name] = tensor(g, dims[name], types.FP8_E4M3)
        blocks = [length // 32, size] if name.endswith("_T") else [length, size // 32]
        options[f"descale_{name}"] = block_scales(cudnn, g, [batch, heads, *blocks])
    options |= {name: tensor(g, dims["q"], types.BFLOAT16) for name in ("o_f16", "dO_f16")}
    options |= with_masks(cudnn, g, "sink_token", "dSink_token") if has_masks else {}
    results = g.sdpa_mxfp8_backward(stats=tensor(g, [2, 4, 256, 1], types.FLOAT), attn_scale=0.125, **options)
    for x, dim in zip(results, [dims[name] for name in "qkv"] + [[1] * 4] * 3, strict=True):
        x.set_output(True).set_dim(dim).set_stride(list(row_major(tuple(dim))))
        x.set_data_type(types.BFLOAT16 if dim[0] > 1 else types.FLOAT)
    return g


def groups(cudnn):
    g, types = graph_for(cudnn, 90), cudnn.data_type
    starts, weight = tensor(g, [4, 1, 1], types.INT32), tensor(g, [4, 128, 64], types.HALF, [8192, 1, 128])
    product = g.moe_grouped_matmul(tensor(g, [1, 256, 128], types.HALF), weight, starts)
    total = g.reduction(product, cudnn.reduction_mode.ADD, group_offset=starts)
    total.set_output(True).set_dim([4, 1, 64]).set_stride([64, 64, 1]).set_data_type(types.FLOAT)
    return g


def gradient_of_experts(cudnn):
    """Only cuDNN for CUDA 13 has an engine, so this gives the engines that it would try."""
    g, types = graph_for(cudnn, 90), cudnn.data_type
    operands = [tensor(g, [1, 256, size], types.HALF) for size in (64, 128)]
    y = g.moe_grouped_matmul_bwd(*operands, tensor(g, [4, 1, 1], types.INT32)).set_output(True)
    g.validate(), g.build_operation_graph()
    return y.get_dim(), y.get_stride(), g.get_engine_count()


def rope(cudnn):
    g, types, dim = graph_for(cudnn, 90), cudnn.data_type, [2, 4, 64, 64]
    freqs = tensor(g, [64, 1, 1, 32], types.FLOAT)
    q, k = (g.rope(tensor(g, dim, types.HALF), freqs, scale, 32).set_output(True) for scale in (0.5, 1.0))
    o, _ = g.sdpa(q, k, tensor(g, dim, types.HALF), generate_stats=False)
    o.set_output(True).set_dim(dim).set_stride(list(row_major(tuple(dim))))
    if cudnn is ours:  # which would otherwise rotate by a kernel of ours
        g._settle(), g._core.build_operation_graph()
        g._is_lowered = g._is_final = True
    return g


CASES = {
    **{name: of_case(c) for name, (_, c) in NEWER_UNIFIED.items()},
    "FP8 backward with a sink": of_case(FP8_BACKWARD.but(sink=True), 100),
    "MXFP8 with masks": lambda cudnn: mxfp8(cudnn, has_masks=True, use_causal_mask=True),
    "MXFP8 backward with masks": lambda cudnn: mxfp8_backward(cudnn, 2, has_masks=True),
    "groups": groups,
    "rope": rope,
}


def in_any_order(value):
    """cuDNN lists operations in any order that their dataflow allows. The peer calls some virtual FP8 tensors FLOAT."""
    if isinstance(value, dict):
        value = (
            value | {"dataType": "CUDNN_DATA_FLOAT"} if value.get("isVirtual") and "FP8" in value["dataType"] else value
        )
        return {key: in_any_order(x) for key, x in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return sorted(map(in_any_order, value), key=json.dumps)
    return value


def main():
    results = {}
    for name, define in CASES.items():
        results[name] = [[in_any_order(x) for x in lowered(cudnn, define(cudnn))] for cudnn in map(library, LIBRARIES)]
    results["gradient of experts"] = [gradient_of_experts(library(name)) for name in LIBRARIES]
    json.dump({"results": results, "pattern of MXFP8": engine_of_the_pattern()}, sys.stdout)

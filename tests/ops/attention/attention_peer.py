"""A case as a graph of the peer, `nvidia-cudnn-frontend`."""

from attention_cases import DROP, MODIFIERS, declare, specs, token_totals

RENAMED = {
    "do": "dO", "dbias": "dBias", "dsink_token": "dSink_token", "logit_max": "score_max", "descale_do": "descale_dO",
    "descale_dp": "descale_dP", "scale_dq": "scale_dQ", "scale_dk": "scale_dK", "scale_dv": "scale_dV",
    "scale_dp": "scale_dP",
}  # fmt: skip


def define_in_peer(cudnn, c, graph_type, **where):
    """The graph, and its tensors by our names."""
    types = cudnn.data_type
    g = graph_type(
        io_data_type=getattr(types, c.data_type),
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        **where,
    )
    inputs, outputs = specs(c)
    results = ["dq", "dk", "dv"] if c.backward else ["o", "stats"]
    results += [name for name in outputs if name.startswith("amax")]
    tensors = declare(g, types, inputs | {name: spec for name, spec in outputs.items() if name not in results})
    left = dict(tensors)
    options = token_totals(c) | {"use_padding_mask": c.padding}
    if c.dropout == "random":
        options["dropout"] = (DROP, left.pop("seed"), left.pop("offset"))
    if c.dropout == "mask":
        options["dropout"] = tuple(left.pop(name) for name in tensors if name.startswith("dropout"))
    if c.modifier:
        options["score_mod"], gradient = MODIFIERS[c.modifier](left.pop("captured"), types)
        options |= {"score_mod_bprop": gradient} if c.backward else {}
    options |= {RENAMED.get(name, name): tensor for name, tensor in left.items() if not name.endswith("_offsets")}
    prefix = "" if c.is_fp8 else "diagonal_band_"
    optional = {
        "attn_scale": c.scale == "number" and c.scale_value,
        "use_alibi_mask": c.alibi,
        "diagonal_alignment": c.bottom_right and cudnn.diagonal_alignment.BOTTOM_RIGHT,
        f"{prefix}left_bound": c.left is not None and c.left,
        f"{prefix}right_bound": c.right is not None and c.right,
        "paged_attention_max_seq_len_kv": c.paged == "kv" and c.s_kv,
        "use_deterministic_algorithm": c.deterministic,
        "implementation": c.implementation != "AUTO" and getattr(cudnn.attention_implementation, c.implementation),
    }
    options |= {name: value for name, value in optional.items() if value is not False}
    options |= {} if c.backward else {"generate_stats": "stats" in outputs}
    method = getattr(g, "sdpa" + "_fp8" * c.is_fp8 + "_backward" * c.backward)
    for name, tensor in zip(results, method(**options), strict=True):
        if spec := outputs.get(name):
            tensor.set_output(True).set_dim(spec.dim).set_stride(spec.stride).set_data_type(
                getattr(types, spec.data_type)
            )
            tensors[name] = tensor.set_ragged_offset(tensors[spec.offsets]) if spec.offsets else tensor
    return g, tensors

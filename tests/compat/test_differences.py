"""Each name, argument and number in which compat differs from the peer's newest release, with the reason."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from compat_support import ours
from support import output_of, start_python
from surface import surface

# A difference is "name" if we lack it, "+name" if the peer does, "name(argument)" if we lack the argument,
# "name(argument=)" for another default, "name(order)" for another order of arguments, and "name=" for another number.
REASONS = {
    "It is for the peer's own kernels, or for choosing between those and cuDNN's.": """
        pygraph.gd[np]* pygraph.kda* pygraph.mamba2* NodeType.GD[NP]* NodeType.KDA* NodeType.MAMBA2* engines
        sdpa_capabilities reduction_modifiers CUTEDSL_* FRONTEND_KNOB_TYPE_BASE is_frontend_knob_type DeviceInfo.*
        knob_type.CLUSTER_K_REDUCE knob_type.CTA_GROUP knob_type.KV_CHUNK_SPLIT knob_type.MMA_TILE_? knob_type.PACK_GQA
        knob_type.PIPELINE_ARCH knob_type.SCHED_POLICY knob_type.SPLIT_KV* knob_type.WARPS_?
        moe_grouped_matmul_mode.COMBINE numerical_note.BATCH_INVARIANT behavior_note.SUPPORTS_SDPA_STATS_STRIDE_OVERRIDE
        pygraph.backend_plan_entries pygraph.plans pygraph.selected_engine pygraph.get_context_size
        pygraph.build(ctx) pygraph.build_plans(ctx) pygraph.execute(context) tensor.alignment_value
        DeclaredLayout.* OperandBuffer.* VariantPackNative.* WorkspaceCarve.* make_operand_buffer read_buffer_extent
    """,
    "It is a function of cuDNN's outside the graph API, and our kernels do not stand in for it.": """
        gnn_* b2b_causal_conv1d_* fft_causal_conv1d_* long_fft_causal_conv1d_*
    """,
    "It is a part of how the peer holds a graph in Python. Here `pygraph` makes the tensors and nodes.": """
        graph_types nodes GraphContext.* pygraph.context Node.__init__(*) Node.infer_properties Node.validate
        NodeType.COMPOSITE tensor.__init__(*) tensor.*_assigned tensor.owner tensor.pass_by_value tensor.ragged_offset
        tensor.scalar_type tensor.validate
    """,
    "A handle is an int, as in release 1.18.": "Handle.* handle.*",
    "A custom reduction becomes the nodes that its reducer adds.": "NodeType.CUSTOM_REDUCTION",
    "A kernel cache can be stored, but it does not report on its entries.": "kernel_cache.revision kernel_cache.size",
    "The peer has renumbered these since 1.18. Ours stay, since programs store them.": "data_type.*= NodeType.*=",
    "The peer has renamed the argument since 1.18, and both names serve.": """
        pygraph.execute(order) pygraph.execute_plan_at_index(order) pygraph.tensor_like(order)
        tensor.set_data_type(order)
    """,
    "The peer has moved arguments since 1.18, whose positions stay here. Give the later ones by keyword.": """
        pygraph.conv_*(order) pygraph.sdpa*(order) pygraph.scaled_dot_product_flash_attention(order)
        pygraph.*relu*(order) pygraph.swish*(order) pygraph.gen_index(order) pygraph.moe_grouped_matmul(order)
    """,
    "One signature serves the peer's two, with a handle and without.": "pygraph.deserialize(order)",
    "It switches a program over to us, or gives a native plan.": "+install +pygraph.compile",
    "The native API has operations that the peer lacks, and `nodes` names those of a graph from JSON.": "+NodeType.*",
    "The peer has these on each tensor, and not on their class.": "+tensor.dim +tensor.stride",
    "The gradient of a norm needs a scale here. Give it ones.": """
        pygraph.layernorm_backward(scale=) pygraph.rmsnorm_backward(scale=)
    """,
}


def by_public_name(found):
    """Each name with all its forms. The peer's compiled classes lie behind those of its Python, and add theirs."""
    merged = {}
    for name, value in found.items():
        name = name.removeprefix("_compiled_module.").replace("backend_graph.", "pygraph.")
        name = name.replace("Tensor.", "tensor.")
        merged[name] = [*merged.get(name, ()), *value] if isinstance(value, list) else merged.get(name, value)
    return merged


def of_arguments(mine, theirs):
    defaults, places = dict(mine), [name for name, _ in mine]
    by_keyword = [name for name, _ in theirs[:2]] == ["name", "compute_data_type"]  # which follow its *args
    for place, (name, default) in enumerate(theirs):
        if name not in defaults:
            yield from [name] * (not name.startswith("arg"))
        elif default is not None and not is_alike(default, defaults[name]):
            yield f"{name}="
        if name in defaults and places.index(name) != place and not by_keyword:
            yield "order"


def is_alike(theirs, mine):
    """The peer's Python layer has None for "not given", where its compiled one has the default itself."""
    return (mine is not None and theirs in ("None", mine)) or theirs.endswith(f".{mine}")


def differences(mine, theirs):
    found = {*(theirs.keys() - mine.keys()), *(f"+{name}" for name in mine.keys() - theirs.keys())}
    for name in mine.keys() & theirs.keys():
        if isinstance(theirs[name], list) and mine[name]:
            found |= {f"{name}({x})" for form in theirs[name] for x in of_arguments(mine[name][0], form)}
        elif isinstance(theirs[name], int) and mine[name] != theirs[name]:
            found.add(f"{name}=")
    return found


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    peer = json.loads(output_of(start_python(tmp_path_factory.mktemp("peer"), Path(__file__).with_name("surface.py"))))
    assert peer["version"] == "1.35.1"
    return by_public_name(peer["surface"])


def test_each_difference_has_a_reason_and_each_reason_a_difference(theirs):
    found, patterns = differences(by_public_name(surface(ours)), theirs), " ".join(REASONS.values()).split()
    assert sorted(x for x in found if not any(fnmatchcase(x, pattern) for pattern in patterns)) == []
    assert [pattern for pattern in patterns if not any(fnmatchcase(x, pattern) for x in found)] == []


def test_each_kind_of_difference_is_noticed():
    theirs = {"gone": None, "kind.A": 1, "f": [[["a", None], ["b", "1"], ["c", "2"]]]}
    mine = {"new": None, "kind.A": 2, "f": [[["b", "0"], ["a", None]]]}
    assert differences(mine, theirs) == {"gone", "+new", "kind.A=", "f(b=)", "f(c)", "f(order)"}
    assert not differences(theirs, theirs)

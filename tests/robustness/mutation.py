"""Damages graph JSON, plan files and device profiles in ways that get past the first checks.

PYTHONPATH=tests:tests/ops/attention python tests/robustness/mutation.py graph|plan|profile FIRST_SEED COUNT
"""

import argparse
import contextlib
import copy
import functools
import hashlib
import io
import json
import math
import struct
import sys
from pathlib import Path

import campaign
import numpy as np
from attention_cases import define, random_case
from campaign import accepts, counts, note
from support import FLOAT, HALF, INT32, SAMPLES, nhwc, profile, random_inputs

import cudnn_fe as fe
from cudnn_fe.__main__ import inspect
from cudnn_fe._compile import container
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import order_of, span
from cudnn_fe._graph.registry import OPERATIONS

NUMBERS = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    16,
    255,
    1 << 16,
    2**31 - 1,
    2**31,
    2**32,
    2**40,
    2**62,
    2**63 - 1,
    2**63,
    -(2**63),
    10**400,
]
OTHERS = [
    None,
    True,
    False,
    0.5,
    1e308,
    math.nan,
    math.inf,
    "",
    "nan",
    "x",
    "\ud800",
    "\0",
    [],
    [[]],
    [0],
    [[0, 1]],
    {},
]
ENUMS = [kind.__members__ for kind in map(fe.__dict__.get, fe.__all__) if hasattr(kind, "__members__")]
WORDS = [*ENUMS, OPERATIONS, ["argument", "host data", "device data", "workspace"]]
TENSOR_ENTRIES = {
    "is_virtual": True, "is_pass_by_value": True, "value": 2, "uid": 1, "alignment": 4, "reordering_type": "F8_128x4",
    "vector_count": 4, "vector_dimension": 1, "ragged_offset": 0, "data_type": "INT8", "dim": [1, 16, 8, 8],
    "stride": [1, 1, 1, 1],
}  # fmt: skip


def operations():
    """A function for each operation but attention, which adds it to a graph with an image x."""

    def vectors(g, count, dim=(1, 16, 1, 1)):
        return [nhwc(g, dim, FLOAT) for _ in range(count)]

    def index(g, *dim):
        return g.tensor(dim, data_type=INT32)

    def rows(g):
        return g.tensor([2, 16, 32])

    def backward(method, statistics, count=2):
        return lambda g, x: getattr(g, method)(nhwc(g, x.dim), x, *vectors(g, 1), *vectors(g, count, statistics))

    window = {"window": [2, 2], "stride": [2, 2], "resampling_mode": fe.ResampleMode.MAXPOOL, "generate_index": True}
    return [
        lambda g, x: g.relu(g.add(g.conv_fprop(x, nhwc(g, (16, 16, 3, 3)), padding=[1, 1], stride=[1, 1]), 0.5)),
        lambda g, x: g.conv_fprop(x, nhwc(g, (16, 16, 1, 1))),
        lambda g, x: g.conv_dgrad(x, nhwc(g, (16, 16, 1, 1)), dilation=[1, 1]).set_dim(x.dim),
        lambda g, x: g.conv_wgrad(nhwc(g, x.dim), x).set_dim([16, 16, 1, 1]),
        lambda g, x: g.matmul(
            rows(g), g.tensor([2, 32, 8]), m_override=index(g, 2, 1, 1), k_override=index(g, 2, 1, 1)
        ),
        lambda g, x: g.matmul(x, g.tensor([2, 16, 8, 8])),
        lambda g, x: g.matmul_fp8(rows(g), g.tensor([2, 32, 8]), *vectors(g, 3, (1, 1, 1))),
        lambda g, x: g.moe_grouped_matmul(g.tensor([1, 16, 32]), g.tensor([2, 32, 8]), index(g, 2, 1, 1)),
        lambda g, x: g.binary_select(x, 0.0, g.cmp_ge(g.gen_index(x, axis=1), 2)),
        lambda g, x: g.reduction(x, mode=fe.ReductionMode.ADD).set_dim([2, 1, 1, 1]),
        lambda g, x: g.resample(x, **window),
        lambda g, x: g.relu(g.reshape(x, dim=[2, 1024], stride=[1024, 1])),
        lambda g, x: g.relu(g.slice(nhwc(g, x.dim), slices=[(0, 1), (0, 8), (2, None), (0, -1)])),
        lambda g, x: g.concatenate([x, nhwc(g, x.dim)], axis=1, in_place_index=0),
        lambda g, x: g.mul(x, g.rng(seed=1, dim=x.dim, distribution=fe.RngDistribution.UNIFORM)),
        lambda g, x: g.block_scale_quantize(rows(g), block_size=16, axis=2, transpose=True),
        lambda g, x: g.relu(g.block_scale_dequantize(rows(g), g.tensor([2, 16, 2]), block_size=[1, 16])),
        lambda g, x: g.layernorm(x, *vectors(g, 2), 1e-5, forward_phase=fe.NormFwdPhase.TRAINING),
        lambda g, x: g.rmsnorm(rows(g), epsilon=1e-5),
        lambda g, x: g.adalayernorm(rows(g), *vectors(g, 2, (2, 1, 32)), 1e-5),
        lambda g, x: g.instancenorm(x, *vectors(g, 2), 1e-5),
        lambda g, x: g.batchnorm(x, *vectors(g, 2), 1e-5, *vectors(g, 2), 0.1, vectors(g, 2, (2, 64, 1, 1))),
        lambda g, x: g.batchnorm_inference(x, *vectors(g, 4)),
        backward("layernorm_backward", (2, 1, 8, 8)),
        backward("rmsnorm_backward", (2, 1, 8, 8), 1),
        backward("instancenorm_backward", (2, 16, 1, 1)),
        backward("batchnorm_backward", (1, 16, 1, 1)),
        lambda g, x: g.genstats(x),
        lambda g, x: g.bn_finalize(*vectors(g, 4), 1e-5, 128, *vectors(g, 2), 0.1),
        lambda g, x: g.dbn_weight(nhwc(g, x.dim), x, *vectors(g, 3)),
        lambda g, x: g.softmax(x),
        lambda g, x: g.paged_cache_load(x, index(g, 2, 1, 1, 1), index(g, 2, 1, 1, 1)),
    ]


@functools.cache
def graphs():
    documents = [(SAMPLES / "graph-v1.json").read_text()]
    documents += [define(random_case(seed, longest=24))[0].to_json() for seed in range(24)]
    return documents + [chain([add]) for add in operations()]


def chain(steps):
    """The JSON of these operations, each on the last one's result if that is an image too."""
    g = fe.Graph(io_data_type=HALF)
    x = nhwc(g, (2, 16, 8, 8))
    for add in steps:
        results = add(g, x.set_output(False) if x in definition_of(g).written() else x)
        results = [y.set_output(True) for y in (results if isinstance(results, tuple) else [results]) if y]
        g.validate()
        x = results[0] if results[0].dim == x.dim else x
    return g.to_json()


def convolutions(count, device):
    """Their engines are precompiled. More than one make a plan of several steps."""
    g = fe.Graph(io_data_type=HALF, intermediate_data_type=HALF, device=device)
    x = nhwc(g, (1, 16, 8, 8))
    for _ in range(count):
        x = g.conv_fprop(x, g.constant(np.ones((16, 3, 3, 16), np.float16).transpose(0, 3, 1, 2)))
    return g.compile(outputs=[x])


@functools.cache
def plans():
    g = fe.Graph(io_data_type=HALF, device=profile(), dynamic_shapes=True)
    a = g.tensor([1, 16, 64])
    overridden = g.compile(outputs=[g.matmul(a, g.tensor([1, 64, 32]))]).with_shapes({a: ([1, 32, 64], None)})
    sample = fe.Plan.from_bytes((SAMPLES / "version1.plan").read_bytes(), device=profile(), rebuild=True)
    return [x.to_bytes() for x in (convolutions(1, profile()), convolutions(2, profile()), overridden, sample)]


def places(part):
    for step in part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ():
        yield part, step
        yield from places(part[step])


def mutate(document, rng):
    """Change a few values, mostly to others of their kind. Returns what was changed."""
    changes = []
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 3])):
        every = list(places(document))
        (holder, step), how = rng.choice(every), rng.random()
        old = new = holder[step]
        if how < 0.08:
            changes.append(f"{step} deleted")
            del holder[step]
            continue
        if how < 0.2:
            new = rng.choice(NUMBERS + OTHERS)
        elif how < 0.3:
            other, at = rng.choice(every)
            new = other[at]
        elif type(old) is bool:
            new = not old
        elif type(old) in (int, float):
            new = rng.choice([rng.choice(NUMBERS), rng.randrange(8), old + 1, old - 1, old * 2])
        elif type(old) is str:
            new = rng.choice(list(rng.choice([words for words in WORDS if old in words] or WORDS)))
        elif type(old) is list:
            new = rng.choice([old[1:], old + old[-1:], old[::-1], old * 3])
        elif type(old) is dict and str(old.get("operation")) in OPERATIONS:
            field = rng.choice(OPERATIONS[old["operation"]].fields)
            members = getattr(getattr(field, "kind", None), "__members__", [True, [1, 1], *NUMBERS[:8], 2**40])
            new = old | {field.name: rng.choice(list(members))}
        elif type(old) is dict:
            new = old | dict(rng.sample(list(TENSOR_ENTRIES.items()), rng.choice([1, 2])))
        holder[step] = copy.deepcopy(new)
        changes.append(f"{step}: {old!a:.150} -> {new!a:.300}")
    return "; ".join(changes)


def resize(document, rng):
    """Give one size another value in every tensor, with strides to match, so that the graph may well stay valid."""
    tensors = [x for x in document["tensors"] if "dim" in x]
    old, new = rng.choice(rng.choice(tensors)["dim"]), rng.choice(NUMBERS[9:14])
    for x in tensors:
        dim = tuple(new if size == old else size for size in x["dim"])
        x |= {"stride": list(order_of(dim, tuple(x["dim"]), tuple(x["stride"])))} if "stride" in x else {}
        x["dim"] = list(dim)
    return f", with {new} for {old}"


def scrambled(data, rng):
    at = rng.randrange(len(data))
    return (
        data[:at] + rng.choice([b"", rng.randbytes(1), b'"', b"[", b"\\", b"\0"]) + data[at + rng.choice([0, 1, 9]) :]
    )


def damaged(document, rng, title):
    changes, is_scrambled = mutate(document, rng), rng.random() < 0.05
    note(f"{title}: {changes}{'; scrambled' * is_scrambled}")
    return scrambled(json.dumps(document).encode(), rng) if is_scrambled else json.dumps(document).encode()


def load(read, *arguments, refusals=fe.FileFormatError, **keywords):
    try:
        loaded = read(*arguments, **keywords)
    except refusals:
        counts["refused"] += 1
        return None
    counts["accepted"] += 1
    return loaded


def graph(seed, rng):
    document = json.loads(rng.choice(graphs()) if rng.random() < 0.8 else chain(rng.choices(operations(), k=2)))
    title = " ".join(node["operation"] for node in document["nodes"])
    if rng.random() < 0.15:
        title += resize(document, rng)
    g = load(fe.Graph.from_json, damaged(document, rng, title), device=profile())
    if g is None:
        return
    assert fe.Graph.from_json(g.to_json()).strictly_equals(g)
    repr(g), g.to_dot()
    if not accepts(g.validate, refusals=fe.InvalidGraphError):
        return
    counts["valid"] += 1
    assert g.key() == fe.Graph.from_json(g.to_json()).key()
    if all(max(x.dim) < 300 and max(x.stride) < 1 << 20 and x.get_volume() < 1 << 17 for x in definition_of(g).used):
        inputs = [
            x for x in definition_of(g).used if x not in definition_of(g).written() and x.get_pass_by_value() is None
        ]
        accepts(fe.reference.evaluate, g, random_inputs(inputs, {x: (0, 2) for x in inputs if x.data_type is INT32}))
    counts["lowered"] += accepts(g.build_operation_graph)
    counts["supported"] += accepts(g.create_execution_plans)


def plan(seed, rng):
    """cuDNN's own blobs stay as they are, since they are trusted. The lengths and the checksum are made right."""
    which = rng.randrange(len(plans()))
    header, blobs = container.unpack("plan", plans()[which])
    text = damaged(header, rng, f"plan {which}")
    body = text + b"".join(blobs)
    size = len(text) if rng.random() < 0.98 else rng.choice([0, 1, len(body), len(body) + 9, 2**63, 2**64 - 1])
    body = struct.pack("<8sIQQ", container.MAGIC, container.VERSION, 28 + len(body) + 32, size) + body
    data = body + hashlib.sha256(body).digest()
    Path("damaged.plan").write_bytes(data)
    with contextlib.redirect_stdout(io.StringIO()):
        accepts(inspect, argparse.Namespace(file=Path("damaged.plan"), dot=False))
    if (loaded := load(fe.Plan.from_bytes, data, device=profile())) is None:
        return
    repr(loaded), loaded.explain(), loaded.to_dot(), loaded.notes, loaded.to_bytes()
    program = loaded._contents.compiled.step_graph
    sizes = [span(x.dim, x.stride) * 32 for x in loaded._contents.placed.arguments]
    for step in program.steps:
        assert 0 <= step.workspace_offset <= program.workspace_size - fe._cudnn.engines.workspace_size(step.code)
        for _, kind, datum, offset in step.sources:
            size = program.workspace_size if kind == "workspace" else sizes[datum] if kind == "argument" else len(datum)
            assert 0 <= offset <= size, "a pointer is outside its memory"
    assert not accepts(loaded.execute, *[1 << 20] * len(loaded.inputs + loaded.outputs))


def device_profile(seed, rng):
    loaded = load(fe.DeviceProfile.from_json, damaged(json.loads(profile().to_json()), rng, "profile"))
    if loaded is not None:
        assert fe.DeviceProfile.from_json(loaded.to_json()) == loaded and repr(loaded)
        g = fe.Graph.from_json(rng.choice(graphs()), device=loaded)
        counts["lowered"] += accepts(g.build_operation_graph)
        counts["supported"] += accepts(g.create_execution_plans)


if __name__ == "__main__":
    campaign.main({"graph": graph, "plan": plan, "profile": device_profile}[sys.argv[1]], *map(int, sys.argv[2:]))

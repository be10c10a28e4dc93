"""How time and memory grow with a model. All is built for the H100's profile, so this needs no GPU."""

import functools
import gc
import re
from pathlib import Path

import numpy as np
import pytest

import cudnn_fe as fe

H100 = fe.DeviceProfile.named("h100")
NODES = [10, 100, 1000, 10000]
HEAVY_LAYERS, HEAVY_WIDTH = 8, 4096


@pytest.fixture(scope="module", autouse=True)
def prepare():
    heavy_plan()  # which also loads the libraries


def layers(count, width):
    """Each is a matmul, a bias, a ReLU and a residual sum, with weights of its own."""
    g, random = fe.Graph(io_data_type=fe.DataType.HALF, device=H100), np.random.default_rng(0)
    x = g.tensor([32, width])
    for _ in range(count):
        weight, bias = (random.random(shape, np.float32).astype(np.float16) for shape in [(width, width), width])
        x = g.add(g.relu(g.add(g.matmul(x, g.constant(weight)), g.constant(bias))), x)
    x.set_output(True)
    return g


@pytest.mark.parametrize("count", [100, 1000])
def test_compiling(measure, turn, count):
    g = layers(count, 64)
    fe.cache.clear()
    measure("compiling", "time", f"{count:,} layers", lambda _: g.compile(), calls=1, rounds=1)


@functools.cache
def heavy_plan():
    return layers(HEAVY_LAYERS, HEAVY_WIDTH).compile()


def resident_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


@pytest.mark.parametrize("way", ["save", "load", "to_bytes"])
def test_memory(measure, note, tmp_path, way):
    """Weights of this size go back to the system when they are freed, so no test finds room that another left."""
    plan, file = heavy_plan(), tmp_path / "heavy.plan"
    if way == "load":
        plan.save(file)
    run = {
        "save": lambda _: plan.save(file),
        "load": lambda _: fe.Plan.load(file, device=H100, rebuild=False),
        "to_bytes": lambda _: plan.to_bytes(),
    }[way]
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_bytes("VmRSS")
    measure("plan files", "time", way, run, calls=1, rounds=1)
    constants = HEAVY_LAYERS * (HEAVY_WIDTH + 1) * HEAVY_WIDTH * 2
    note("extra memory", "constants", way, max(0, resident_bytes("VmHWM") - before) / constants)
    file.unlink(missing_ok=True)


def describe(nodes):
    """Define, validate and key layers of five nodes: a matmul, a bias, an activation, a scale and a residual."""
    g = fe.Graph(io_data_type=fe.DataType.HALF)
    x = g.tensor([1, 64, 64])
    for _ in range(nodes // 5):
        y = g.add(g.matmul(x, g.tensor([1, 64, 64])), g.tensor([1, 1, 64]))
        x = g.add(g.mul(g.gelu(y), 0.5), x)
    x.set_output(True)
    g.validate()
    return g.key()


@pytest.mark.parametrize("nodes", NODES)
def test_describing(measure, turn, nodes):
    measure("describing", "a node", f"{nodes:,} nodes", describe, calls=nodes, rounds=max(5, 2000 // nodes))

"""Seeded graphs get the same inference, verdict, first engine and numbers from us as from the peer."""

import collections
import functools

import numpy as np
import pytest
from compat_support import LIBRARIES, handle_of, library, modes, new_graph
from support import assert_close, from_gpu, random_inputs, to_gpu
from sweep_graphs import FAMILIES, sketch

import cudnn_fe as fe

SEEDS, SEEDS_ON_GPU = 100, 25
MISREAD = "refused, since the engine that the peer takes gets the layout wrong"


def described(tensor):
    return list(tensor.get_dim()), list(tensor.get_stride()), tensor.get_data_type().name


def attempt(name, family, seed, on_gpu):
    """The sketch, and its first engine or None if it is not supported."""
    cudnn = library(name)
    s = sketch(cudnn, functools.partial(new_graph, cudnn, on_gpu), family, seed)
    try:
        s.g.validate()
        s.g.build_operation_graph()
        s.g.create_execution_plans(modes(cudnn))
        s.g.check_support()
    except cudnn.cudnnGraphNotSupportedError as error:
        return s, MISREAD if "for channels-last" in str(error) else None
    except RuntimeError as error:  # a descriptor that cuDNN refuses
        assert "CUDNN_STATUS_" in str(error)
        return s, None
    engine = s.g.get_plan_name_at_index(0)
    return s, as_composite(engine) if family == "attention" and cudnn.backend_version() >= 92100 else engine


def as_composite(name):
    """From cuDNN 9.21 the peer gives masks and biases to the unified operation, whose engines have other numbers."""
    engine, _, knobs = name.partition("_")
    return {"eng8": "eng1", "eng9": "eng2"}.get(engine, engine) + "_" + knobs


@pytest.mark.cudnn
@pytest.mark.parametrize("family", FAMILIES)
def test_inference_verdict_and_first_engine(family):
    verdicts, differences = collections.Counter(), {}
    for seed in range(SEEDS):
        outcomes = []
        for name in LIBRARIES:
            s, engine = attempt(name, family, seed, on_gpu=False)
            outcomes.append(engine and (engine, [described(x) for x in s.results + s.outputs]))
        verdicts[outcomes[1] is not None] += 1
        if outcomes[0] and outcomes[0][0] == MISREAD:
            verdicts[MISREAD] += 1
        elif outcomes[0] != outcomes[1]:
            differences[seed] = outcomes
    assert not differences
    assert verdicts[MISREAD] <= (SEEDS / 8 if family == "convolution" else 0)
    assert verdicts[True] > SEEDS / 3 and (verdicts[False] or library("ours").backend_version() >= 92000)


def results_of(s, declared, values):
    import cupy

    inputs, outputs = declared
    arrays = [np.full(x.dim, values[x], np.float32) if x.is_pass_by_value else to_gpu(x, values[x]) for x in inputs]
    arrays += [to_gpu(x) for x in outputs]
    addresses = [x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr for x in arrays]
    workspace = cupy.empty(max(s.g.get_workspace_size(), 1), np.uint8)
    s.g.execute(dict(zip([*s.inputs, *s.outputs], addresses, strict=True)), workspace.data.ptr, handle_of(s.cudnn))
    return [from_gpu(x, array) for x, array in zip(outputs, arrays[len(inputs) :], strict=True)]


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(SEEDS_ON_GPU))
@pytest.mark.parametrize("family", FAMILIES)
def test_numbers(family, seed):
    (ours, engine), (peer, peer_engine) = (attempt(name, family, seed, on_gpu=True) for name in LIBRARIES)
    assert engine in (peer_engine, MISREAD)
    if engine is None:
        return
    peer.g.build_plans()
    declared = inputs, outputs = [x._state.core for x in ours.inputs], [x._state.core for x in ours.outputs]
    values = random_inputs(inputs, zip(inputs, ours.inputs.values(), strict=True), seed)
    expected = fe.reference.evaluate(ours.g._core, values)
    loosest = fe.DataType.BFLOAT16 if ours.io == "BFLOAT16" else fe.DataType.HALF
    if engine == MISREAD:
        with pytest.raises(AssertionError):
            assert_close(results_of(peer, declared, values)[0], expected[outputs[0]], loosest)
        return
    ours.g.build_plans()
    for x, actual, theirs in zip(outputs, *(results_of(s, declared, values) for s in (ours, peer)), strict=True):
        assert_close(actual, theirs, x.data_type, 1e-5 if x.data_type is fe.DataType.FLOAT else None, "the peer's")
        assert_close(actual, expected[x], loosest, what="the reference's")

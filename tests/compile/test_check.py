"""The check of a build. Without a GPU, the whole reference stands in for the kernel, and faults are planted in it."""

import logging
import threading
from types import SimpleNamespace

import attention_cases
import numpy as np
import pytest
from support import FLOAT, HALF, nhwc, profile, python

import cudnn_fe as fe
from cudnn_fe._backend.device import get_device
from cudnn_fe._compile import checking, trial_memory
from cudnn_fe._compile.check import boxes
from cudnn_fe._compile.check.trial import judge_on_gpu
from cudnn_fe._compile.check.verdict import Expectation
from cudnn_fe._compile.placing import place
from cudnn_fe._survey.fusions import random_fusion
from cudnn_fe.reference._sample import whole
from cudnn_fe.reference._types import round_to, rounded

FP8 = fe.DataType.FP8_E4M3


class Evaluated:
    """Memory after a run of `graph`, which has the checked graph's arguments. `spoil` may change each output."""

    def __init__(self, placed, graph, outputs, data, spoil):
        twins = dict(zip(placed.arguments, place(graph).arguments, strict=True))
        arrays = {twins[x]: data.read(x, whole(x)) for x in placed.arguments if x not in outputs}
        results, self.memory = fe.reference.evaluate(graph, arrays), {}
        for x in outputs:
            values, is_valid = results[twins[x]].astype(np.float64), data.valid(x, whole(x))
            spoil(values)
            self.memory[x] = np.full(data.elements(x), np.nan)
            self.memory[x][data.offsets(x, whole(x))[is_valid]] = values[is_valid]

    def overruns(self, outputs):
        return {}

    def values(self, x, offsets):
        return self.memory[x][offsets]


def verdict_on(g, instead=None, spoil=lambda values: None):
    g.validate()
    placed = place(g)
    return Expectation(placed).judge(lambda outputs, data: Evaluated(placed, instead or g, outputs, data, spoil))


def graph_of(define, device=None):
    g = fe.Graph(io_data_type=HALF, device=profile() if device is None else device)
    results = define(g)
    for y in filter(None, results if isinstance(results, list | tuple) else [results]):
        y.set_output(True)
    g.validate()
    return g


def spoil_the_last(values):
    values.flat[-1] += 1 + np.abs(values[np.isfinite(values)]).max(initial=0)


def leave_the_first_unwritten(values):
    values.flat[0] = np.nan


@pytest.fixture(params=["whole", "sampled"])
def extent(request, monkeypatch):
    """Samples are taken of graphs so small that the whole reference can be held against them."""
    if request.param == "sampled":
        for name, value in {"RESULT": 0, "INPUT": 0, "SCORES": 0}.items():
            monkeypatch.setattr(boxes, f"_SMALL_{name}", value)
        monkeypatch.setattr(boxes, "_COUNTS", (6, 3, 2))
    return request.param


pytestmark = pytest.mark.cudnn


@pytest.mark.parametrize("seed", range(60))
def test_a_random_fusion_passes_only_if_it_is_right(seed, extent):
    g = random_fusion(seed, profile())[0]
    assert verdict_on(g) == (None, None), repr(g)
    assert verdict_on(g, spoil=leave_the_first_unwritten).fault, repr(g)


@pytest.mark.parametrize("seed", range(30))
def test_random_attention_passes_only_if_it_is_right(seed, extent):
    c = attention_cases.random_case(seed, longest=100)
    g = attention_cases.define(c.but(dropout=c.dropout and "mask"), profile())[0]
    fault, gap = verdict_on(g)
    assert fault is None and (gap is None or (c.modifier and extent == "sampled")), c
    assert gap or verdict_on(g, spoil=lambda values: np.multiply(values, 1.5, out=values)).fault, c


def experts(g):
    offsets = g.tensor([4, 1, 1], None, fe.DataType.INT32)
    index, ks = (g.tensor([1, 48, 1], None, fe.DataType.INT32) for _ in range(2))
    routing = {"token_index": index, "token_ks": ks, "top_k": 2, "mode": fe.MoeGroupedMatmulMode.SCATTER}
    return g.moe_grouped_matmul(g.tensor([1, 48, 32]), g.tensor([4, 32, 40]), offsets, **routing)


def gradient_of_experts(g):
    offsets = g.tensor([4, 1, 1], None, fe.DataType.INT32)
    return g.moe_grouped_matmul_backward(g.tensor([1, 48, 40]), g.tensor([1, 48, 32]), offsets)


def sums_of_groups(g):
    offsets = g.tensor([4, 1, 1], None, fe.DataType.INT32)
    return g.reduction(g.tensor([1, 48, 40]), offsets, mode=fe.ReductionMode.ADD).set_dim([4, 1, 40])


def dequantized(g):
    weights, scales = g.tensor([1, 128, 64], [8192, 1, 128], fe.DataType.INT4), g.tensor([1, 2, 64])
    return g.matmul(g.tensor([1, 32, 128]), g.block_scale_dequantize(weights, scales, block_size=[64, 1]))


def fp8_product(g):
    scales = [g.tensor([1, 1, 1], None, FLOAT) for _ in range(3)]
    c, amax = g.matmul_fp8(g.tensor([2, 48, 64], None, FP8), g.tensor([2, 64, 32], [2048, 1, 64], FP8), *scales)
    return c.set_data_type(FP8), amax


def integers(g):
    a, b = (g.tensor(dim, None, fe.DataType.INT8) for dim in ([1, 40, 64], [1, 64, 48]))
    return g.matmul(a, b, compute_data_type=fe.DataType.INT32).set_data_type(fe.DataType.INT32)


OTHERS = {
    "experts": experts,
    "the gradient of experts": gradient_of_experts,
    "sums of groups": sums_of_groups,
    "blocks of INT4": dequantized,
    "FP8": fp8_product,
    "INT8": integers,
    "a view": lambda g: g.matmul(g.slice(g.tensor([40, 96]), slices=[(8, 40), (32, 96)]), g.tensor([64, 48])),
    "views in logical order": lambda g: g.tensor([3, 32, 64])[1] @ g.tensor([4, 12, 64]).flatten(0, 1).T,
    "groups of heads": lambda g: g.matmul(g.tensor([2, 6, 8, 16]), g.tensor([2, 3, 16, 8])),
    "a depthwise convolution": lambda g: g.conv_fprop(nhwc(g, [3, 16, 9, 9]), nhwc(g, [16, 1, 3, 3]), padding=[2, 1]),
    "a dilated convolution": lambda g: g.conv_fprop(nhwc(g, [1, 8, 19, 9]), nhwc(g, [8, 8, 3, 1]), dilation=[3, 1]),
    "a logarithm": lambda g: g.log(g.mul(g.tensor([1, 9, 40]), g.tensor([40]))),
    "overrides": lambda g: g.matmul(
        g.tensor([3, 20, 32]), g.tensor([3, 32, 24]), k_override=g.tensor([3, 1, 1], None, fe.DataType.INT32)
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_fusions_pass_only_if_they_are_right(name, extent):
    g = graph_of(OTHERS[name])
    assert verdict_on(g) == (None, None)
    assert verdict_on(g, spoil=spoil_the_last).fault


@pytest.mark.parametrize(
    "options", [{"relu_upper_clip": 6.0}, {"relu_lower_clip": -20.0}, {"relu_lower_clip_slope": 0.1}], ids=str
)
def test_an_option_that_is_ignored_is_noticed(options, extent):
    def define(**options):
        return graph_of(lambda g: g.relu(g.matmul(g.tensor([1, 32, 64]), g.tensor([1, 64, 32])), **options))

    assert "values are wrong" in verdict_on(define(**options), instead=define()).fault


@pytest.mark.parametrize("change", [{"right": None}, {"left": 8}, {"alibi": True}], ids=str)
def test_a_mask_that_is_wrong_is_noticed(change, extent):
    c = attention_cases.Case(right=0)
    right, wrong = (attention_cases.define(case, profile())[0] for case in (c, c.but(**change)))
    wrong.validate()
    assert verdict_on(right, instead=wrong).fault


def test_what_cannot_be_compared_is_said():
    g = attention_cases.define(attention_cases.Case(dropout="random"), profile())[0]
    assert "random numbers" in verdict_on(g).gap


class HostMemory:
    """Takes the place of a GPU's. Its `run_and_wait` computes a transposed copy, which `spoil` may follow."""

    address, workspace_size = 0, 300

    def __init__(self, x, y, spoil):
        self.x, self.y, self.spoil, self.turn = x, y, spoil, threading.Lock()

    def reserve(self, size):
        self.bytes = np.zeros(size, np.uint8)
        return self

    def fill(self, value, size):
        self.bytes[:size] = value

    def repeat(self, start, size, pattern):
        self.bytes[start : start + size] = np.resize(np.frombuffer(pattern, np.uint8), size)

    def read(self, start, size):
        return self.bytes[start : start + size].tobytes()

    def run_and_wait(self, words):
        x, y = (
            np.ndarray(t.dim, np.uint16, self.bytes, at, [2 * step for step in t.stride])
            for t, at in zip((self.x, self.y), words[:2], strict=True)
        )
        y[...] = x
        self.spoil(SimpleNamespace(y=y, after=self.bytes[words[1] + y.nbytes :]))


@pytest.mark.parametrize("data_type", ["float16", "bfloat16"])
@pytest.mark.parametrize("dim", [(1, 1), (7, 5), (1001, 1203)])
def test_a_trial_lays_out_its_inputs_and_finds_its_samples(dim, data_type):
    g = fe.Graph(io_data_type=data_type, device=profile())
    y = g.identity(x := g.tensor(dim)).set_output(True).set_stride([1, dim[0]])
    g.validate()

    def fault(spoil):
        memory = HostMemory(x, y, spoil)
        return judge_on_gpu(Expectation(place(g)), memory, memory).fault

    assert fault(lambda memory: None) is None
    assert "values are wrong" in fault(lambda memory: memory.y[-1:, -1:].fill(0x7FFF))
    assert "writes after" in fault(lambda memory: memory.after[:1].fill(0))


def test_the_checks_of_one_build_share_what_another_thread_has_worked_out(monkeypatch):
    g, threads, expectation = fe.Graph(io_data_type=HALF, device=profile()), [], checking._expectation
    y = g.identity(x := g.tensor([7, 5])).set_output(True)
    g.validate()
    placed = place(g)
    placed.device = "a GPU"
    monkeypatch.setattr(checking, "_expectation", lambda x: threads.append(threading.get_ident()) or expectation(x))

    def verdict(spoil):
        memory = HostMemory(x, y, spoil)
        monkeypatch.setattr(checking, "trial_memory", lambda device: memory)
        return checking._check_fusion(placed, memory, "eng0")

    with checking.expecting(placed), checking.expecting(placed):
        assert verdict(lambda memory: None) is True
        assert verdict(lambda memory: bytes(1 << 60)) is None
        with pytest.raises(checking.WrongResultError, match="eng0 failed its check"):
            verdict(lambda memory: memory.y.fill(0))
    assert len(threads) == 1 and threads != [threading.get_ident()] and not checking._ahead


def test_bfloat16_is_rounded_as_ml_dtypes_does():
    bits = np.random.default_rng(0).integers(1 << 32, size=50_000, dtype=np.uint32)
    with np.errstate(all="ignore"):
        values = np.concatenate([bits, bits & 0xFFFF8000]).view(np.float32).astype(np.float64)
        expected = round_to(values, fe.DataType.BFLOAT16).astype(np.float32)
        np.testing.assert_array_equal(rounded(values, fe.DataType.BFLOAT16), expected)


def test_the_usual_types_need_no_slow_import(tmp_path):
    code = """
import sys
import cudnn_fe as fe
from cudnn_fe._compile.check import trial
from cudnn_fe._compile.placing import place
for name in ("float16", "bfloat16"):
    g = fe.Graph(io_data_type=name, device=fe.DeviceProfile.named("h100"))
    g.relu(g.tensor([8, 16]) @ g.tensor([16, 8]) * 0.5).set_output(True)
    g.validate()
    trial.Expectation(place(g))
print("imported:", *{"ml_dtypes", "numpy.ma"} & set(sys.modules))
"""
    assert python(tmp_path, "-c", code).stdout.split() == ["imported:"]


def mlp(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    g.softmax(g.matmul(g.relu(g.matmul(g.tensor([32, 64]), g.tensor([64, 64]))), g.tensor([64, 24]))).set_output(True)
    return g


def test_a_plan_for_a_profile_is_unchecked():
    assert not mlp(profile()).compile(check=True).checked


@pytest.mark.gpu
def test_a_verdict_is_reached_once_and_kept(folder, since, caplog):
    caplog.set_level(logging.DEBUG, "cudnn_fe")
    assert not mlp(0).compile(check=False).checked
    assert mlp(0).compile().checked and caplog.text.count("passed its check") == 2
    fe.cache.clear()
    plan = mlp(0).compile(check=True)
    assert plan.checked and fe.Plan.from_bytes(plan.to_bytes()).checked
    assert caplog.text.count("passed its check") == 2 and since()[2] == 3


@pytest.mark.gpu
def test_a_plan_from_a_profile_is_checked_when_it_is_loaded(monkeypatch):
    data = mlp(fe.DeviceProfile.from_device(0)).compile().to_bytes()
    assert fe.Plan.from_bytes(data).checked
    monkeypatch.setenv("CUDNN_FE_CHECK", "0")
    assert not fe.Plan.from_bytes(data).checked


@pytest.mark.gpu
def test_without_memory_a_plan_is_unchecked_until_there_is_some(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(trial_memory, "_memories", {})
        patch.setattr(trial_memory, "KEPT", 1 << 50)
        assert not mlp(0).compile().checked
    assert mlp(0).compile().checked


@pytest.mark.gpu
def test_an_error_of_the_check_itself_stops_no_build(monkeypatch, caplog):
    monkeypatch.setattr(boxes.Boxes, "of", None)
    assert not mlp(0).compile().checked and "the check itself failed" in caplog.text
    caplog.clear()


LARGE = {
    "matmul": lambda g: g.gelu(g.matmul(g.tensor([1, 4100, 4096]), g.tensor([1, 4096, 8200]))),
    "convolution": lambda g: g.conv_fprop(nhwc(g, [8, 64, 300, 300]), nhwc(g, [64, 64, 3, 3]), padding=[1, 1]),
    "attention": lambda g: g.sdpa(*(g.tensor([2, h, 4096, 128]) for h in (32, 8, 8)), causal_mask=True)[0],
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", LARGE)
def test_a_large_fusion_is_checked(name):
    assert graph_of(LARGE[name], 0).compile().checked
    assert not trial_memory.trial_memory(get_device(0)).shrink()  # the build has done so


@pytest.mark.gpu
def test_the_check_leaves_a_capture_intact():
    import torch

    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    mlp(0).compile(check=False)  # loading cuDNN is not at issue
    with torch.cuda.graph(graph):
        assert mlp(0).compile(check=True).checked
        x += 1
    graph.replay()
    assert x.tolist() == [2] * 4


@pytest.mark.gpu
def test_large_parts_that_are_checked_side_by_side_leave_a_capture_intact():
    import cupy

    g, stream, x = fe.Graph(io_data_type=HALF, device=0), cupy.cuda.Stream(non_blocking=True), cupy.zeros(4)
    for columns in (4096, 6144, 8192):
        g.matmul(g.tensor([1, 4096, 512]), g.tensor([1, 512, columns])).set_output(True)
    x += 1
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        assert g.compile().checked
        x += 1
        stream.end_capture().launch()
    stream.synchronize()
    assert x.tolist() == [2] * 4


@pytest.mark.cudnn
def test_what_a_modifier_selects_for_hidden_scores_hides_them():
    """cuDNN skips the tiles beyond the diagonal, whatever they would have been filled with."""
    selected = attention_cases.define(attention_cases.Case(s_q=40, s_kv=40, modifier="causal"), profile())[0]
    selected.validate()
    (fill,) = (x for x in selected.tensors if x.name == "captured")
    assert Expectation(place(selected))._data.read(fill, whole(fill)).item() < -1e4

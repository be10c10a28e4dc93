"""The check alone, with the table's rows of wrong values off, stops what cuDNN 9.29 was seen to get wrong."""

import pytest
from proof import HARMLESS, is_right
from small_fusions import total
from support import FLOAT, HALF, INT32, nhwc

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._compile.options import DEFAULT_HEURISTICS
from cudnn_fe._compile.placing import place
from cudnn_fe._cudnn import faults
from cudnn_fe._cudnn.candidates import EngineCandidates
from cudnn_fe._cudnn.faults.row import H100
from cudnn_fe._survey.fusions import random_fusion


def relu(**options):
    def define(device):
        g = fe.Graph(io_data_type=FLOAT, device=device)
        g.relu(nhwc(g, [2, 16, 4, 8]), **options).set_output(True)
        return g, {}

    return define


def concatenation(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    joined = g.concatenate([total(g, g.tensor([3, 5]), [3, 1], [1, 1]), g.tensor([3, 3])], axis=1)
    g.mul(g.abs(g.slice(joined, slices=[(0, 3), (0, 4)])), 0.5).set_output(True)
    return g, {}


def overridden_depth(device):
    g = fe.Graph(io_data_type=HALF, device=device)
    depth = g.tensor([3, 1, 1], data_type=INT32)
    g.matmul(g.tensor([3, 32, 64]), g.tensor([3, 64, 48]), k_override=depth, padding=2.5).set_output(True)
    return g, {depth: (4, 28)}


CASES = {
    "a slope": relu(relu_lower_clip_slope=0.1),
    "clips": relu(relu_lower_clip=-0.5, relu_upper_clip=0.5),
    "a concatenation": concatenation,
    "an override of k": overridden_depth,
    **{f"seed {x}": lambda device, seed=x: random_fusion(seed, device)[::2] for x in (3, 49, 64, 71, 95)},
}
STILL_SHOWN = ("a slope", "clips", "an override of k")  # workarounds that are always on may spare the others


def engines_of(g):
    """The first knobs of each."""
    g.validate()
    try:
        candidates = EngineCandidates(place(g))
        candidates.add_heuristics(DEFAULT_HEURISTICS)
        return {config.engine: config.knobs for config in reversed(list(candidates.passing()))}
    except fe.NotSupportedError:
        return {}


@pytest.mark.parametrize("name", CASES)
def test_the_check_rejects_the_wrong_engines_and_no_others(device, name, caplog):
    (g, given), verdicts = CASES[name](device), {}
    with faults._switched_off(*HARMLESS, "matmul_overrides"):  # whose masks no engine of 9.29 compiles
        for engine, knobs in engines_of(g).items():
            try:
                unchecked = g.compile(engine=engine, knobs=knobs, check=False)
            except fe.NotSupportedError:  # heuristics offer some whose kernels do not compile
                continue
            if unchecked.path is None:
                continue
            try:
                passes = g.compile(engine=engine, knobs=knobs).checked
            except fe.NotSupportedError as error:
                assert "failed its check" in str(error)
                passes = False
            verdicts[engine] = passes
            assert passes == is_right(g, unchecked, given), engine
        plan = g.compile()
    print(name, verdicts)
    caplog.clear()  # these rejections are meant
    if plan.path is None:
        assert not plan.checked
        return
    assert plan.checked and is_right(g, plan, given)
    if name in STILL_SHOWN and cudnn_version() // 100 == 929 and fe.DeviceProfile.from_device(0).sm == H100:
        assert False in verdicts.values()

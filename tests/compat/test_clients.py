"""FlashInfer and Thunder, from their wheels, give the same results on us as on the peer."""

from pathlib import Path

import pytest
import torch
from clients import SUITES
from compat_support import LIBRARIES
from support import TESTS, fetched, output_of, start_python
from support.torch_arrays import assert_matches

SCRIPT = Path(__file__).with_name("clients.py")
PROOF = {"ours": ["cudnn_fe.compat", "False"], "peer": ["cudnn", "True"]}  # whether the peer's binary was loaded
# What cuDNN 9.19 cannot do on an H100, for the peer either.
UNSUPPORTED = {"FP8 causal prefill", "decode with sinks"}


def start(suite, library, folder, *results):
    client = fetched("CUDNN_FE_TEST_CLIENTS", SUITES[suite][0])
    return start_python(
        folder, SCRIPT, suite, library, *results, path=[client, TESTS], FLASHINFER_WORKSPACE_BASE=str(folder)
    )


@pytest.mark.cudnn
@pytest.mark.parametrize("suite", ["flashinfer-old", "flashinfer-new", "thunder"])
def test_a_client_takes_us_for_cudnn(suite, tmp_path):
    assert output_of(start(suite, "ours", tmp_path)).split()[-2:] == PROOF["ours"]


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("suite", SUITES)
def test_results(suite, tmp_path):
    for library, process in [(library, start(suite, library, tmp_path, library)) for library in LIBRARIES]:
        assert output_of(process).split()[-2:] == PROOF[library]
    ours, peer = (torch.load(tmp_path / library) for library in LIBRARIES)
    faults = {}
    for name in SUITES[suite][1]:
        try:
            compare(name, ours[name], peer[name])
        except AssertionError as error:
            faults[name] = error
    assert not faults, "\n\n".join(f"{name}: {error}" for name, error in faults.items())


def compare(name, ours, peer):
    messages = [f"{library}: {x}" for library, x in zip(LIBRARIES, (ours, peer), strict=True) if isinstance(x, str)]
    if name in UNSUPPORTED:
        assert [message.split(": ")[1] for message in messages] == ["not supported"] * 2, messages
        return
    assert not messages, "\n".join(messages)
    assert ours[1] > 0 and ours[0]
    for (actual, expected), (theirs, _) in zip(ours[0], peer[0], strict=True):
        assert_matches(actual, theirs, 8e-3)  # backward sums in any order, and a tuner may choose another engine
        if expected is not None:
            assert_matches(actual, expected, 0.12 if "FP8" in name else 0.016)

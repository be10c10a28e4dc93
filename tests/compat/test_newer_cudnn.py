"""A feature of a newer cuDNN is lowered as the peer lowers it when that library is loaded, and else refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from compat_support import ours
from newer_cudnn import CASES, attention
from support import newest_cudnn, output_of, random_inputs, start_python

import cudnn_fe as fe

HERE = Path(__file__).parent
pytestmark = pytest.mark.cudnn


def with_the_newest_wheel(tmp_path, module):
    """What a module's `main` prints."""
    environment = newest_cudnn() | {"CUDNN_FE_CACHE": "0"}
    code = f"import cudnn_fe.compat as x; x.backend_version(); import {module}; {module}.main()"
    path = [HERE, HERE.parent, HERE.parent / "ops" / "attention"]
    return json.loads(output_of(start_python(tmp_path, "-c", code, path=path, **environment)))


def test_the_newest_operations_are_lowered_as_by_the_peer(tmp_path):
    found = with_the_newest_wheel(tmp_path, "same_lowering")
    assert len(found["results"]) == 9 and found["pattern of MXFP8"] == 3
    for name, (mine, theirs) in found["results"].items():
        assert mine == theirs and mine[1], name


def test_lowering_with_the_newest_wheel(tmp_path):
    found = with_the_newest_wheel(tmp_path, "newer_cudnn")
    assert found["version"] >= 92900 and found["overridden"] == "built anew"  # engine 9 ignores overrides
    for name in CASES:
        mine, theirs = found["results"][name]
        assert mine == theirs, name


@pytest.mark.parametrize("name", CASES)
def test_an_older_cudnn_is_told_the_version(name):
    from cudnn_fe._graph.expansion import Target, primitives

    g = attention(ours, **CASES[name][1])
    with pytest.raises(ours.cudnnGraphNotSupportedError, match=f"needs cuDNN {CASES[name][0]}"):
        primitives(g._core, Target(90, 91900))


def test_the_multiplier_is_part_of_the_key_and_the_json():
    g = attention(ours, **CASES["multiplier"][1])
    key = g.key()
    assert fe.Graph.from_json(repr(g)).key() == g._core.key()
    g.find_tensor(1).set_ragged_offset_multiplier(256)
    assert g.key() != key


def test_the_reference_takes_cumulative_lengths_and_base_2():
    results = []
    for names, lengths, log2 in (
        ("seq_len", [[30, 64], [50, 7]], False),
        ("cu_seq_len", [[0, 30, 94], [0, 50, 57]], True),
    ):
        g = attention(ours, (f"{names}_q", f"{names}_kv"), stats_use_log2=log2)._core
        g.validate()
        given = random_inputs([g.get_tensor(uid=uid) for uid in (1, 2, 3)])
        given |= {g.get_tensor(uid=uid): np.reshape(x, (-1, 1, 1, 1)) for uid, x in enumerate(lengths, 10)}
        values = fe.reference.evaluate(g, given)
        results.append((values[g.get_tensor(uid=4)], values[g.get_tensor(uid=5)] * (np.log(2) if log2 else 1)))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    np.testing.assert_allclose(results[0][1], results[1][1], rtol=1e-6)

"""The server on a real Ray cluster of two nodes, in a network of its own. They declare no GPU: the reference computes."""

import sys

import pytest
from servers import SOURCE, fetching, require
from serving import options, plan_folder
from support import ROOT, TESTS, output_of, profile, start_python


@pytest.mark.cudnn
@pytest.mark.slow
def test_a_replica_that_is_killed_under_load_is_replaced(tmp_path):
    require("ray")
    with fetching():
        plan_folder.save(tmp_path / "plans", options.load_model(SOURCE, profile()), [2], [8])
    arguments = [ROOT / "examples" / "local_cluster.py", sys.executable, TESTS / "examples" / "killed_replica.py"]
    process = start_python(tmp_path, *arguments, "plans", path=[ROOT / "examples", TESTS])
    assert output_of(process).endswith("replaced\n")

"""The server on a real Ray cluster of two nodes, in a network of its own. Both use one GPU, or the reference."""

import sys

import numpy as np
import pytest
from harness.bag import bag_of_words
from resnet18 import fetch
from servers import SOURCE, fetching, require
from serving import plan_folder
from support import ROOT, TESTS, output_of, start_python
from tokenizers import Tokenizer


@pytest.mark.slow
def test_a_replica_that_is_killed_under_load_is_replaced(tmp_path, device):
    require("ray")
    np.save(tmp_path / "table.npy", table := np.random.default_rng(0).standard_normal((30522, 3), np.float32))
    with fetching():
        tokenizer = Tokenizer.from_file(str(fetch(SOURCE, "tokenizer.json")))
    plan_folder.save(tmp_path / "plans", bag_of_words(table, tokenizer, device), [2], [8])
    flags, where = (["--gpu"], "2 GPUs") if device == 0 else ([], "the NumPy reference")
    cluster = [ROOT / "examples" / "local_cluster.py", *flags]
    script = [sys.executable, TESTS / "examples" / "killed_replica.py", "plans", "table.npy", where]
    process = start_python(tmp_path, *cluster, *script, path=[ROOT / "examples", TESTS])
    assert output_of(process).endswith("replaced\n")

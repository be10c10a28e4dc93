"""The server on a real Ray cluster of two nodes, in a network of its own. With no GPU declared, the reference runs."""

import sys

import numpy as np
import pytest
from resnet18 import fetch
from servers import SOURCE, fetching, require
from serving import plan_folder
from serving.model import Function, Model
from serving.runner import Card
from support import ROOT, TESTS, output_of, profile, start_python
from tokenizers import Tokenizer

import cudnn_fe as fe


def bag_of_words(table):
    """A model that the reference computes at once: the sum of each token's row of the table."""

    def function(batch, length):
        g = fe.Graph(io_data_type="float32", device=profile())
        tokens, counts = g.tensor([batch, length], data_type="int32"), g.tensor([batch], data_type="int32")
        rows = g.where(g.arange(length)[:, None] < counts[:, None, None], g.constant(table)[tokens], 0)
        return Function(g, [tokens, counts], [rows.sum(1)])

    with fetching():
        tokenizer = Tokenizer.from_file(str(fetch(SOURCE, "tokenizer.json")))
    return Model(Card("bag", "embed", table.shape[1], 8), tokenizer, profile(), function)


@pytest.mark.cudnn
@pytest.mark.slow
def test_a_replica_that_is_killed_under_load_is_replaced(tmp_path):
    require("ray")
    np.save(tmp_path / "table.npy", table := np.random.default_rng(0).standard_normal((30522, 3), np.float32))
    plan_folder.save(tmp_path / "plans", bag_of_words(table), [2], [8])
    arguments = [ROOT / "examples" / "local_cluster.py", sys.executable, TESTS / "examples" / "killed_replica.py"]
    process = start_python(tmp_path, *arguments, "plans", "table.npy", path=[ROOT / "examples", TESTS])
    assert output_of(process).endswith("replaced\n")

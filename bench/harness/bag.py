"""A model that the reference computes at once: the sum of each token's row of a table."""

from serving.model import Function, Model
from serving.runner import Card

import cudnn_fe as fe


def bag_of_words(table, tokenizer, device):
    def function(batch, length):
        g = fe.Graph(io_data_type="float32", device=device)
        tokens, counts = g.tensor([batch, length], data_type="int32"), g.tensor([batch], data_type="int32")
        rows = g.where(g.arange(length)[:, None] < counts[:, None, None], g.constant(table)[tokens], 0)
        return Function(g, [tokens, counts], [rows.sum(1)])

    return Model(Card("bag", "embed", table.shape[1], 8), tokenizer, device, function)

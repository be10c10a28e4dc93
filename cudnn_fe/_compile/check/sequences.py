"""For attention: valid lengths, page tables and ragged offsets, and scores that are neither flat nor sharp."""

from __future__ import annotations

from math import lcm, log
from typing import Any

import numpy as np

from cudnn_fe._compile.check.contents import Uncheckable
from cudnn_fe._graph.layout import span
from cudnn_fe._graph.node import Node
from cudnn_fe._graph.tensor import Tensor_attributes
from cudnn_fe.reference._sample import most_pages
from cudnn_fe.reference._types import Array

_MOST_KEYS = 1100  # of a sequence whose length we choose: more than any tile, and a multiple of none
_OF_QUERIES = ("Q", "O", "dO", "dQ", "Stats", "Max", "Sum_exp")
_OF_KEYS = ("K", "V", "dK", "dV")
_DRAWN_SCALE, _HIDDEN = 0.75, -30000.0
# Each pair is reciprocal, since some engines take it to be.
_FIXED = {"Scale_S": 64.0, "Descale_S": 1 / 64, "Scale_dP": 16.0, "Descale_dP": 1 / 16}
_FIXED |= {"Attn_scale": _DRAWN_SCALE, "Dropout_scale": 1.25, "Dropout_scale_inv": 0.8}


class Sequences:
    """`values` has those of the tensors that need particular ones, and `ranges` the bounds of some others.

    `lengths` has, for each tensor with a row for each token, the rows of each sequence that mean something.
    """

    def __init__(self, node: Node, rng: np.random.Generator) -> None:
        a, self._rng = node.attributes, rng
        self._node = node
        if a.dropout_probability:
            raise Uncheckable("cuDNN does not document its random numbers")
        self.values: dict[Tensor_attributes, Array | float] = {}
        self.ranges: dict[Tensor_attributes, tuple[float, float]] = {}
        self.lengths: dict[Tensor_attributes, Array] = {}
        self.most_keys: int | None = None
        self.values |= {x: value for name, value in _FIXED.items() if (x := self._given(name))}
        self.values |= dict.fromkeys(self._fills(a), _HIDDEN)
        self._choose_lengths(a)
        for name in "KV":
            if table := self._given(f"Page_table_{name}"):
                container = getattr(a, name)
                self.values[table] = rng.integers(min(container.dim[0], most_pages(container)), size=table.dim)
        scale = 1.0 if a.Attn_scale is None else a.Attn_scale.get_pass_by_value() or _DRAWN_SCALE
        # Q and K share the narrowing, which one tensor of FP8 could not hold.
        bound = 3**0.5 * min((abs(scale) * a.Q.dim[3] ** 0.5) ** -0.5, 8)
        self.ranges |= {self._given("Q"): (-bound, bound), self._given("K"): (-bound, bound)}
        if "BACKWARD" in node.operation.tag:
            least = log(self.most_keys or a.K.dim[2]) + 1
            self.ranges[self._given("Stats")] = least, least + 1
        for name, values in (("Dropout_mask", (0, 1.99)), ("Block_mask", (0, 256))):
            if x := self._given(name):
                self.ranges[x] = values

    def _given(self, port: str) -> Any:
        return getattr(self._node.declared, port, None) or getattr(self._node.attributes, port, None)

    def _fills(self, a: Any) -> list[Tensor_attributes]:
        """The values that a score modifier selects in the place of scores. Engines take them to hide whole tiles."""
        captured = self._given("Score_mod_inputs") or ()
        steps = a.score_mod[0] if getattr(a, "score_mod", None) else ()
        chosen = {x for mode, _, _, operands, _ in steps if mode == "BINARY_SELECT" for x in operands[:2]}
        return [x for place, x in enumerate(captured) if place in chosen and set(x.dim) == {1}]

    def _choose_lengths(self, a: Any) -> None:
        of_queries, of_keys = (self._given(f"SEQ_LEN_{x}") or self._given(f"CU_SEQ_LEN_{x}") for x in ("Q", "KV"))
        if of_queries is None and of_keys is None:
            return
        batch, rows, keys = a.Q.dim[0], a.Q.dim[2], self._key_count(a)
        if a.max_total_seq_len_q:
            rows = min(rows, a.max_total_seq_len_q // batch)
        if a.max_total_seq_len_kv:
            keys = min(keys, a.max_total_seq_len_kv // batch)
        keys = min(keys, max(_MOST_KEYS, rows))
        if of_queries is of_keys:
            rows = keys = min(rows, keys)
        if not (rows and keys and of_queries and of_keys):
            raise Uncheckable("some of its sequences would be empty, or have no length")
        shares = np.array([1, *self._rng.uniform(0.3, 0.9, batch - 1)] if batch > 1 else [0.8])
        self.most_keys = keys
        for x, most, ports, side in ((of_queries, rows, _OF_QUERIES, "Q"), (of_keys, keys, _OF_KEYS, "KV")):
            lengths = np.ceil(shares * most).astype(np.int64)
            self.values[x] = lengths if self._given(f"SEQ_LEN_{side}") else np.cumsum([0, *lengths])
            for port in ports:
                if (tensor := self._given(port)) and not self._given(f"Page_table_{port}"):
                    self.lengths[tensor] = lengths
                    self._pack(tensor, lengths)

    def _key_count(self, a: Any) -> int:
        tables = {name: self._given(f"Page_table_{name}") for name in "KV"}
        counts = [getattr(a, name).dim[2] * (table.dim[2] if table else 1) for name, table in tables.items()]
        return int(min(*counts, getattr(a, "max_seq_len_kv", None) or counts[0]))

    def _pack(self, x: Tensor_attributes, lengths: Array) -> None:
        """Each sequence of a ragged tensor starts at a whole number of tokens."""
        if (offsets := x.get_ragged_offset()) is None:
            return
        unit = x.get_ragged_offset_multiplier()
        token = lcm(max(x.stride[2], 1), unit)
        sizes = [-(-span((x.dim[1], length, x.dim[3]), x.stride[1:]) // token) * token for length in lengths]
        starts = np.cumsum([0, *sizes]) // unit
        if not np.array_equal(self.values.setdefault(offsets, starts), starts):
            raise Uncheckable(f"tensors of different layouts share the ragged offsets {offsets!r}")

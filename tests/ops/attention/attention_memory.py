"""Puts a case's data in memory as its tensors declare, padded or ragged, and reads it back."""

import itertools

import torch
from attention_cases import specs
from attention_oracle import TYPES

from cudnn_fe._graph.layout import span

POISON = 0xFF  # a NaN in every floating type


class Memory:
    """`arrays` has each input, and each output filled with poison."""

    def __init__(self, c, data, device="cuda"):
        self.case, (inputs, self.outputs) = c, specs(c)
        self.specs, data = inputs | self.outputs, dict(data)
        for spec in self.specs.values():
            if spec.offsets:
                starts = [0, *itertools.accumulate(self.lengths(spec))]
                data[spec.offsets] = torch.tensor(starts).view(self.specs[spec.offsets].dim) * spec.stride[2]
        self.arrays = {}
        for name, spec in self.specs.items():
            dtype = TYPES[spec.data_type]
            # Beyond the last sequence of a ragged input there must be numbers, since whole tiles are loaded.
            fill = 0 if spec.offsets and name in inputs else POISON
            flat = torch.full((span(spec.dim, spec.stride) * dtype.itemsize,), fill, dtype=torch.uint8).view(dtype)
            if name in inputs:
                for part, whole in self.parts(spec, flat, data[name].to(dtype)):
                    part.copy_(whole)
            self.arrays[name] = flat.to("cpu" if spec.by_value else device).as_strided(spec.dim, spec.stride)

    def lengths(self, spec):
        return self.case.lengths()[spec.offsets[0] in "kv"]

    def parts(self, spec, flat, padded):
        """Pairs of views of the same elements: in the memory, and in an array of the declared dims."""
        if not spec.offsets:
            return [(flat.as_strided(spec.dim, spec.stride), padded)]
        lengths = self.lengths(spec)
        tokens = flat.as_strided((spec.dim[1], sum(lengths), spec.dim[3]), spec.stride[1:])
        return [(part, padded[index, :, : part.shape[1]]) for index, part in enumerate(tokens.split(lengths, 1))]

    def read(self, name):
        spec = self.specs[name]
        flat = self.arrays[name].as_strided((span(spec.dim, spec.stride),), (1,)).cpu().float()
        padded = torch.zeros(spec.dim)
        for part, whole in self.parts(spec, flat, padded):
            whole.copy_(part)
            part.fill_(torch.nan)
        assert name not in self.outputs or flat.isnan().all(), f"{name} was written in its gaps, or past its end"
        return padded

    def run(self, plan):
        plan.execute(*(self.arrays[tensor.name] for tensor in plan.inputs + plan.outputs))
        return {name: self.read(name) for name in self.outputs}

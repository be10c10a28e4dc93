"""A plan with what turns its outputs into a module's results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import cudnn_fe as fe
from cudnn_fe.torch._calls import Results
from cudnn_fe.torch._constants import ALIGNMENT


class Launch:
    """The plan takes the tensors in `read`, and its last outputs are the new values of those in `written`.

    `scalars` lists the outputs of rank 0.
    """

    def __init__(
        self, plan: fe.Plan, results: Results, read: Sequence[int], scalars: Sequence[int], written: Sequence[int]
    ) -> None:
        self.plan, self.results, self.read, self.scalars, self.written = plan, results, read, scalars, written
        self._single_values = [index for index, x in enumerate(plan.inputs) if x.dim == (1,)]
        self._has_one_output = len(plan.outputs) == 1
        self._is_bare = results.structure.is_leaf() and results.leaves == [...] and not (scalars or written)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        inputs = [tensors[index] for index in self.read]
        for index in self._single_values:
            if not inputs[index].ndim:  # a plan has no tensors of rank 0
                inputs[index] = inputs[index].view(1)
        try:
            returned = self.plan(*inputs)
        except fe.BindingError:
            returned = self.plan(*map(_fitted, inputs, self.plan.inputs))
        return self.results_of(returned, tensors)

    def takes_unchanged(self, args: Sequence[Any]) -> bool:
        """Whether these are the plan's inputs, in its order and with its layouts."""
        layouts = [type(x) is torch.Tensor and (x.shape, x.stride()) for x in args]
        return list(self.read) == list(range(len(args))) and layouts == [(x.dim, x.stride) for x in self.plan.inputs]

    def results_of(self, returned: Any, tensors: Sequence[torch.Tensor]) -> Any:
        if self._is_bare:
            return returned
        outputs = [returned] if self._has_one_output else list(returned or ())
        for index in self.scalars:
            outputs[index] = outputs[index].view(())
        for index in reversed(self.written):
            tensors[index].copy_(outputs.pop().view(tensors[index].shape))
        return self.results.filled(outputs)


def _fitted(x: torch.Tensor, wanted: fe.Tensor_attributes) -> torch.Tensor:
    """A slice of a larger tensor may start anywhere, and PyTorch's kernels may choose another layout than they said."""
    if x.shape != wanted.dim or (x.stride() == wanted.stride and not x.data_ptr() % ALIGNMENT):
        return x if not x.data_ptr() % ALIGNMENT else x.clone()
    copy = torch.empty_strided(wanted.dim, wanted.stride, dtype=x.dtype, device=x.device)
    once = tuple(slice(None) if step else slice(1) for step in wanted.stride)
    copy[once] = x[once]
    return copy

"""Every converter against PyTorch."""

import pytest
import torch
from on_host import assert_converts, assert_matches, by_reference
from operation_cases import FAMILIES
from torch import nn
from torch_models import Function

from cudnn_fe.torch._conversion import Conversion
from cudnn_fe.torch._converters import CONVERTERS


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_in_half_precision(machine, family):
    model, args = Function(family), machine(FAMILIES[family](torch.float16))
    assert_matches(machine.compile(model, args), model, args)


def test_every_converter_is_right_in_float(monkeypatch):
    converted, convert = set(), Conversion._converted
    monkeypatch.setattr(Conversion, "_converted", lambda self, x: converted.add(x.target) or convert(self, x))
    torch.manual_seed(0)
    for family, make in FAMILIES.items():
        assert_converts(Function(family), make(torch.float32), runners=[by_reference])
    assert set(CONVERTERS) - converted == set()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_layer_of_odd_width(machine, dtype):
    model, args = machine((nn.Linear(512, 8195, dtype=dtype).eval(), [torch.randn(1, 3, 512).to(dtype)]))
    assert_matches(machine.compile(model, args), model, args)

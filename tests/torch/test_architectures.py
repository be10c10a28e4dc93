"""Whole models from transformers and timm. None of them has code of its own in the importer."""

import re

import pytest
import torch
from architectures import TIMM, TRANSFORMERS
from on_host import assert_converts, assert_matches, by_schedule
from support import ROOT, profile

import cudnn_fe as fe
import cudnn_fe.torch

REFUSED = {"BART": r"torch.export cannot trace .*modeling_bart.py:\d+", "Mixtral": r"topk.*modeling_mixtral.py:\d+"}


def in_half(name):
    model, keywords = (TRANSFORMERS | TIMM)[name]()
    return model.half(), {key: x.half() if x.is_floating_point() else x for key, x in keywords.items()}


@pytest.mark.cudnn
@pytest.mark.parametrize("name", [name for name in TRANSFORMERS if name not in REFUSED])
def test_its_schedule_matches_pytorch(name):
    model, keywords = in_half(name)
    assert_converts(model, (), keywords, runners=[by_schedule])


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TRANSFORMERS | TIMM if name not in REFUSED])
def test_it_matches_pytorch_on_the_gpu(name):
    model, keywords = in_half(name)
    model, keywords = model.cuda(), {key: x.cuda() for key, x in keywords.items()}
    assert_matches(cudnn_fe.torch.compile(model, (), keywords), model, (), keywords)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_line(name):
    model, keywords = in_half(name)
    with pytest.raises(fe.NotSupportedError, match=REFUSED[name]):
        cudnn_fe.torch.convert(model, (), keywords, device=profile())


def test_bart_converts_where_it_does_not_look_for_overflow():
    model, keywords = TRANSFORMERS["BART"]()
    assert_converts(model.to(torch.bfloat16), (), keywords, runners=[by_schedule])


def test_the_manual_lists_them():
    manual = re.sub(r"\s+", " ", (ROOT / "docs/pytorch.md").read_text())
    assert [name for name in TRANSFORMERS | TIMM if name.partition(",")[0] not in manual] == []

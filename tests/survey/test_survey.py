"""`python -m cudnn_fe check`."""

import os
import signal

import pytest
from support import profile, python

import cudnn_fe as fe
from cudnn_fe._survey.graphs import random_graph
from cudnn_fe._survey.outcome import Outcome
from cudnn_fe._survey.report import report
from cudnn_fe._survey.workers import outcomes


@pytest.mark.cudnn
def test_products_of_8_bits_and_attention_are_drawn_and_have_engines():
    kinds = set()
    for seed in (seed for seed in range(60) if seed % 5 > 2):
        g = random_graph(seed, profile())
        try:
            g.build_operation_graph()
            g.create_execution_plans()
            g.check_support()
        except fe.NotSupportedError:
            continue
        kinds |= {word for word in ("INT8", "FP8", "sdpa(", "sdpa_backward(") if word in repr(g)}
    assert len(kinds) == 4


def crash_on_odd_seeds(seed, device):
    if seed % 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return Outcome(seed, "right")


def test_a_crash_costs_only_its_own_graph(monkeypatch):
    monkeypatch.syspath_prepend(os.path.dirname(os.path.dirname(__file__)))  # the workers import this file
    found = sorted(outcomes(range(5), 0, crash_on_odd_seeds))
    assert [outcome.verdict for outcome in found] == ["right", "crashed", "right", "crashed", "right"]
    text = report(found)
    assert "     3 right" in text and "crashed: python -m cudnn_fe check --seed 3 --graphs 1\n  the process" in text


@pytest.mark.cudnn
def test_the_command_fails_where_it_can_check_nothing(tmp_path):
    result = python(tmp_path, "-m", "cudnn_fe", "check", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "No GPU" in result.stdout and "Traceback" not in result.stderr
    assert "at least 1" in python(tmp_path, "-m", "cudnn_fe", "check", "--graphs", "0").stderr


@pytest.mark.gpu
def test_the_command_passes_on_this_gpu(tmp_path):
    result = python(tmp_path, "-m", "cudnn_fe", "check", "--graphs", "10")
    assert result.returncode == 0 and "     0 wrong" in result.stdout and "10/10" in result.stderr, result
    assert "     0 right" not in result.stdout

"""`torch.compile(model, backend="cudnn_fe")`."""

import copy

import pytest
import torch
from architectures import TRANSFORMERS
from on_host import assert_matches
from support import python
from torch import nn
from torch_models import Decoder, conv_net


def test_it_is_found_without_an_import(tmp_path):
    code = "import torch; print(torch.compile(lambda x: x + 1, backend='cudnn_fe')(torch.ones(1)).item())"
    result = python(tmp_path, "-c", code)
    assert result.stdout == "2.0\n" and "none of its inputs is on a GPU" in result.stderr


@pytest.mark.parametrize("name", ["BERT", "Llama"])
def test_a_whole_model_is_one_plan(machine, caplog, name):
    model, keywords = machine(TRANSFORMERS[name]())
    assert_matches(machine.with_dynamo(model.half()), model, (), keywords)
    assert len(machine.plans) == 1 and "PyTorch runs" not in caplog.text


def test_weights_may_change_in_any_way_and_instances_share_a_plan(machine):
    model, other, x = machine([conv_net().eval().half(), conv_net().eval().half(), torch.randn(2, 3, 16, 16).half()])
    fast = machine.with_dynamo(model)
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(-1),
        lambda: model[1].running_mean.data.add_(1),  # which leaves the version as it is
        lambda: setattr(model[8].weight, "data", -model[8].weight),
        lambda: setattr(model[4], "weight", nn.Parameter(model[4].weight * 2)),
    ]
    for change in changes:
        change()
        assert_matches(fast, model, [x])
    assert_matches(machine.with_dynamo(other), other, [x])
    assert len(machine.plans) == 1


def test_shapes_may_change(machine):
    def function(x, count):
        return (x * count).softmax(1) / x.shape[0], x.shape[1] + count

    fast = machine.with_dynamo(function)
    for rows, columns, count in [(2, 3, 5), (4, 3, 5), (5, 7, 6), (4, 3, 7), (5, 7, 6), (1, 9, 2)]:
        x = machine(torch.randn(rows, columns))
        torch.testing.assert_close(fast(x, count), function(x, count))
    assert len(machine.plans) == 5


def test_pytorch_runs_what_has_no_converter(machine, caplog):
    def function(x):
        values, order = (x * 2).sort()
        y = (values + order).double().cos().float()
        return y.relu() + torch.rand_like(y) * torch.rand_like(x), x[x > 0] + 1

    x, results = machine(torch.randn(3, 7)), []
    for run in (machine.with_dynamo(function), function):
        torch.manual_seed(0)
        results.append(run(x))
    torch.testing.assert_close(*results)
    assert len(machine.plans) >= 3 and "test_backend.py" in caplog.text
    assert all(text in caplog.text for text in ("sort.default: it has no converter", "torch.float64"))


def test_a_float_that_changes(machine):
    fast, x = machine.with_dynamo(lambda x, factor: (x + 1).exp() * factor), machine(torch.randn(5))
    for factor in (0.5, 1.5, 2.5):
        torch.testing.assert_close(fast(x, factor), (x + 1).exp() * factor)


def test_writes_through_views_across_graph_breaks(machine):
    def function(x):
        y = x * 2
        row, column, given = y[0], y.T[1], x.view(-1)
        torch._dynamo.graph_break()
        row += 1
        given *= 3
        torch._dynamo.graph_break()
        x += 1
        return y + column.sum(), x[1], x.exp()

    x = machine(torch.randn(3, 4))
    ours, theirs = x.clone(), x.clone()
    actual, expected = machine.with_dynamo(function)(ours), function(theirs)
    ours += 1
    theirs += 1
    torch.testing.assert_close((actual, ours), (expected, theirs))
    assert machine.plans


def test_inputs_that_come_to_share_memory(machine):
    def function(x, y):
        x += 1
        return x * y

    fast, values = machine.with_dynamo(function), machine(torch.randn(12))
    for start in (None, 0, 4):
        ours, theirs = values.clone(), values.clone()
        results = [
            f(x[:8], values[:8] if start is None else x[start:][:8]) for f, x in ((fast, ours), (function, theirs))
        ]
        torch.testing.assert_close((results[0], ours), (results[1], theirs))


def test_a_cache_is_updated(machine):
    model = machine(Decoder().eval())
    fast, own = machine.with_dynamo(model), copy.deepcopy(model)
    for step in machine([(torch.tensor([[7 + step]]), torch.tensor([step])) for step in range(3)]):
        torch.testing.assert_close((fast(*step), model.keys, model.values), (own(*step), own.keys, own.values))
    assert len(machine.plans) == 1


def test_gradients_are_left_to_pytorch(machine, caplog):
    model, x = machine([nn.Linear(4, 3), torch.randn(2, 4)])
    with torch.enable_grad():
        machine.with_dynamo(model)(x).sum().backward()
    torch.testing.assert_close(model.weight.grad, x.sum(0).expand(3, 4))
    assert "it needs gradients" in caplog.text and not machine.plans


def test_in_inference_mode_and_under_autocast(machine):
    model, x = machine([nn.Linear(16, 8), torch.randn(2, 16)])

    def function(x):
        with torch.autocast(machine.device, torch.bfloat16):
            return model(x).relu()

    with torch.inference_mode():
        torch.testing.assert_close(machine.with_dynamo(function)(x * 1), function(x), atol=0.02, rtol=0.02)
    assert len(machine.plans) == 1

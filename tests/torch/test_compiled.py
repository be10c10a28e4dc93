"""`compile` and `load`: arguments, results, state, files and refusals."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from architectures import TRANSFORMERS
from on_host import assert_as_accurate, assert_matches
from support import TESTS, profile, python
from torch import nn
from torch_models import Decoder, Encoder, Function, conv_net

import cudnn_fe as fe
import cudnn_fe.torch
from cudnn_fe.torch import _calls, _compiled
from cudnn_fe.torch._conversion import Converted


def test_other_shapes_get_plans_that_share_the_weights(machine, monkeypatch):
    given, constant = {}, fe.Graph.constant

    def noting(g, array, **options):
        given.setdefault(g, set()).add(array.data_ptr())
        return constant(g, array, **options)

    monkeypatch.setattr(fe.Graph, "constant", noting)
    model = machine(Encoder().eval().half())
    calls = [machine(([torch.randint(50, (n, 19))], {"mask": torch.rand(n, 19) < 0.9})) for n in (2, 1, 2, 1)]
    fast = machine.compile(model, *calls[0])
    for call in calls:
        assert_matches(fast, model, *call)
    first, second = given.values()
    assert first == second and len(first) == 7 and fast.plan is machine.plans[0]


OTHER_ARGUMENTS = {
    "shape": lambda x, y: (x[:2], y[:2]),
    "strides": lambda x, y: (x.T, y),
    "type": lambda x, y: (x.half(), y.half()),
    "alignment": lambda x, y: (torch.cat([x[0], x.flatten()])[3:].view(3, 3), y),
    "number": lambda x, y: (x, y.data_ptr()),
    "count": lambda x, y: (x,),
}


@pytest.mark.parametrize("change", OTHER_ARGUMENTS)
def test_calls_that_are_alike_make_no_key_and_others_are_still_told_apart(machine, monkeypatch, change):
    def function(x, y=2):
        return {"product": x * y}

    args, keys, key = machine((torch.randn(3, 3), torch.randn(3, 3))), [], _compiled._key
    fast, others = machine.compile(Function(function), args), OTHER_ARGUMENTS[change](*args)
    monkeypatch.setattr(_compiled, "_key", lambda *given: keys.append(given) or key(*given))
    for _ in range(3):
        torch.testing.assert_close(fast(*args), function(*args))
    assert len(keys) == 1
    with torch.enable_grad(), pytest.raises(fe.NotSupportedError, match="requires a gradient"):
        fast(args[0], args[1].clone().requires_grad_())
    for given in (others, args, others):
        torch.testing.assert_close(fast(*given), function(*given))
    assert len(machine.plans) == 1 + (change != "alignment")


def test_the_oldest_plans_make_room(monkeypatch):
    monkeypatch.setattr(_calls, "MOST_VARIANTS", 2)
    variants = _calls.Variants()
    assert [variants.add(key, lambda n=n: n) for n, key in enumerate("abacab")] == [0, 1, 0, 3, 4, 5]


def test_outputs_are_fresh_and_threads_share_a_module(machine):
    model = machine(conv_net().eval().half())
    images = machine([torch.randn(2, 3, 16, 16).half() for _ in range(8)])
    fast, exact = machine.compile(model, images[0]), copy.deepcopy(model).float()
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(images, list(pool.map(fast, images)), strict=True):
            assert_as_accurate(y, exact(x.float()), model(x))


def test_containers_numbers_and_scalars(machine):
    def function(pair, *, named, factor=2):
        return {"sum": (pair[0] * factor + named["y"]).sum(), "rest": [pair[1] > pair[0], None, factor]}

    x, one, y = machine([torch.randn(33), torch.tensor(0.5), torch.randn(34)])
    fast = machine.compile(Function(function), [(x, one)], {"named": {"y": x}})
    for keywords in ({"named": {"y": y[:33]}}, {"named": {"y": y[1:]}}, {"factor": 3, "named": {"y": x}}):
        torch.testing.assert_close(fast((x, one), **keywords), function((x, one), **keywords))
    assert len(machine.plans) == 2


def test_inputs_that_are_not_read(machine):
    def function(unread, x, overwritten):
        overwritten.copy_(x.sum())
        return x * unread.shape[0]

    fast = machine.compile(Function(function), args := machine([torch.ones(3), torch.randn(5), torch.tensor(9.0)]))
    torch.testing.assert_close((fast(*args), args[2]), (args[1] * 3, args[1].sum()))
    with pytest.raises(fe.NotSupportedError, match="none of its inputs"):
        machine.compile(Function(torch.ones_like), args[0])


def test_a_class_of_transformers_is_returned(machine):
    model, keywords = machine(TRANSFORMERS["BERT"]())
    fast = machine.compile(model.half(), (), keywords)
    assert type(fast(**keywords)) is type(model(**keywords))
    assert_matches(fast, model, (), keywords)


def test_buffers_that_are_written_are_shared_with_the_module(machine):
    model = machine(Decoder().eval().half())
    exact, own = copy.deepcopy(model).float(), copy.deepcopy(model)
    steps = machine([(torch.tensor([[7 + step]]), torch.tensor([step])) for step in range(3)])
    fast = machine.compile(model, steps[0])
    assert torch.equal(model.keys, own.keys)
    for step in steps:
        assert_as_accurate(fast(*step), exact(*step), own(*step))
    assert_as_accurate(model.keys, exact.keys, own.keys)
    assert_as_accurate(model.values, exact.values, own.values)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("last", torch.zeros(5))

    def forward(self, x):
        before = self.last + self.count
        self.count += 1
        self.last.copy_(x)
        x.mul_(2)
        return before, self.count * 2


def test_whole_buffers_and_inputs_are_written(machine):
    model, own = machine([Counting().eval(), Counting().eval()])
    fast = machine.compile(model, machine([torch.ones(5)]))
    for x in machine([torch.randn(5) for _ in range(3)]):
        y = x.clone()
        torch.testing.assert_close((fast(x), x, model.state_dict()), (own(y), y, own.state_dict()))


@pytest.mark.parametrize(("products", "convolutions"), [("tf32", "tf32"), ("ieee", "tf32"), ("tf32", "ieee")])
def test_float_follows_the_switches_of_pytorch(monkeypatch, products, convolutions):
    asked, matmul, conv = [], torch.backends.cuda.matmul, torch.backends.cudnn.conv
    monkeypatch.setattr(fe.Graph, "compile", lambda *_, allow_tf32: asked.append(allow_tf32))
    monkeypatch.setattr(Converted, "launch", lambda converted, *_: converted.compile())
    matmul.fp32_precision, conv.fp32_precision = products, convolutions
    try:
        for layer in (nn.Linear(8, 8), nn.Conv1d(2, 2, 1)):
            cudnn_fe.torch.compile(layer.eval(), torch.ones(1, 2, 8), device=profile())
        assert asked == [products == "tf32", convolutions == "tf32"] and conv.fp32_precision == convolutions
    finally:
        matmul.fp32_precision, torch.backends.cudnn.allow_tf32 = "none", True


def test_under_autocast(machine):
    model, x = machine((nn.Sequential(nn.Linear(16, 8), nn.ReLU()).eval(), torch.randn(3, 16)))
    with torch.autocast(machine.device, torch.bfloat16):
        actual, own = machine.compile(model, x)(x), model(x)
    assert_as_accurate(actual, model(x), own)


def test_a_file_needs_neither_the_code_nor_a_build(device, tmp_path):
    where = "cuda" if device == 0 else "cpu"
    model, keywords = TRANSFORMERS["ViT"]()
    model, pixels = model.to(where, torch.float16), keywords["pixel_values"].to(where, torch.float16)
    cudnn_fe.torch.compile(model, pixels, device=device).save(tmp_path / "model")
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    loaded = cudnn_fe.torch.load(tmp_path / "model", device=device)
    if where == "cpu":
        assert [x.shape for x in loaded.plan.outputs] == [(2, 2)] and "sdpa" in loaded.explain()
    else:
        assert_matches(loaded, model, [pixels])
        assert loaded(pixels).logits.shape == loaded(pixels)[0].shape == (2, 2)
    with pytest.raises(fe.BindingError, match="only arguments like its examples"):
        loaded(pixels[:1])


def test_a_file_of_version_1_still_opens(device):
    """Its module gave {"sum": (x * w).sum(), "rest": [x > w, None]} and added 1 to x, where w is arange(5)."""
    loaded = cudnn_fe.torch.load(TESTS / "samples/module-v1.bin", device=device, rebuild=True)
    assert [x.shape for x in loaded.plan.outputs] == [(1,), (5,), (5,)]
    if device == 0:
        x, w = torch.full((5,), 2.0, device="cuda"), torch.arange(5, device="cuda")
        torch.testing.assert_close((loaded(x), x), ({"sum": 2.0 * w.sum(), "rest": [w < 2, None]}, w * 0 + 3.0))


@pytest.mark.cudnn
def test_a_damaged_file_is_refused():
    fast = cudnn_fe.torch.compile(nn.ReLU().eval(), torch.ones(3), device=profile())
    fast.save(file := io.BytesIO())
    whole = file.getvalue()
    with pytest.raises(TypeError, match="use its save"):
        copy.deepcopy(fast)
    damaged = [b"", fast.plan.to_bytes(), *(whole[:end] for end in (9, 60, len(whole) - 1))]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 8, 12, 19, 30, 70)]
    for data in damaged:
        with pytest.raises(fe.FileFormatError):
            cudnn_fe.torch.load(io.BytesIO(data), device=profile())


class Unusual(nn.Module):
    def forward(self, x):
        y = x.sort().values + 1
        return y.lgamma() + torch.rand_like(y)


def test_one_error_lists_every_operation_with_its_line():
    with pytest.raises(fe.NotSupportedError) as raised:
        cudnn_fe.torch.convert(Unusual().eval(), torch.ones(3), device=profile())
    lines = str(raised.value).splitlines()[1:]
    assert [line.split(".")[0].strip() for line in lines] == ["sort", "lgamma", "rand_like"]
    assert "test_compiled.py:" in lines[0] and lines[0].endswith("y = x.sort().values + 1")


WRONG = {
    "in training mode": (nn.ReLU(), torch.ones(3)),
    "requires a gradient": (nn.ReLU().eval(), torch.ones(3, requires_grad=True)),
    "must be a torch.nn.Module": (torch.relu, torch.ones(3)),
    "tuple of positional arguments": (nn.ReLU().eval(), {"input": torch.ones(3)}),
    "an argument is a set": (nn.ReLU().eval(), [{1}]),
    "the type torch.float64": (nn.ReLU().eval(), torch.ones(3).double()),
    "is empty": (nn.ReLU().eval(), torch.ones(0)),
    "cannot trace": (nn.Linear(2, 2).eval(), torch.ones(3)),
    "depends on the data": (Function(lambda x: x[x > 0] * 2), torch.ones(3)),
    "returns a set": (Function(lambda x: (x + 1, {1})), torch.ones(3)),
    "torch.float16 and torch.float32": (nn.Linear(2, 2).half().eval(), torch.ones(3, 2)),
    "a branch or a shape": (Function(lambda x: x + 1 if x.sum() > 0 else x), torch.ones(3)),
    "draws random numbers": (Function(lambda x: nn.functional.dropout(x, 0.1)), torch.ones(3)),
    r"input kwargs\[y\], tensor 1": (Function(lambda y: y[0] + y[1]), (), {"y": [torch.ones(1), torch.ones(0)]}),
    "returns no tensor": (Function(lambda x: 1), torch.ones(3)),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_call_names_its_cause(message):
    with pytest.raises(fe.Error, match=message):
        cudnn_fe.torch.convert(*WRONG[message], device=profile())


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "on a GPU"), ({"device": 0}, "on a GPU"), ({"device": "cuda"}, "index"), ({"x": torch.ones(1)}, "as a dict")],
)
def test_wrong_options(options, message):
    with pytest.raises(fe.Error, match=message):
        cudnn_fe.torch.compile(nn.ReLU().eval(), torch.ones(3), **options)


def test_pytorch_is_imported_only_on_demand(tmp_path):
    code = "import sys, cudnn_fe as fe; fe.Graph; assert 'torch' not in sys.modules; fe.torch.compile"
    assert python(tmp_path, "-c", code).returncode == 0


def test_a_decoder_that_returns_its_cache_is_told_the_remedy(machine):
    import transformers

    settings = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=99)
    model, ids = machine((transformers.GPT2LMHeadModel(settings).half().eval(), torch.arange(8)[None]))
    with pytest.raises(fe.NotSupportedError, match="pass use_cache=False"):
        machine.compile(model, (ids,))
    logits = machine.compile(model, (ids,), {"use_cache": False})(ids, use_cache=False).logits
    torch.testing.assert_close(logits, model(ids).logits, rtol=0, atol=0.01)

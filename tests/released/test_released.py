"""Programs written against a release keep working, and what they pickled still opens."""

import json
import pickle

import numpy as np
import pytest
import snapshot
from support import HALF, SAMPLES, assert_close, profile, random_inputs, run

import cudnn_fe as fe
from cudnn_fe import compat

PICKLES = pickle.loads((SAMPLES / "pickles-0.1.0.pickle").read_bytes())


def split(parameters):
    """Those that may be given by position, with their marks; and the rest."""
    end = next((at + 1 for at, text in enumerate(parameters) if text[0] == "*" and text[:2] != "**"), None)
    ordered = [text for text in parameters[:end] if text != "*" and text[:2] != "**"]
    return ordered, set(parameters) - {*ordered, "*"}


def still_takes(old, new):
    """Whether every call that fitted the old parameters means the same to the new."""
    if not isinstance(old, list) or not isinstance(new, list):
        return old is None or old == new
    if "/" in old and len(old) == len(new) + 1 and "/" not in new and "=" not in str(old):  # they have gained names
        return not any(text[0] == "*" for text in new) and old[-1] == "/"
    (ordered, named), (now_ordered, now_named) = split(old), split(new)
    added = {*now_ordered[len(ordered) :], *now_named}
    is_optional = all("=" in text or text[0] == "*" for text in added - named)
    kept = [was in (text, text.partition("=")[0]) for was, text in zip(ordered, now_ordered, strict=False)]
    return kept.count(True) == len(ordered) and named <= added and is_optional


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("api-*.json")), ids=lambda path: path.stem)
def test_no_public_name_or_parameter_has_gone_or_changed(path):
    released, now = json.loads(path.read_text()), snapshot.surface()
    assert len(released) > 1000 and sorted(released.keys() - now.keys()) == []
    assert {name: (old, now[name]) for name, old in released.items() if not still_takes(old, now[name])} == {}


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b=1 * c=2 d=3 **rest", True),
        ("a b=1 d=3 c=2 **rest", True),
        ("a=0 b=1 * c=2 **rest", True),
        ("a b=1 * c=2", False),
        ("a b=1 * c=2 d **rest", False),
        ("a b=1 * c=3 **rest", False),
        ("a b=0 * c=2 **rest", False),
        ("a / b=1 * c=2 **rest", False),
        ("a * b=1 c=2 **rest", False),
        ("z b=1 * c=2 **rest", False),
    ],
)
def test_only_optional_additions_count_as_no_change(new, fits):
    assert still_takes("a b=1 * c=2 **rest".split(), new.split()) is fits


def test_pickled_classes_and_functions_are_found():
    now = dict(snapshot.exported())
    names = [name for name in PICKLES if name.startswith("cudnn_fe.")]
    assert len(names) > 100 and [name for name in names if pickle.loads(PICKLES[name]) is not now[name]] == []


def test_small_pickles():
    def load(name):
        return pickle.loads(PICKLES[name])

    assert load("profile") == profile() and load("properties").serialize() == profile().to_json()
    assert load("policy") is fe.BuildPlanPolicy.ALL and load("loader") is fe.Plan.from_bytes
    assert (load("stats").hits, load("stats").builds, load("stats").plans) == (1, 3, 5)
    assert (type(load("error")), str(load("error")), load("error").status) == (fe.NotSupportedError, "no engine", 3000)
    assert (load("knob").type, load("knob").max_value) == (compat.knob_type.TILE_SIZE, 8)


def assert_is_the_sample(g):
    """Returns an input, and the output for it."""
    original = snapshot.graph()
    original.validate(), g.validate()
    (x,) = random_inputs([original.get_tensor("x")]).values()
    expected, actual = (fe.reference.evaluate(y, {y.get_tensor("x"): x})[y.tensors[-1]] for y in (original, g))
    assert g.key() == original.key() and g.get_name() == "sample"
    np.testing.assert_array_equal(actual, expected)
    return x, expected


def test_a_pickled_graph():
    assert_is_the_sample(pickle.loads(PICKLES["graph"]))


@pytest.mark.releases(since=91900, before=91901)
def test_a_pickled_plan(device, since):
    plan = pickle.loads(PICKLES["plan"])
    x, expected = assert_is_the_sample(plan.graph)
    assert since() == (0, 0, 0)
    if device == 0:
        plan = fe.Plan.from_bytes(plan.to_bytes(), rebuild=True)
        assert_close(run(plan, {plan.inputs[0]: x})[plan.outputs[0]], expected, HALF)


@pytest.mark.cudnn
@pytest.mark.parametrize("name", ["jit", "decorator"])
def test_a_pickled_jit_keeps_its_options(name):
    loaded = pickle.loads(PICKLES[name])
    function = loaded if name == "jit" else loaded(snapshot.product)
    plan = function.plan(np.empty((1, 20, 64), np.float16), np.empty((1, 64, 32), np.float16))
    assert plan.path is None and plan.outputs[0].dim == (1, 20, 32)

"""Every Python sample of the manual is run, on the names that its text leaves to the reader."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from support import HALF, ROOT, nhwc, profile, samples, verify
from support.torch_arrays import assert_matches, random

import cudnn_fe as fe
from cudnn_fe import compat

PAGES = ["README.md", *(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
COVERED = set()
assert_near = functools.partial(assert_matches, tolerance=0.01)


def sample(page, index=0):
    """Gives the test `run(**names)`, which returns all names as the sample leaves them."""

    def run(**names):
        exec(samples(page)[index], names := {"fe": fe, **names})
        return names

    COVERED.add((page, index))
    return pytest.mark.parametrize("run", [run], ids=[page])


def causal_attention(arrays, scale):
    return F.scaled_dot_product_attention(*[x.float() for x in arrays], is_causal=True, scale=scale)


def product(device=None):
    g = fe.Graph(io_data_type=HALF, device=device)
    g.matmul(g.tensor([1, 16, 32], name="x"), g.tensor([1, 32, 8], name="w")).set_output(True)
    return g


def test_no_sample_is_left_out():
    assert {(page, index) for page in PAGES for index in range(len(samples(page)))} == COVERED


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_page_is_listed_and_its_links_lead_somewhere(page):
    assert page == "README.md" or f"({page})" in (ROOT / "README.md").read_text()
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert heading in ["", *(re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings)]


@pytest.mark.gpu
@sample("README.md")
def test_the_first_example(run):
    x, w, b, y = map(run().get, "xwby")
    assert_near(y, F.gelu(x.float() @ w.float() + b.float()))


@pytest.mark.cudnn
@sample("docs/concepts.md")
def test_without_a_gpu(run):
    names = run()
    assert (names["values"][names["y"]] == 32).all() and names["plan"].name.startswith("eng")


@sample("docs/tensors.md")
def test_a_block_in_the_array_spelling(run, device):
    names = run(device=device)
    assert names["y"].shape == (2, 16, 64)
    verify(names["g"], [names["y"]], dict.fromkeys(names["g"].tensors, (-0.2, 0.2)), tolerance=6e-3)


@sample("docs/api.md")
def test_both_spellings_of_options(run):
    g = fe.Graph(io_data_type=HALF)
    y = run(g=g, x=nhwc(g, [1, 8, 6, 6]), w=nhwc(g, [8, 8, 3, 3]))["y"].set_output(True)
    first = g.tensors[2].set_output(True)
    g.validate()
    assert first is not y and first.get_dim() == y.get_dim() == [1, 8, 3, 3]


@pytest.mark.gpu
@sample("docs/attention.md")
def test_attention(run):
    q, k, v = (random(2, 4, 64, 128, dtype=torch.bfloat16) for _ in "qkv")
    assert_near(run(q_array=q, k_array=k, v_array=v)["o_array"], causal_attention((q, k, v), 128**-0.5))


@pytest.mark.cudnn
@sample("docs/attention.md", 1)
def test_score_modifiers(run):
    g = fe.Graph(io_data_type=HALF, device=profile())
    tensors = {name: g.tensor([1, 2, 128, 64]) for name in ("q", "k", "v", "o", "do")}
    names = run(g=g, stats=g.tensor([1, 2, 128, 1], data_type=fe.DataType.FLOAT), **tensors)
    assert names["cap"] in g.compile(outputs=[names[name] for name in ("dq", "dk", "dv")]).inputs


@pytest.mark.gpu
@sample("docs/builds.md", 1)
def test_the_decorator(run):
    q, k, v = (random(1, 4, 50, 64) for _ in "qkv")
    assert_near(run(q=q, k=k, v=v)["o"], causal_attention((q, k, v), 0.125))


@pytest.mark.cudnn
@sample("docs/builds.md")
def test_a_second_build_is_a_hit(run, since):
    names = run()
    assert since() == (1, 0, 1) and names["first"].name == names["second"].name


@sample("docs/operations.md")
def test_two_operations(run):
    names = run()
    x, weight, bias, w = map(torch.tensor, names["arrays"].values())
    assert_near(torch.tensor(names["y_array"]), F.layer_norm(x, [64], weight[0], bias[0]) @ w)


@pytest.mark.cudnn
@pytest.mark.releases(since=91900, before=92000)
@sample("docs/faults.md")
def test_a_fault(run):
    names = run()
    assert "(the fault " in names["reason"] and "+" in names["plan"].name


@pytest.mark.gpu
@sample("docs/graph-json.md")
def test_json(run):
    x, w = random(1, 16, 32), random(1, 32, 8)
    assert_near(run(g=product(), w_array=w)["plan"](x), x.float() @ w.float())


@pytest.mark.gpu
@sample("docs/migration.md")
def test_a_program_of_the_peers(run):
    x, w, y = map(run().get, "xwy")
    assert_near(y, x.float() @ w.float())


@pytest.mark.gpu
@sample("docs/migration.md", 1)
def test_compiling_a_pygraph(run):
    graph = compat.pygraph("g", compat.data_type.HALF, compat.data_type.FLOAT, compat.data_type.FLOAT)
    x, w = random(1, 16, 32), random(1, 32, 8)
    a, b = graph.tensor_like(x), graph.tensor_like(w)
    names = run(graph=graph, a=a, b=b, c=graph.matmul(a, b), a_array=x, b_array=w)
    assert_near(names["c_array"], x.float() @ w.float())


@pytest.mark.gpu
@sample("docs/models.md")
def test_two_layers(run):
    x, w1, w2 = random(32, 64), random(64, 64), random(64, 16)
    assert_near(run(w1=w1, w2=w2)["plan"](x), F.relu(x.float() @ w1.float()) @ w2.float())


@sample("docs/indexing.md")
def test_a_cache(run, device):
    cache = torch.zeros(1, 8, 16, 64, dtype=torch.half, device="cuda" if device == 0 else "cpu")
    plan = run(cache=cache, device=device)["plan"]
    assert plan.state["keys"] is cache
    if device == 0:
        scores = plan(key := random(1, 8, 1, 64), torch.tensor([5], device="cuda"))
        assert torch.equal(cache[:, :, 5:6], key) and not cache[:, :, 6:].any()
        assert_near(scores, key.float() @ cache.float().mT)


@pytest.mark.gpu
@sample("docs/checks.md")
def test_a_checked_plan(run):
    assert run(g=product(0), inputs=None, outputs=None)["plan"].path == "replay"


@sample("docs/serving.md")
def test_starting_a_server(run, device):
    (plan,) = run(graphs=[product(device)])["plans"]
    verify(plan.graph, plan.outputs)
    with pytest.raises(fe.CacheMissError):
        product(device).compile(heuristics=[fe.HeurMode.FALLBACK])

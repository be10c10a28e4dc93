"""Every Python sample of the manual is run, on the names that its text leaves to the reader."""

import functools
import json
import re
import shlex

import minilm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from servers import SOURCE, command, fetching, post, require, served
from serving import options
from support import HALF, ROOT, has_gpu, nhwc, output_of, profile, samples, start_python, verify
from support.torch_arrays import assert_matches, random

import cudnn_fe as fe
from cudnn_fe import compat

PAGES = ["README.md", *(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
COVERED = set()
assert_near = functools.partial(assert_matches, tolerance=0.01)


def sample(page, *indices):
    """Gives the test `run(**names)`, which runs those samples, or the first, and returns all names as they end."""

    def run(**names):
        names = {"fe": fe, **names}
        for index in indices or [0]:
            exec(samples(page)[index].replace(minilm.MODEL, SOURCE), names)
        return names

    COVERED.update((page, index) for index in indices or [0])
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
@sample("README.md", 0, 1)
def test_the_ways_in(run):
    model, fast, x, y = map(run().get, ["model", "fast", "x", "y"])
    assert_near(y, model(x).detach())
    assert_near(fast(x), model(x).detach())


@pytest.mark.cudnn
@pytest.mark.slow
@sample("docs/tutorial.md", 0, 1, 2, 3)
def test_the_tutorial_saves_a_model(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fetching():
        model, inputs, states, fast, loaded = map(run().get, ["model", "inputs", "states", "fast", "loaded"])
    assert_near(states, model.float()(**inputs).last_hidden_state.detach())
    assert loaded.explain() == fast.explain()
    if has_gpu():
        assert torch.equal(loaded(**inputs).last_hidden_state, states)


@pytest.mark.cudnn
@pytest.mark.slow
def test_the_tutorial_serves_a_model(tmp_path):
    text = "".join(samples("docs/tutorial.md", "sh")[-2:]).replace("$EXAMPLES/", "").replace(minilm.MODEL, SOURCE)
    build, serve, curl = (shlex.split(line)[1:] for line in text.splitlines())
    with fetching():
        embedder = minilm.Embedder(SOURCE, profile())
    output_of(start_python(tmp_path, ROOT / "examples" / build[0], *build[1 : -2 if has_gpu() else None]))
    with command(tmp_path, *serve, "--port", 0) as server:
        _, answer = post(curl[0].replace("http://127.0.0.1:8000", server.root), curl[2].encode())
    expected = embedder.embed(embedder.tokenize(json.loads(curl[2])["input"]))
    np.testing.assert_allclose([row["embedding"] for row in answer["data"]], expected, atol=2e-3)


@sample("docs/embedding-server.md")
def test_the_client_of_the_server(run, monkeypatch):
    require("openai")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with fetching(), served(options.load_model(SOURCE, profile()).runner()) as root:
        vectors = run(server=root, name=minilm.MODEL)["vectors"]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.gpu
@sample("docs/api.md")
def test_a_graph_and_a_call(run):
    x, w = random(16, 32), random(32, 8)
    assert_near(run(x=x, w=w)["y"], F.relu(x.float() @ w.float()))


@sample("docs/files.md")
def test_a_plan_file(run, device, tmp_path):
    plan = product(device).compile()
    loaded = run(plan=plan, path=tmp_path / "product.plan", device=device)["loaded"]
    assert loaded is not plan and loaded.explain() == plan.explain()


@pytest.mark.gpu
@sample("docs/launching.md")
def test_a_path(run, capsys):
    g = fe.Graph(io_data_type=HALF)
    run(plan=g.compile(outputs=[g.relu(g.tensor([4, 8]))]), x=random(4, 8))
    assert capsys.readouterr().out.startswith("replay")


@sample("docs/limits.md")
def test_a_limit(run):
    with pytest.raises(fe.InvalidGraphError, match="8"):
        run()


@pytest.mark.cudnn
@sample("docs/architecture.md")
def test_two_parts(run):
    assert re.findall(r"part \d: (eng|kernel)", run()["plan"].explain()) == ["eng", "kernel"]


@pytest.mark.cudnn
@sample("docs/kernels.md")
def test_reading_a_kernel(run, capsys):
    run()
    assert "| KERNEL(" in capsys.readouterr().out


@sample("docs/testing.md")
def test_a_typical_test(run, device):
    run()["test_a_softmax_of_odd_size"](device)


def test_the_declaration_is_the_real_one():
    (declaration,) = samples("docs/adding-an-operation.md", "cython")
    source = (ROOT / "cudnn_fe/_ops/reduction.pyx").read_text()
    assert [line for line in declaration.splitlines() if line.strip(' "') not in source] == []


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


@sample("docs/api.md", 1)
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


@pytest.mark.gpu
@sample("docs/pytorch.md")
def test_a_pytorch_module(run, tmp_path):
    model, x = torch.nn.Linear(16, 8).to("cuda", torch.half), random(3, 16)
    names = run(model=model, x=x, path=tmp_path / "model")
    assert_near(names["y"], model(x).detach())
    assert torch.equal(names["loaded"](x), names["y"])


@pytest.mark.gpu
@sample("docs/pytorch.md", 1)
def test_the_back_end(run):
    model, x = torch.nn.Linear(16, 8).to("cuda", torch.half), random(3, 16)
    assert_near(run(torch=torch, model=model, x=x)["y"], model(x).detach())


@sample("docs/pytorch.md", 2)
def test_converting_without_a_gpu(run):
    model, x = torch.nn.Linear(16, 8).to(torch.bfloat16).eval(), torch.randn(3, 16).to(torch.bfloat16)
    assert_near(torch.from_numpy(run(cudnn_fe=fe, model=model, x=x)["y"]), model(x).detach())

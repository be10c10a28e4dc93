import logging
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from support import HALF, profile

import cudnn_fe as fe

AWKWARD = ['say "hi"', "back\\slash\\", "<b>&amp;</b>", "a -> b; {c|d}", "\\N\\G", "größe"]


def linear(name="x", **options):
    g = fe.Graph(name, HALF, **options)
    product = g.matmul(g.tensor([1, 16, 32], name=name), g.constant(np.ones((1, 32, 8), np.float16), "w"), name=name)
    g.mul(product, 0.5).set_output(True)
    return g


def test_the_listing():
    g = linear()
    g.validate()
    assert repr(g).splitlines() == [
        "Graph('x', io_data_type=HALF, nodes=2)",
        "  %0 = input HALF[1, 16, 32] 'x'",
        "  %1 = constant HALF[1, 32, 8] 'w'",
        "  %2 FLOAT[1, 16, 8] = matmul(%0, %1)",
        "  %4 output HALF[1, 16, 8] = pointwise(%2, 0.5, mode=MUL)",
    ]


def test_a_long_listing_is_cut_and_an_invalid_graph_has_one():
    g = fe.Graph()
    x = g.tensor()
    for _ in range(99):
        x = g.add(x)
    assert repr(g).splitlines()[-2:] == ["  %39 = pointwise(%38, mode=ADD)", "  and 60 more"]


def test_the_edges_follow_the_data():
    edges = [line.split(" [")[0].strip() for line in linear().to_dot().splitlines() if "->" in line]
    assert edges == ["t0 -> n0", "t1 -> n0", "n0 -> t2", "t2 -> n1", "t3 -> n1", "n1 -> t4"]


@pytest.mark.parametrize("name", [*AWKWARD, "two\nlines\0\ud800"], ids=ascii)
def test_names_stay_text_in_the_picture(name, unavailable):
    if shutil.which("dot") is None:
        unavailable("needs Graphviz")
    picture = ElementTree.fromstring(linear(name)._repr_svg_().encode())
    texts = [element.text for element in picture.iter("{http://www.w3.org/2000/svg}text")]
    assert texts.count(name if name in AWKWARD else ascii(name)[1:-1]) == 3  # the graph, the tensor and the node


def test_without_graphviz_a_notebook_shows_the_listing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert linear()._repr_svg_() is None


@pytest.mark.cudnn
def test_debug_logging_shows_what_is_lowered(caplog):
    linear(device=profile()).build_operation_graph()
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, "cudnn_fe"):
        linear(device=profile()).build_operation_graph()
    assert "lowering matmul node 'x': Matmul_attributes(a=Tensor('x', HALF, dim=[1, 16, 32]" in caplog.text

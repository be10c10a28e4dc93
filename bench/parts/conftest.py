"""Each module here is a part. Its module fixtures do the preparing, while the other parts do theirs."""

import os

import pytest

os.environ["CUDNN_FE_CACHE"] = "0"  # no result may depend on what an earlier run left

TURNS = range(3)  # every contender runs once in each turn, so that a drift of the machine reaches them all


def pytest_generate_tests(metafunc):
    if "turn" in metafunc.fixturenames:
        metafunc.parametrize("turn", TURNS, scope="module")


@pytest.fixture(scope="module")
def prepared(request, tmp_path_factory):
    """The contest of each network that this process times."""
    from harness.network_contenders import contests  # only some parts need PyTorch

    return contests(request.session.items, tmp_path_factory.mktemp("inductor"))


@pytest.fixture
def measure(benchmark):
    """Times `run(calls)`, and labels the result for the record."""

    def timed(table, workload, way, run, calls, rounds, before=None):
        benchmark.group = f"{table}: {workload}"
        benchmark.extra_info.update(table=table, workload=workload, way=way, calls=calls)
        benchmark.pedantic(lambda: run(calls), setup=before, rounds=rounds, warmup_rounds=min(rounds // 5, 4))

    return timed


@pytest.fixture
def note(benchmark):
    """Adds a figure of the test's own to what it has measured."""

    def noted(table, workload, way, value):
        benchmark.extra_info.setdefault("notes", []).append([table, way, workload, float(value)])

    return noted

"""The memory cache, the disk cache, and builds in the background."""

import logging
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import TESTS, profile, python, verify
from support.small import convolution, fusion

import cudnn_fe as fe

pytestmark = pytest.mark.cudnn


def test_a_graph_defined_again_shares_the_build_but_not_the_names(since):
    first, second = convolution(name="one").compile(), convolution(name="two").compile()
    assert first._contents.compiled is second._contents.compiled and since() == (1, 0, 1)
    with pytest.raises(fe.BindingError, match="'two'"):
        second.execute(1 << 20, None, None)


def test_whatever_can_change_a_plan_is_in_the_key(since):
    plans = [
        convolution().compile(),
        convolution(size=9).compile(),
        convolution(profile(80)).compile(),
        convolution().set_sm_count(132).compile(),
        convolution().compile(heuristics=[fe.HeurMode.FALLBACK]),
        convolution().compile(max_workspace=1 << 20),
        convolution().compile(deselect_notes=[fe.NumericalNote.TENSOR_CORE]),
        convolution().compile(select_notes=[fe.NumericalNote.TENSOR_CORE]),
    ]
    convolution().compile(engine=plans[0].engine, knobs=plans[0].knobs)
    assert since() == (0, 0, 9)


def test_constants_stay_with_their_plans(device, since):
    weights = [np.random.default_rng(seed).standard_normal((16, 3, 3, 16)).astype(np.float16) for seed in (1, 2)]
    graphs = [convolution(device, weight=weight.transpose(0, 3, 1, 2)) for weight in weights]
    for g in graphs + graphs[:1]:
        verify(g, [g.tensors[-1]])
    assert since() == (2, 0, 1)
    for g in (fusion(device, scale=2.0), fusion(device, scale=3.0)):
        verify(g, [g.tensors[-1]])


def test_the_least_recently_used_is_evicted_and_its_plan_lives_on(device, since):
    fe.cache.configure(max_plans=2)
    evictions, plans = fe.cache.stats().evictions, [convolution(device, size).compile() for size in (8, 9, 8, 10)]
    assert (fe.cache.stats().plans, fe.cache.stats().evictions - evictions) == (2, 1)
    assert convolution(device, 8).compile()._contents.compiled is plans[0]._contents.compiled
    assert convolution(device, 9).compile()._contents.compiled is not plans[1]._contents.compiled
    assert plans[1].to_bytes() and since() == (2, 0, 4)


@pytest.mark.parametrize("max_plans", [0, 8])
def test_threads_that_ask_at_once_wait_for_one_build(since, max_plans):
    fe.cache.configure(max_plans=max_plans)
    together = threading.Barrier(6)

    def ask(g):
        together.wait()
        return g.compile()._contents.compiled

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(ask, [fusion() for _ in range(6)]))) == 1
    assert since() == (5, 0, 1)


def test_the_stages_share_the_cache_with_compile(folder, since):
    name = fusion().compile().name
    fe.cache.clear()
    fe.cache.configure(never_build=True)
    g = fusion()
    g.build()
    g.check_support()
    assert g.get_plan_name() == name and g._stages.candidates._configs == [] and since()[1:] == (1, 1)


def test_never_build(since):
    convolution().compile()
    fe.cache.configure(never_build=True)
    convolution().compile()
    for build in (fe.Graph.compile, fe.Graph.build, lambda g: g.compile_async().result()):
        with pytest.raises(fe.CacheMissError, match="(?s)never_build is on.*conv_fprop"):
            build(convolution(size=9))
    assert since()[2] == 1


def test_the_disk_serves_another_process(folder, tmp_path, monkeypatch):
    (tmp_path / "g.json").write_text(fusion().to_json())
    name = fusion().compile().name
    assert folder.stat().st_mode & 0o777 == 0o700 and [x.stat().st_mode & 0o777 for x in folder.iterdir()] == [0o600]
    monkeypatch.setenv("CUDNN_FE_CACHE_DIR", str(folder.rename(tmp_path / "moved")))
    monkeypatch.setenv("CUDNN_FE_NEVER_BUILD", "1")
    code = """import cudnn_fe as fe
g = fe.Graph.from_json(open("g.json").read(), device=fe.DeviceProfile.named("h100"))
print(g.compile().name, *fe.cache.stats())"""
    assert python(tmp_path, "-c", code).stdout.split() == [name, "0", "1", "0", "0", "1"]
    monkeypatch.setenv("CUDNN_FE_CACHE", "0")
    assert "CacheMissError" in python(tmp_path, "-c", code).stderr


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "a byte changed": lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
    "garbage": lambda data: bytes(range(256)),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_costs_one_rebuild(folder, since, damage):
    convolution().compile()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        fe.cache.clear()
        convolution().compile()
    assert since() == (0, 1, 2)


def test_an_entry_serves_one_setting_of_tf32(folder, since, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    convolution().compile()
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    for _ in range(2):
        fe.cache.clear()
        convolution().compile()
    assert since() == (0, 1, 2)


def test_an_entry_under_the_wrong_name_is_not_believed(folder, since):
    convolution(size=8).compile()
    (first,) = folder.iterdir()
    convolution(size=9).compile()
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    fe.cache.clear()
    convolution(size=9).compile()
    assert since() == (0, 0, 3)


def test_a_folder_that_cannot_be_made_or_trusted_is_passed_over(folder, since, caplog):
    convolution().compile()
    folder.chmod(0o777)
    for path in (folder, next(folder.iterdir()) / "below a file"):
        fe.cache.configure(folder=path)
        fe.cache.clear()
        with caplog.at_level(logging.WARNING, "cudnn_fe"):
            convolution().compile()
    assert since() == (0, 0, 3) and "other users can write" in caplog.text and "cannot be written" in caplog.text


def test_a_full_disk_leaves_nothing_behind(folder):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        plan = convolution().compile()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
        logging.disable(logging.NOTSET)
    assert plan.name and list(folder.iterdir()) == []


def test_the_folder_is_bounded_and_only_our_files_go(folder):
    convolution().compile()
    size, other, abandoned = (
        next(folder.iterdir()).stat().st_size,
        folder / "notes.entry",
        folder / f"{'0' * 64}.1.partial",
    )
    other.write_text("mine"), abandoned.write_text("a killed writer's")
    os.utime(abandoned, (0, 0))
    fe.cache.configure(max_disk_bytes=5 * size)
    for rows in range(9, 30):
        convolution(size=rows).compile()
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 5 * size + 4
    assert len(list(folder.iterdir())) >= 4 and not abandoned.exists()
    fe.cache.clear(disk=True)
    assert list(folder.iterdir()) == [other]


def test_processes_share_a_folder_while_one_is_killed(folder, tmp_path, since):
    code = f"""import itertools, sys
sys.path[:] = {[*sys.path, str(TESTS)]!r}
from support.small import convolution, fe
for count in itertools.count():
    fe.cache.clear(disk=count % 7 == 0)
    convolution(size=8 + count % 5).compile()
    if count == 40:
        print(flush=True)"""
    workers = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        assert [worker.stdout.readline() for worker in workers] == [b"\n", b"\n"]
        assert [worker.poll() for worker in workers] == [None, None]
    finally:
        for worker in workers:
            worker.kill(), worker.communicate()
    for entry in folder.glob("*.entry"):
        fe._compile.container.unpack("cache entry", entry.read_bytes())
    assert all(convolution(size=size).compile().name for size in range(8, 13)) and sum(since()) == 5


@pytest.mark.parametrize(("name", "value"), [("CUDNN_FE_CACHE_MB", "lots"), ("CUDNN_FE_NEVER_BUILD", "maybe")])
def test_a_senseless_setting_is_an_error(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert f"error: {name} must be" in python(tmp_path, "-m", "cudnn_fe", "cache").stderr


def test_builds_in_parallel_return_futures(device, since):
    bad = fe.Graph(io_data_type=fe.DataType.FLOAT, device=device)
    bad.identity(bad.tensor([3, 5], None, fe.DataType.FP4_E2M1)).set_output(True)
    graphs = [fusion(device, 16), convolution(device), fusion(device, 16), bad]
    *futures, failed = fe.compile_all(graphs)
    with pytest.raises(fe.InvalidGraphError, match="has been built"):
        graphs[0].tensor([1])
    assert [future.result().graph for future in futures] == graphs[:3] and since() == (1, 0, 2)
    assert isinstance(failed.exception(), fe.NotSupportedError)
    verify(graphs[0], futures[0].result().outputs)

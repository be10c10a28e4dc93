"""From raw results to the record and the manual, and the gate on a ratio that has fallen."""

import json
import shutil
from pathlib import Path

import pytest
import run
from figures import blocks, pages, ratios, record

ROOT = Path(__file__).parents[2]
ORIGIN = {"commit": "abc1234", "date": "2030-01-01", "GPU": "none", "cuDNN": "9.19.0"}


@pytest.fixture
def root(tmp_path):
    """A copy of the record and its pages."""
    for name in (record.FILE, *pages.PAGES, *pages.CHARTS):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def timing(table, workload, way, seconds, calls=1, **more):
    labels = {"table": table, "workload": workload, "way": way, "calls": calls, **more}
    return {"extra_info": labels, "stats": {"median": seconds}}


def save_raw(path, timings, is_complete=True):
    path.write_text(json.dumps({"machine_info": ORIGIN, "is_complete": is_complete, "benchmarks": timings}))
    return path


def save_imports(root, ours, is_complete=True):
    seconds = {"peer": 0.06, "ours": ours}
    save_raw(root / "import.json", [timing("import", "import", *item) for item in seconds.items()], is_complete)


def review(root, *arguments):
    return run.main(["--saved", "--results", str(root), *arguments], root)


def test_the_pages_are_those_of_the_record():
    for name, text in pages.render(ROOT).items():
        assert (ROOT / name).read_text() == text, f"{name} is out of date: run `python bench/run.py --render`"


def test_each_block_stands_once():
    marked = [name for page in pages.PAGES for _, name, _ in pages.MARKED.findall((ROOT / page).read_text())]
    assert sorted(marked) == sorted(blocks.BLOCKS)


def test_each_recorded_ratio_is_still_computed():
    assert set(blocks.all_ratios(record.load(ROOT))) <= set(ratios.RATIOS)


def test_a_figure_is_the_median_of_its_turns_for_each_call(tmp_path):
    turns = [timing("t", "w", "way", x, calls=100, notes=[["u", "count", "w", x * 1e3]]) for x in (9e-3, 1e-3, 2e-3)]
    part = record.read_raw(save_raw(tmp_path / "raw.json", turns))
    assert part.tables == {"t": {"way": {"w": 20}}, "u": {"count": {"w": 2}}}


def test_small_workloads_share_a_ratio_and_large_ones_stand_alone():
    ways = {"peer": {"matmul": 2, "conv": 8, "large conv": 3}, "execute": {"matmul": 1, "conv": 1, "large conv": 2}}
    name = "with GPU time, against the peer"
    assert ratios.ratios_of({"with GPU time": ways}) == {name: 4, f"{name}: large conv": 1.5}


def test_operators_are_compared_on_the_workloads_that_have_them():
    ways = {"peer": {"matmul": 18, "decode": 50}, "ours": {"matmul": 1, "decode": 25}}
    assert list(ratios.ratios_of({"defining and validating": ways}).values()) == [6]
    ways["ours, with operators"] = {"matmul": 2}
    assert ratios.ratios_of({"defining and validating": ways})["defining with operators against the peer"] == 9


def test_recording_a_part_keeps_the_others(root):
    before = record.load(root)
    save_imports(root, ours=0.0005)
    assert review(root, "--record") == 0
    after = record.load(root)
    assert after.pop("import").origin == ORIGIN
    assert after == {name: part for name, part in before.items() if name != "import"}
    page = (root / "docs/performance.md").read_text()
    assert "| import against the peer | 120 | at least 5 |" in page and "| import | abc1234 |" in page


@pytest.mark.parametrize(("ours", "status", "shown"), [(0.0011, 0, "54.5"), (0.0012, 1, "50")])
def test_the_gate(root, capsys, ours, status, shown):
    save_imports(root, ours=0.001)
    review(root, "--record")
    save_imports(root, ours)
    assert review(root) == status
    assert f"| import against the peer | 60 | {shown} |" in capsys.readouterr().out
    assert record.load(root)["import"].ratios == {"import against the peer": 60}


@pytest.mark.parametrize(("old", "new", "has_fallen"), [(0.1, 1.1, False), (1.0, 1.3, True), (3.0, 3.1, False)])
def test_a_cost_falls_by_rising_beyond_its_target(old, new, has_fallen):
    name = "memory of plan.save, in constants"
    assert ratios.fallen({name: old}, {name: new}) == [name] * has_fallen


def test_a_ratio_that_was_not_measured_has_fallen():
    assert ratios.fallen({"import against the peer": 30}, {}) == ["import against the peer"]


def test_an_incomplete_part_is_recorded_only_on_request(root):
    before = record.load(root)
    save_imports(root, ours=0.001, is_complete=False)
    assert review(root, "--record") == 1 and record.load(root) == before
    assert review(root, "--record", "--incomplete") == 0 and not record.load(root)["import"].is_complete
    assert "Some of its tests failed" in (root / "docs/performance.md").read_text()


def test_a_part_without_results_does_not_lose_the_others(root, capsys):
    (root / "calls.json").touch()
    save_imports(root, ours=0.001)
    assert review(root, "--record") == 1 and "FAILED: calls" in capsys.readouterr().out
    assert record.load(root)["import"].origin == ORIGIN


def test_an_unknown_part_is_refused(root, capsys):
    with pytest.raises(SystemExit):
        review(root, "cals")
    assert "there is no part 'cals'" in capsys.readouterr().err

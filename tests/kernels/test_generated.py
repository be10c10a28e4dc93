"""Generated kernels against the oracle: on the CPU, through NVRTC, and on the GPU."""

import re

import gpu_runner
import host_runner
import numpy as np
import pytest
from kernel_cases import BATCH, CASES, GROUPS, INT8, INT64, NHWC, activation, bias, norm, reduction, transpose
from loop_sketch import Sketch, assert_like_oracle

from cudnn_fe._backend.nvrtc import compile_cubin
from cudnn_fe._graph.loops import Index
from cudnn_fe._kernels import generate

H100 = (90, 132)
HUGE = 2**31 + 4104


def on_host(name, change=str):
    case = CASES[name]
    sketch = case.sketch()
    generated = generate(sketch.kernel(), case.sm, case.multiprocessors)
    assert all(x.shared_bytes <= 48 << 10 and x.grid[0] % x.cluster == 0 for x in generated.launches)
    assert "in a cluster" not in name or generated.launches[0].cluster > 1
    assert "in two launches" not in name or len(generated.launches) == 2
    generated = generated._replace(source=change(generated.source))
    assert_like_oracle(sketch, host_runner.run(sketch.kernel(), generated, sketch.buffers()), case.slack)


@pytest.mark.parametrize("name", CASES)
def test_on_the_host(name):
    on_host(name)


@pytest.mark.parametrize("name", [name for name in CASES if "in two launches" in name])
def test_without_scratch_memory(name):
    case = CASES[name]
    sketch = case.sketch()
    generated = generate(sketch.kernel(), case.sm, case.multiprocessors, with_scratch=False)
    assert (len(generated.launches), generated.scratch_bytes) == (1, 0)
    assert_like_oracle(sketch, host_runner.run(sketch.kernel(), generated, sketch.buffers()), case.slack)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "complaint"),
    [
        ("bias", r"    wait_for_earlier_kernels\(\);", "", "wait"),
        ("odd bias", r"position < \d+", "true", "stray"),
        ("bias", r"load\(p0, ", "load(p0, 1 + ", "misaligned|stray"),
        ("to channels-last", r"    sync_block\(\);", "", "Not equal"),
        ("group norm in a cluster", r"    sync_cluster\(\);", "", "Not equal"),
    ],
)
def test_the_host_catches_a_mistake(name, right, wrong, complaint):
    with pytest.raises(AssertionError, match=complaint):
        on_host(name, lambda source: re.sub(right, wrong, source))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_the_gpu(name):
    case = CASES[name]
    sketch = case.sketch()
    assert_like_oracle(
        sketch, gpu_runner.run(sketch.kernel(), sketch.buffers(), case.multiprocessors, case.sm), case.slack
    )


@pytest.mark.cudnn
@pytest.mark.parametrize("sm", [80, 90, 100])
@pytest.mark.parametrize(
    "name",
    [
        *("special HALF", "functions of INT64", "casts of FP8_E4M3", "numbers and indices", "both layouts"),
        *("every reduction of columns", "group norm in a cluster", "position of the maximum", "bilinear"),
    ],
)
def test_nvrtc_builds_it(name, sm):
    generated = generate(CASES[name].sketch().kernel(), sm, CASES[name].multiprocessors)
    cubin = compile_cubin(generated.source, sm)
    assert cubin.startswith(b"\x7fELF") and all(x.name.encode() in cubin for x in generated.launches)
    assert "#include" not in generated.source


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(
    ("sketch", "most"),
    [
        (transpose([32, 64, 56, 56], None, NHWC), 1),
        (bias([32, 64, 56, 56]), 1),
        (norm([8192, 4096], [1], [0]), 1),
        (reduction([1 << 26], [0]), 2),
        (norm([2, 32, 10, 65536], **GROUPS), 2),
        (norm([32, 64, 56, 56], **BATCH, order=NHWC, statistics=True), 2),
        (norm([256, 3, 224, 224], **BATCH), 2),
    ],
)
def test_large_work_fills_the_gpu_with_few_launches(sketch, most, sm):
    launches = generate(sketch.kernel(), sm, 132).launches
    assert len(launches) <= most and launches[0].grid[0] >= 100


def test_offsets_are_wide_only_where_they_must_be():
    narrow, wide = (generate(activation([size], "NEG").kernel(), *H100).source for size in (2**30, HUGE))
    assert "unsigned int Offset" in narrow and "unsigned long long Offset" in wide


def launch(sketch, *arrays):
    import cupy

    loaded = gpu_runner.Loaded(sketch.kernel())
    scratch = cupy.empty(loaded.generated.scratch_bytes + 1, np.uint8)
    loaded.launch([array.data.ptr for array in (*arrays, scratch)])


@pytest.mark.gpu
def test_more_positions_than_32_bits_count():
    import cupy

    size, period = 2 * HUGE, 101
    x, y, total = cupy.full(size, -1, np.int8), cupy.full(size, -1, np.int8), cupy.zeros(1, np.int64)
    s = Sketch([size])
    launch(s.store(s.apply("MOD", s.add(Index((1,))), s.number(period, INT64), to=INT8), INT8), x)
    launch(transpose([HUGE, 2], (1, 0), None, INT8), x, y)
    launch(reduction([size], [0], ["ADD"], INT8, to=INT64), y, total)
    for start in (0, 2**31 - 500, 2**32 - 500, size - 1000):
        places = np.arange(start, start + 1000)
        assert np.array_equal(x[start : start + 1000].get(), places % period)
        assert np.array_equal(y[start : start + 1000].get(), (places // 2 + places % 2 * HUGE) % period)
    assert int(total[0]) == size // period * sum(range(period)) + sum(range(size % period))

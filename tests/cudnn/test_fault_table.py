"""Each row finds its graphs, keeps them from going wrong, and does not outlive its fault."""

import time
from types import SimpleNamespace

import pytest
from reproducers import REPRODUCERS
from support import HALF, TOLERANCES, profile, verify
from survey import outcomes

import cudnn_fe as fe
import cudnn_fe.compat as cudnn
from cudnn_fe._backend.library import cudnn_version
from cudnn_fe._cudnn import faults
from cudnn_fe._cudnn.faults.fusion import Fusion
from cudnn_fe._cudnn.faults.row import H100
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.expansion import Target, primitives

# Nothing switches these workarounds off. Their tests are with the operations, and with the kernel cache.
ALWAYS_AVOIDED = {"attention_without_keys", "concatenation", "kernel_cache", "norm_virtual_statistics"}
EXAMPLES = [(name, index) for name, graphs in REPRODUCERS.items() for index in range(len(graphs))]
SEEN = [name for name, fault in faults.TABLE.items() if fault.seen]
USUAL = [(sm, version) for sm in (H100, 100, 80) for version in (91900, 92900)]


def target_of(fault):
    first = [(gpus.start or H100, releases.start or 91100) for gpus in fault.gpus for releases in fault.releases]
    usual = [(100, 91900)] if fault.name == "attention_block_mask" else USUAL
    return Target(*next(pair for pair in usual + first if fault.applies_to(*pair)))


def expanded(name, index):
    g, target = REPRODUCERS[name][index].graph(None), faults.with_workarounds(target_of(faults.TABLE[name]))
    g.validate()
    return Fusion(primitives(g, target), definition_of(g).nodes, target)


def test_every_row_has_a_name_of_its_own_and_evidence():
    assert len(faults.TABLE) == sum(map(len, faults.SECTIONS.values()))
    assert REPRODUCERS.keys() == faults.TABLE.keys() - ALWAYS_AVOIDED
    for name, fault in faults.TABLE.items():
        assert fault.seen or fault.source, name
        assert all(fault.applies_to(H100, 100 * release) for release in fault.seen), name


def test_a_mended_row_still_protects_other_gpus_and_releases():
    fault = faults.TABLE["unwritten_copy"]
    assert not fault.applies_to(H100, 92900)
    assert all(fault.applies_to(*pair) for pair in [(H100, 91900), (H100, 92800), (H100, 93000), (100, 92900)])


@pytest.mark.parametrize(
    ("name", "sm", "faulty", "right"),
    [
        ("attention_one_query_on_blackwell", 100, [91900, 92400, 92402, 92500], [91800, 92401, 92501]),
        ("attention_one_query_on_blackwell", 110, [91900], []),
        ("attention_one_query_on_blackwell", H100, [], [91900]),
        ("fp8_into_bfloat16", 120, [92400, 92401], [92300, 92500]),
        ("split_k", H100, [92300], [92200, 92301]),
    ],
)
def test_the_reported_rows_cover_what_was_reported(name, sm, faulty, right):
    assert [version for version in faulty + right if faults.TABLE[name].applies_to(sm, version)] == faulty


@pytest.mark.parametrize(("name", "index"), EXAMPLES)
def test_a_row_finds_or_rewrites_its_graph(name, index):
    def described():
        nodes = expanded(name, index).nodes
        ports = ((node, port) for node in nodes for port in node.operation.inputs + node.operation.outputs)
        totals = [getattr(node.attributes, "max_total_seq_len_q", None) for node in nodes]
        return totals + [(port.name, x.dim, x.stride) for node, port in ports for x in node.tensors(port)]

    fault = faults.TABLE[name]
    if fault.is_worked_around:
        rewritten = described()
        with faults._switched_off(name):
            assert described() != rewritten
    else:
        assert f"(the fault {name})" in fault.reason(expanded(name, index))


@pytest.mark.parametrize(
    "name", [x for x in REPRODUCERS if not (faults.TABLE[x].engines or faults.TABLE[x].is_worked_around)]
)
def test_a_row_without_engines_refuses_the_graph_before_cudnn_sees_it(name):
    g = REPRODUCERS[name][0].graph(None)
    g.validate()
    with pytest.raises(fe.NotSupportedError, match=f"the fault {name}"):
        faults.CheckedFusion(g, target_of(faults.TABLE[name]))


@pytest.mark.cudnn
def test_compat_refuses_a_fault_of_attention_when_it_validates():
    properties = cudnn.create_device_properties(profile().to_json())
    g = cudnn.pygraph("g", cudnn.data_type.HALF, *[cudnn.data_type.FLOAT] * 2, device_property=properties)
    q, k, v = (g.tensor([1, 2, 64, 64], [8192, 4096, 64, 1]) for _ in range(3))
    o, _ = g.sdpa(q, k, v, generate_stats=False, attn_scale=-0.1)
    o.set_output(True).set_dim(q.get_dim()).set_stride(q.get_stride())
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="attention_negative_scale"):
        g.validate()


def test_only_engines_that_split_k_are_barred_for_it():
    g = REPRODUCERS["split_k"][0].graph(None)
    g.validate()
    checked = faults.CheckedFusion(g, Target(H100, 92300))
    whole, split = (SimpleNamespace(engine=7, notes=set(), knobs={fe.KnobType.SPLIT_K_SLC: x}) for x in (1, 4))
    assert checked.objection(whole) is None and "split_k" in checked.objection(split)


@pytest.mark.releases(since=91900, before=92000)
def test_the_gradient_of_an_instance_norm_of_many_images_loses_only_its_faulty_engine(device):
    assert dict(outcomes("instancenorm_gradient", 1, is_off=False, device=device)).keys() == {2}


@pytest.mark.parametrize(("name", "index"), [pair for pair in EXAMPLES if REPRODUCERS[pair[0]][pair[1]].compiles])
def test_compile_finds_a_way_around(device, name, index):
    reproducer = REPRODUCERS[name][index]
    tolerance = max(TOLERANCES.get(reproducer.data_type.name, 0), 6e-3)
    verify(*reproducer.graph_and_outputs(device), tolerance=tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPRODUCERS)
def test_as_written_a_graph_is_right_or_refused(name):
    for index in range(len(REPRODUCERS[name])):
        assert not [pair for pair in outcomes(name, index, is_off=False) if pair[1].is_faulty], index


@pytest.mark.gpu
@pytest.mark.parametrize("name", SEEN)
def test_a_fault_exists_where_it_was_seen_and_not_where_it_was_mended(name):
    fault, release = faults.TABLE[name], cudnn_version() // 100
    if fe.DeviceProfile.from_device(0).sm != H100 or release not in fault.seen + fault.mended:
        pytest.skip("the row says nothing of this GPU and release")
    safe = [index for index, reproducer in enumerate(REPRODUCERS[name]) if not reproducer.is_dangerous]
    found = (outcome for index in safe for _, outcome in outcomes(name, index, is_off=True, only_the_rows=True))
    if release in fault.seen:
        assert any(outcome.is_faulty for outcome in found)
    else:
        assert {outcome.verdict for outcome in found} - {"refused"} == {"right"}


@pytest.mark.cudnn
@pytest.mark.releases(since=91900, before=92000)
def test_a_crash_is_seen_with_its_row_off_and_refused_with_it_on():
    def verdicts(is_off):
        return [outcome.verdict for _, outcome in outcomes("matmul_with_convolution", 0, is_off, profile())]

    assert (verdicts(is_off=True), verdicts(is_off=False)) == (["crashed"], ["refused"])


def test_checking_takes_linear_time():
    def seconds(layers):
        g = fe.Graph(io_data_type=HALF)
        x = g.tensor([1, 8, 8])
        for _ in range(layers):
            x = g.add(g.relu(g.matmul(x, g.tensor([1, 8, 8]))), x)
        x.set_output(True)
        g.validate()
        start = time.process_time()
        faults.CheckedFusion(g, Target(H100, 91900))
        return time.process_time() - start

    assert min(seconds(2000) for _ in range(3)) < 30 * min(seconds(200) for _ in range(3))  # 100 if quadratic

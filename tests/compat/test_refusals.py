"""A program that runs on the peer runs on us, and one that the peer refuses gets an exception of the same type."""

import pytest
from compat_support import LIBRARIES, library, modes, new_graph, ours
from support import channels_last, row_major

pytestmark = pytest.mark.cudnn


@pytest.fixture(params=LIBRARIES)
def cudnn(request):
    return library(request.param)


class Program:
    def __init__(self, cudnn, **options):
        self.cudnn, self.g, self.float = cudnn, new_graph(cudnn, **options), cudnn.data_type.FLOAT

    def tensor(self, dim, layout=row_major, **options):
        return self.g.tensor(dim, list(layout(tuple(dim))), **options)

    def product(self, **options):
        return self.g.matmul(self.tensor([1, 16, 64]), self.tensor([1, 64, 32]), **options)

    def convolution(self, **options):
        image, weight = (self.tensor(dim, channels_last) for dim in ([2, 16, 8, 8], [16, 16, 3, 3]))
        return self.g.conv_fprop(image, weight, [1, 1], [1, 1], [1, 1], **options)

    def norm(self):
        x, scale = (self.tensor([rows, 64, 1, 1], channels_last) for rows in (4, 1))
        epsilon = self.tensor([1] * 4, data_type=self.float, is_pass_by_value=True)
        return self.g.rmsnorm(self.cudnn.norm_forward_phase.INFERENCE, x, scale, epsilon=epsilon)[0]

    def attention(self, dim=(2, 4, 64, 64), **options):
        o, _ = self.g.sdpa(*(self.tensor(dim) for _ in "qkv"), generate_stats=False, **options)
        return o.set_dim(dim).set_stride(row_major(dim))

    def joined(self):
        first = self.convolution(compute_data_type=self.float).set_data_type(self.cudnn.data_type.HALF)
        return self.g.concatenate([first, self.tensor([2, 16, 8, 8], channels_last)], axis=1, in_place_index=1)

    def listed(self, *outputs):
        for x in outputs:
            x.set_output(True)
        self.g.validate(), self.g.build_operation_graph(), self.g.create_execution_plans(modes(self.cudnn))
        self.g.check_support()
        return self.g


@pytest.mark.parametrize("define", [Program.norm, Program.attention, Program.joined])
def test_what_needs_no_compute_type(cudnn, define):
    p = Program(cudnn, compute="NOT_SET")
    assert p.listed(define(p)).get_execution_plan_count()


def test_a_slice_needs_no_compute_type():
    """The peer's newest release has slices only from cuDNN 9.22; 1.18 has them always."""
    p = Program(ours, compute="NOT_SET")
    rows = p.g.slice(p.tensor([2, 16, 64]), [slice(1, 2), slice(None), slice(None)])
    assert p.listed(p.g.relu(rows, compute_data_type=p.float)).get_execution_plan_count()


@pytest.mark.releases(before=92000)
def test_the_knobs_of_every_engine():
    found = {name: [] for name in LIBRARIES}
    for name, counts in found.items():
        p = Program(library(name))
        g = p.listed(p.g.relu(p.convolution()))
        for engine in range(g.get_engine_count()):
            try:
                counts.append(len(g.get_knobs_for_engine(engine)))
            except RuntimeError:
                counts.append(None)
    assert found["ours"] == found["peer"] and None in found["ours"] and any(found["ours"])


def test_the_gradient_of_an_instance_norm_of_many_images():
    names = []
    for p in map(Program, map(library, LIBRARIES)):
        dy, x = (p.tensor([16, 32, 64, 64]) for _ in range(2))
        scale, *saved = (p.tensor([images, 32, 1, 1], data_type=p.float) for images in (1, 16, 16))
        dx, *others = p.g.instancenorm_backward(dy, x, scale, *saved)
        g = p.listed(dx.set_stride(x.get_stride()), *(y.set_data_type(p.float) for y in others))
        names.append(g.get_plan_name_at_index(0))
    assert names[0] == names[1]


def test_validation_infers_before_there_is_an_output(cudnn):
    p = Program(cudnn)
    p.g.validate()
    y = p.product()
    p.g.validate()
    assert y.get_dim() == [1, 16, 32]


def test_a_built_graph_takes_what_changes_nothing(cudnn):
    p = Program(cudnn)
    p.listed(y := p.product().set_uid(7))
    assert y.set_uid(7).set_output(True).set_data_type(cudnn.data_type.HALF).set_dim([1, 16, 32]) is y
    assert p.tensor([4, 4]).get_dim() == [4, 4]
    if cudnn is ours:
        for change in (lambda: y.set_uid(8), lambda: y.set_dim([1, 8, 32]), lambda: y.set_output(False)):
            with pytest.raises(RuntimeError, match="has been built"):
                change()


@pytest.mark.parametrize(
    ("kind", "options", "misuse"),
    [
        (RuntimeError, {"io": "NOT_SET"}, lambda p: p.listed(p.product())),
        (RuntimeError, {"compute": "NOT_SET"}, lambda p: p.listed(p.product())),
        (RuntimeError, {}, lambda p: p.g.deserialize([1, 2, 3])),
        (RuntimeError, {}, lambda p: p.g.deserialize("{")),
        (RuntimeError, {}, lambda p: p.cudnn.create_device_properties("{}")),
        (RuntimeError, {}, lambda p: p.cudnn.create_kernel_cache().serialize()),
        (RuntimeError, {}, lambda p: p.listed(p.product()).get_knobs_for_engine(999)),
        (None, {}, lambda p: (p.product().set_output(True), p.g.build_plans())),
        (None, {}, lambda p: p.listed(p.product()).serialize()),
        (None, {}, lambda p: p.listed(p.attention(paged_attention_max_seq_len_kv=64))),
    ],
)
def test_the_type_of_a_refusal(cudnn, kind, options, misuse):
    with pytest.raises(kind or cudnn.cudnnGraphNotSupportedError):
        misuse(Program(cudnn, **options))


def test_a_ragged_override_may_have_the_strides_of_its_array():
    """The plan that comes of it is the one for the four strides that they stand for."""
    g, integers = new_graph(ours, is_override_shape_enabled=True), ours.data_type.INT32
    lengths = {name: g.tensor([2, 1, 1, 1], data_type=integers) for name in ("seq_len_q", "seq_len_kv")}
    q, k, v = (g.tensor([2, 4, 64, 64], [16384, 64, 256, 1], uid=uid) for uid in (1, 2, 3))
    o, _ = g.sdpa(q, k, v, generate_stats=False, use_padding_mask=True, **lengths)
    q.set_ragged_offset(g.tensor([3, 1, 1, 1], data_type=integers))
    o.set_output(True).set_uid(4)
    g.build(modes(ours))
    dim = [2, 4, 48, 64]
    plan = g._plan(None, None, [1, 4], [dim, dim], [(768, 64, 1), row_major(tuple(dim))])
    assert plan.graph.get_tensor(uid=1).stride == (48 * 768, 64, 768, 1)
    with pytest.raises(ValueError, match="stride"):
        g.get_workspace_size(None, [2], [dim], [(768, 64, 1)])

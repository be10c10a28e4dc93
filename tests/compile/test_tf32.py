"""Products and convolutions of FLOAT data, in full precision."""

import pytest
from support import FLOAT, HALF, assert_close, nhwc, profile, random_inputs, run, verify

import cudnn_fe as fe
import cudnn_fe.compat as cudnn

NOTES = (fe.NumericalNote.TENSOR_CORE, fe.NumericalNote.DOWN_CONVERT_INPUTS)
EXACT = 3e-5  # TF32 is off by ten times as much
IMAGE, FILTER, RESULT = [2, 32, 9, 9], [32, 32, 3, 3], [2, 32, 7, 7]


def product(g):
    return g.matmul(g.tensor([1, 65, 512]), g.tensor([1, 512, 40]))


GRAPHS = {
    "matmul": product,
    "two layers": lambda g: g.matmul(g.relu(g.matmul(g.tensor([33, 64]), g.tensor([64, 64]))), g.tensor([64, 1])),
    "convolution": lambda g: g.conv_fprop(g.tensor(IMAGE), g.tensor(FILTER)),
    "1 x 1": lambda g: g.conv_fprop(nhwc(g, IMAGE), nhwc(g, [32, 32, 1, 1])),
    "epilogue": lambda g: g.relu(g.add(g.conv_fprop(nhwc(g, IMAGE), nhwc(g, FILTER)), nhwc(g, [1, 32, 1, 1]))),
    "data gradient": lambda g: g.conv_dgrad(nhwc(g, RESULT), nhwc(g, FILTER)).set_dim(IMAGE),
    "filter gradient": lambda g: g.conv_wgrad(nhwc(g, RESULT), nhwc(g, IMAGE)).set_dim(FILTER),
}


@pytest.mark.parametrize("define", GRAPHS.values(), ids=GRAPHS)
def test_the_option(device, define):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    assert verify(g, [define(g)], tolerance=EXACT, allow_tf32=False).notes.isdisjoint(NOTES)


@pytest.mark.parametrize("note", NOTES)
def test_a_barred_note_does_the_same(device, note):
    g = fe.Graph(io_data_type=FLOAT, device=device)
    y = product(g)
    assert verify(g, [y], tolerance=EXACT, deselect_notes=[note]).name == "kernel"


def test_in_compat(device):
    options = {} if device == 0 else {"device_property": cudnn.create_device_properties(device.to_json())}
    g = cudnn.pygraph("g", *[cudnn.data_type.FLOAT] * 3, **options)
    product(g).set_output(True)
    g.validate()
    g.build_operation_graph()
    g.create_execution_plans([cudnn.heur_mode.A])
    g.deselect_numeric_notes([cudnn.numerical_note.DOWN_CONVERT_INPUTS])
    g.check_support()
    g.build_plans()
    plan = g._plan(None)
    assert plan.name == "kernel"
    if plan.path is not None:
        values = random_inputs(plan.inputs)
        a, b = (x.astype(float) for x in values.values())
        assert_close(run(plan, values)[plan.outputs[0]], a @ b, FLOAT, EXACT)


@pytest.mark.cudnn
def test_the_default_and_other_types_keep_the_tensor_cores():
    for data_type, options in [(FLOAT, {}), (HALF, {"allow_tf32": False})]:
        g = fe.Graph(io_data_type=data_type, device=profile())
        assert NOTES[0] in g.compile(outputs=[product(g)], **options).notes
        assert (NOTES[0] in g.compile(allow_tf32=False).notes) == (data_type is HALF)


@pytest.mark.cudnn
def test_what_only_tf32_could_run_is_refused():
    def attention(g):
        return g.sdpa(*[g.tensor([1, 2, 64, 64]) for _ in "qkv"])[0]

    for define, options in [(attention, {}), (product, {"single_fusion": True})]:
        g = fe.Graph(io_data_type=FLOAT, device=profile())
        with pytest.raises(fe.NotSupportedError, match=r"round the FLOAT factors of .* to TF32"):
            g.compile(outputs=[define(g)], allow_tf32=False, **options)


@pytest.mark.cudnn
def test_a_plan_file_that_is_rebuilt_keeps_the_choice():
    g = fe.Graph(io_data_type=FLOAT, device=profile())
    data = g.compile(outputs=[product(g)], allow_tf32=False).to_bytes()
    assert fe.Plan.from_bytes(data, device=profile(80), rebuild=True).name == "kernel"

"""Every public name and signature of the peer's 1.18.0 release is here, and `import cudnn` can give us."""

import inspect
import json
import textwrap
import weakref
from pathlib import Path

import pytest
from compat_support import ours
from support import fetched, output_of, start_python
from surface import surface

HERE = Path(__file__).parent


def takes(ours, theirs, by_position=True):
    """Whether our arguments begin with theirs. We may add defaults, and name what they take only by position."""
    if not by_position:
        return all(argument in ours for argument in theirs)
    pairs = list(zip(ours, theirs, strict=False))
    same = all(y[0].startswith("arg") or (x[0] == y[0] and y[1] in (None, x[1])) for x, y in pairs)
    return same and len(pairs) == len(theirs) and all(default for _, default in ours[len(theirs) :])


def test_the_whole_surface(tmp_path):
    peer = json.loads(output_of(start_python(tmp_path, HERE / "surface.py", path=[fetched("CUDNN_FE_TEST_OLD_PEER")])))
    theirs, mine = peer["surface"], surface(ours)
    assert peer["version"] == ours.__version__ and len(theirs) > 500 and len(theirs["pygraph.sdpa"][0]) == 29
    assert not theirs.keys() - mine.keys()
    wrong = {}
    for name, overloads in theirs.items():
        if not isinstance(overloads, list):
            assert overloads is None or mine[name] == overloads, name
            continue
        for index, form in enumerate(overloads):
            if name.endswith("device_properties.__init__"):  # theirs is then of no use
                continue
            if name.endswith(".deserialize") and index:
                form = [["arg", None]]
            if not takes(mine[name][0], form, by_position=not (index and ".conv_" in name)):
                wrong[name] = mine[name][0], form
    assert not wrong


def test_a_changed_signature_is_noticed():
    right = [["a", None], ["name", "''"]]
    assert takes(right, right) and takes([*right, ["more", "None"]], right)
    for wrong in (right[::-1], right[:1], [["a", None], ["name", "None"]], [*right, ["more", None]]):
        assert not takes(wrong, right)


def test_what_flashinfer_asks_of_a_graph():
    assert "tensor_uids" in inspect.signature(ours.pygraph.execute).parameters
    g = ours.pygraph()
    g.mark = True
    assert weakref.ref(g)().mark and ours.knob_type(int(ours.knob_type.STAGES)) is ours.knob_type.STAGES


@pytest.mark.parametrize(
    ("name", "reason"), [("gdn", "own kernels"), ("fft_causal_conv1d_forward", "outside its graph")]
)
def test_what_is_absent_says_why(name, reason):
    assert not hasattr(ours.pygraph(), name) and not hasattr(ours, name)
    with pytest.raises(ours.cudnnGraphNotSupportedError, match=reason):
        getattr(ours.pygraph(), name)


def test_install(tmp_path):
    code = """
        import importlib.util, sys, cudnn_fe.compat as compat
        compat.install(), compat.install()
        import cudnn, cudnn.wrapper, cudnn.graph
        from cudnn._compiled_module import convolution_mode
        from cudnn.datatypes import _torch_to_cudnn_data_type
        from cudnn.graph import jit
        assert cudnn is compat and cudnn.wrapper.Graph is compat.Graph and jit is compat.jit and callable(cudnn.graph)
        print(importlib.util.find_spec("cudnn").name, "torch" in sys.modules)
    """
    assert output_of(start_python(tmp_path, "-c", textwrap.dedent(code))).split() == ["cudnn_fe.compat", "False"]


def test_install_after_the_peer_is_an_error(tmp_path):
    process = start_python(tmp_path, "-c", "import cudnn, cudnn_fe.compat; cudnn_fe.compat.install()")
    assert "call install() earlier" in process.communicate()[1]


def test_run_reaches_the_workers_of_a_script(tmp_path):
    script = """
        import multiprocessing, subprocess, sys
        import cudnn
        def name():
            return cudnn.__name__
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(name(), pool.apply(name), *sys.argv[1:], flush=True)
            subprocess.run([sys.executable, "-c", "import cudnn.wrapper; print(cudnn.__name__)"])
            sys.exit(7)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    process = start_python(tmp_path, "-c", "from cudnn_fe.compat._run import run; run('script.py', ['-x'])")
    assert process.communicate()[0].split() == ["cudnn_fe.compat", "cudnn_fe.compat", "-x", "cudnn_fe.compat"]
    assert process.returncode == 7

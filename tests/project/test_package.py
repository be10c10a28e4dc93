"""What importing costs, and how the libraries are found."""

import re
from pathlib import Path

import pytest
from support import ROOT, python

import cudnn_fe as fe
from cudnn_fe._backend.library import locate


def test_importing_and_validating_load_nothing_heavy(tmp_path):
    code = """
import sys
before = set(sys.modules)
import cudnn_fe as fe
assert set(sys.modules) - before == {"cudnn_fe"}
g = fe.Graph(io_data_type=fe.DataType.HALF)
g.relu(g.tensor([4, 8])).set_output(True)
g.validate(), g.key()
print(sorted({"numpy", "cupy", "torch", "typing", "json", "logging", "re"} & set(sys.modules) - before))
print("libcudnn" in open("/proc/self/maps").read())
"""
    assert python(tmp_path, "-c", code).stdout.split() == ["[]", "False"]


def test_the_package_is_typed_and_exports_what_it_says():
    assert (Path(fe.__file__).parent / "py.typed").exists()
    listed = {name for name in dir(fe) if not name.startswith("_")} - {"capi", "torch"}  # listed only once imported
    assert listed == {*fe.__all__, "reference", "compat"}
    assert f"version: '{fe.__version__}'" in (ROOT / "meson.build").read_text()


@pytest.mark.cudnn
def test_info(tmp_path):
    result = python(tmp_path, "-m", "cudnn_fe", "info")
    assert result.returncode == 0
    assert re.search(r"cuDNN 9\.\d+\.\d+ for CUDA 1[23]: /.*libcudnn.so.9", result.stdout)
    assert re.search(r"libnvrtc.so.1[23]: /", result.stdout) and re.search(r"GPU 0 \(|No GPU: ", result.stdout)


def test_a_wrong_setting_is_an_error_and_not_a_fallback(tmp_path):
    result = python(tmp_path, "-m", "cudnn_fe", "info", CUDNN_FE_LIBRARY=str(tmp_path))
    assert result.returncode == 1 and "CUDNN_FE_LIBRARY is" in result.stdout


def test_another_library_is_not_taken_for_cudnn(tmp_path):
    result = python(tmp_path, "-m", "cudnn_fe", "info", CUDNN_FE_LIBRARY=fe._backend.enums.__file__)
    assert result.returncode == 1 and "is not cuDNN 9" in result.stdout and '"cu12" or "cu13"' in result.stdout


@pytest.mark.cudnn
def test_the_setting_beats_the_wheel_and_the_process_beats_both(tmp_path):
    path = locate("cuDNN")[0]
    report = "from cudnn_fe._backend.library import locate; print(locate('cuDNN')[1])"
    assert python(tmp_path, "-c", report, CUDNN_FE_LIBRARY=path).stdout == "CUDNN_FE_LIBRARY\n"
    loaded = python(tmp_path, "-c", f"import ctypes; ctypes.CDLL({path!r}); {report}", CUDNN_FE_LIBRARY="/nowhere")
    assert loaded.stdout == "already in the process\n"


@pytest.mark.cudnn
def test_nvrtc_need_not_find_its_builtins(tmp_path):
    code = "import cudnn_fe.compat; cudnn_fe.compat.backend_version(); print(open('/proc/self/maps').read())"
    assert "/libnvrtc-builtins.so." in python(tmp_path, "-c", code).stdout

"""A newer cuDNN is told that we keep a plan alive for the CUDA graphs that were captured from it."""

import pytest
from support import TESTS, fetched, output_of, start_python

PROGRAM = """
import ctypes
import cudnn_fe as fe
from cudnn_fe._backend.library import locate
from support import profile
from support.small import convolution

built = convolution().compile()
read = ctypes.CDLL(locate("cuDNN")[0]).cudnnBackendGetAttribute
for plan in built, fe.Plan.from_bytes(built.to_bytes(), device=profile()):
    handle = ctypes.c_void_p(plan._contents.compiled.step_graph.steps[0].code.address)
    count, mode = ctypes.c_int64(), ctypes.c_int(-1)
    print(read(handle, 408, 33, ctypes.c_int64(1), ctypes.byref(count), ctypes.byref(mode)), mode.value)
"""


@pytest.mark.cudnn
def test_built_and_loaded_plans_put_no_user_object_in_a_capture(tmp_path):
    library = fetched("CUDNN_FE_TEST_NEW_CUDNN", "nvidia/cudnn/lib")
    process = start_python(tmp_path, "-c", PROGRAM, path=[TESTS], CUDNN_FE_LIBRARY=library)
    assert output_of(process).split() == ["0", "1"] * 2  # success, and CUDNN_CUDA_GRAPH_RETENTION_NONE

import pytest

import cudnn_fe as fe
from cudnn_fe._backend.library import cudnn_cuda_major
from cudnn_fe._backend.nvrtc import compile_cubin, nvrtc_version

pytestmark = pytest.mark.cudnn
SOURCE = 'extern "C" __global__ void clear(int* x) { *x = 0; }'


def test_it_is_the_release_that_cudnn_uses():
    assert nvrtc_version() // 1000 == cudnn_cuda_major()


def test_an_error_quotes_the_log():
    with pytest.raises(fe.BackendError, match='NVRTC_ERROR_COMPILATION\n.*"y" is undefined'):
        compile_cubin(SOURCE.replace("*x =", "*y ="), 90)


def test_an_unknown_architecture_gets_ptx_and_a_warning(caplog):
    image = compile_cubin(SOURCE, 990)
    assert b".entry clear" in image and image.endswith(b"\0") and "does not know sm990" in caplog.text


def test_an_abandoned_architecture_is_refused():
    with pytest.raises(fe.NotSupportedError, match="sm20"):
        compile_cubin(SOURCE, 20)

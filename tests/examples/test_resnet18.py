"""The example, on its real weights. CUDNN_FE_TEST_RESNET may name a folder to use in place of Hugging Face."""

import os

import numpy as np
import pytest
import resnet18
from support import output_of, python, start_python

FOLDER = os.environ.get("CUDNN_FE_TEST_RESNET")
CATS = range(281, 286)


@pytest.fixture
def weights(unavailable):
    try:
        return resnet18.load_weights(FOLDER or resnet18.MODEL)
    except OSError as error:
        unavailable(f"the weights cannot be fetched: {error}")


@pytest.mark.cudnn
@pytest.mark.usefixtures("weights")
def test_the_command_finds_the_cat(tmp_path):
    options = ["--model", FOLDER, "--labels", FOLDER] if FOLDER else []
    lines = output_of(start_python(tmp_path, resnet18.__file__, *options)).splitlines()
    print(*lines, sep="\n")
    assert "launched by replay;" in lines[0] or (lines[0].startswith("No GPU") and "24 parts" in lines[1])
    assert lines[-5].endswith(("cat", "tabby"))


def test_a_missing_photo_is_reported(tmp_path):
    result = python(tmp_path, resnet18.__file__, "gone.png")
    assert result.returncode == 1 and result.stderr.startswith("error:") and "gone.png" in result.stderr


@pytest.mark.slow
@pytest.mark.gpu
def test_the_logits_are_timms(weights):
    import timm
    import torch

    photo, model = resnet18.load_photo(None), timm.create_model("resnet18").eval()
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    expected = model(torch.from_numpy(photo))[0].detach().numpy()
    logits, _ = resnet18.ResNet18(weights, 0).on_gpu(photo, repeats=2)
    print("largest difference", np.abs(logits - expected).max(), "of", np.abs(expected).max())
    np.testing.assert_allclose(logits, expected, rtol=0, atol=3e-3 * np.abs(expected).max())
    assert logits.argmax() == expected.argmax() and logits.argmax() in CATS

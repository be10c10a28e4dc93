import paged_decode
import pytest
from support import has_gpu


@pytest.mark.cudnn
def test_the_example_ends_well_with_or_without_a_gpu(capsys):
    paged_decode.main()
    assert ("with one plan" if has_gpu() else "Compiled for an H100") in capsys.readouterr().out


@pytest.mark.gpu
def test_every_step_matches_the_reference(capsys):
    paged_decode.decode()
    assert "40 steps to lengths [43, 56, 87, 120] with one plan" in capsys.readouterr().out

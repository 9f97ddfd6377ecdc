import os
import sys

import pytest
import torch

from tests.commands import ROOT, call


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU tests run on the real one")
@pytest.mark.skipif(
    sys.platform != "linux" or not torch.version.cuda,
    reason="the stand-in needs a CUDA build of torch on Linux",
)
def test_the_gpu_tests_pass_on_a_stand_in(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--basetemp", tmp_path / "tests"]
    printed = call(*command, "tests/host", cwd=ROOT, env=os.environ | {"FSIC_STAND_IN": "1"}).out
    assert " passed" in printed and "no CUDA device" not in printed

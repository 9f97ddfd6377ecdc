import os
import subprocess
import sys
import tempfile
from functools import cache

import pytest
import torch

from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.training import estimate, flags
from tests import commands, standin
from tests.commands import fsic, inputs

# The tests' models are too small to gain from threads, and several processes share the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
REAL_GPU = torch.cuda.is_available()
if standin.WANTED:
    standin.install()

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="fsic-state-")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device; test_stand_in.py runs it on a stand-in")


@pytest.fixture(scope="session", autouse=True)
def warm_fairseq():
    if REAL_GPU:  # CUDA does not survive a fork
        yield
        return
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        warm = [sys.executable, "-u", str(commands.ROOT / "tests" / "warm.py"), f"{folder}/socket"]
        with subprocess.Popen(warm, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            for module in (commands, flags):
                patch.setattr(module, "fairseq_command", lambda tool: [*warm, tool])
            yield
            server.kill()


@pytest.fixture(scope="session", autouse=True)
def stated_costs():
    """So that no choice depends on the machine's speed. Gives the function that really times."""
    real = estimate.operations_per_second
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimate, "operations_per_second", lambda *_: 1e10)
        yield real


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, pairs=12, unpaired=30, held_out=9)
    return folder


@pytest.fixture(scope="session")
def data(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("prepared") / "data"
    fsic("prepare", *inputs(scenes), "--encoder", "pixels", "--out", out)
    return out


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny pretrained model of some family."""
    from tests.vlm.models import save_model

    @cache
    def saved(family="idefics3", *more, **settings):
        return save_model(tmp_path_factory.mktemp(family), family, *more, **settings)

    return saved


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A model that has learned something, and reranks."""
    out = tmp_path_factory.mktemp("trained") / "run"
    given = "--ensemble-size 2 --width 32 --scale 0.1 --lr 0.02 --decode-beam 4 --teacher-alpha 0.8"
    given += " --best-after-updates 0"
    fsic("train", data, "--recipe", "fast", "--save-dir", out, "--cpu", *given.split())
    return out

"""Nothing is lost to a kill, Ctrl-C or a full disk. FSIC_KILLS sets the number of kills."""

import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from fairseq_fsic import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.training.logs import read_history
from tests.commands import TINY, assert_same_weights, call, fsic, inputs

FSIC = [sys.executable, "-m", "fairseq_fsic"]
STEPS = ("prepare", "train", "export")
KILLS = int(os.environ.get("FSIC_KILLS", 4))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The three commands for a folder, and a folder where they ran undisturbed."""
    scenes, whole = tmp_path_factory.mktemp("scenes"), tmp_path_factory.mktemp("whole")
    write_scenes(scenes, pairs=8, unpaired=400, held_out=4)

    def commands(folder):
        data, run, model = (folder / step for step in STEPS)
        train = ["--recipe", "paper-small", *TINY, "--max-update", 30, "--updates-per-epoch", 2]
        return {
            "prepare": ["prepare", *inputs(scenes), "--encoder", "pixels", "--out", data],
            "train": ["train", data, "--save-dir", run, *train],
            "export": ["export", run, "--out", model],
        }

    for command in commands(whole).values():
        fsic(*command)
    return commands, whole


def begin_at(step, whole, folder):
    for earlier in STEPS[: STEPS.index(step)]:
        shutil.copytree(whole / earlier, folder / earlier)


def finished(step, folder):
    if step == "train":
        return any(stats["num_updates"] == 30 for stats in read_history(folder / step)["valid"])
    return (folder / step).exists()


def assert_opens_and_continues(step, command, whole, folder):
    if (folder / "prepare").exists():
        assert PreparedData(folder / "prepare").store.read(415).any()
    for model in (*folder.glob("train/checkpoint*.pt"), *folder.glob("export")):
        assert Captioner.load(model).members
    fsic(*command)
    if step == "train":
        assert_same_weights(whole / step, folder / step)
    else:
        for file in (whole / step).iterdir():
            expected = file.read_bytes().replace(bytes(whole), bytes(folder))  # its own place
            assert (folder / step / file.name).read_bytes() == expected, file
    assert {path.name for path in folder.iterdir()} <= set(STEPS)


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_loses_nothing(job, tmp_path, seed):
    commands, whole = job
    step, how = STEPS[seed % 3], signal.SIGINT if seed % 4 == 3 else signal.SIGKILL
    begin_at(step, whole, tmp_path)
    command = commands(tmp_path)[step]
    # The moment is counted from the first write, as start-up would take most of the kills.
    first_write, window = {
        "prepare": ("prepare.partial", 0.5),
        "train": ("train/*checkpoint*", 1.0),
        "export": (".export.draft", 0.002),
    }[step]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    moment = random.Random(seed).uniform(0, window)
    for delay in (moment, moment / 4, 0, 0, 0):
        with subprocess.Popen(
            [*FSIC, *map(str, command)], start_new_session=True, preexec_fn=heed
        ) as process:
            while process.poll() is None and not any(tmp_path.glob(first_write)):
                time.sleep(0.0002)
            time.sleep(delay)
            with contextlib.suppress(ProcessLookupError):
                # A terminal's Ctrl-C reaches the whole group; `kill -9` only the one process.
                (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
        if process.returncode and not finished(step, tmp_path):
            break
        shutil.rmtree(tmp_path / step)
    else:
        pytest.fail("the command ended before every kill")
    assert_opens_and_continues(step, command, whole, tmp_path)


@pytest.mark.parametrize("step", STEPS)
def test_a_full_disk_loses_nothing(job, tmp_path, step):
    commands, whole = job
    begin_at(step, whole, tmp_path)
    command = commands(tmp_path)[step]
    if step == "train":
        fsic(*command, "--max-update", 2)
    limit = max(file.stat().st_size for file in (whole / step).iterdir()) // 2

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    no_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would keep a cut file
    printed = call(*FSIC, *command, status=1, preexec_fn=small_disk, env=no_bytecode).err
    assert "File too large" in printed and "Traceback" not in printed
    assert_opens_and_continues(step, command, whole, tmp_path)

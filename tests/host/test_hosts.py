"""Two hosts with no common disk: each is a folder, and as root a network namespace too."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.tasks.hosts import share_checkpoint
from tests.commands import TINY, call, checkpoint

TRAIN = "-m fairseq_cli.train data --user-dir fairseq_fsic --task few_shot_caption".split()
TRAIN += [*TINY, *"--distributed-backend gloo --save-dir run --no-epoch-checkpoints".split()]


def in_namespaces(stack):
    """For each host, how its commands begin, and its end of a wire that leads nowhere else."""
    names = [f"fsic{os.getpid()}{end}" for end in "ab"]
    for name in names:
        subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
        stack.callback(call, "ip", "netns", "delete", name)
    wire = f"ip -n {names[0]} link add wire type veth peer name wire netns {names[1]}"
    subprocess.run(wire.split(), check=True, capture_output=True)
    for number, name in enumerate(names, 1):
        call(*f"ip -n {name} address add 192.0.2.{number}/24 dev wire".split())
        for device in ("wire", "lo"):
            call(*f"ip -n {name} link set {device} up".split())
    starts = [["ip", "netns", "exec", name] for name in names]
    return starts, {"MASTER_ADDR": "192.0.2.1", "GLOO_SOCKET_IFNAME": "wire"}


@pytest.fixture
def on_both(data, tmp_path):
    with ExitStack() as stack:
        try:
            starts, network = in_namespaces(stack)
        except (OSError, subprocess.CalledProcessError):
            starts, network = [[], []], {"MASTER_ADDR": "127.0.0.1"}
        for rank in "01":
            shutil.copytree(data, tmp_path / rank / "data")

        def on_both(*words):
            with socket.create_server(("127.0.0.1", 0)) as free:
                group = {"MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
            hosts = []
            for rank, start in zip("01", starts, strict=True):
                own = os.environ | network | group | {"RANK": rank, "LOCAL_RANK": "0"}
                own["TORCHELASTIC_RUN_ID"] = "test"  # the rest of what torchrun would set
                log = stack.enter_context((tmp_path / f"{rank}.log").open("w"))
                command = [*start, sys.executable, *map(str, words)]
                hosts.append(
                    subprocess.Popen(command, cwd=tmp_path / rank, env=own, stdout=log, stderr=log)
                )
                stack.callback(hosts[-1].kill)
            codes = [host.wait(600) for host in hosts]
            said = [(tmp_path / f"{rank}.log").read_text() for rank in "01"]
            assert codes == [0, 0], [text[-2000:] for text in said]
            return said

        yield on_both


def test_training_resumes_from_the_first_hosts_checkpoint(on_both, tmp_path):
    first, second = (tmp_path / rank / "run" for rank in "01")
    on_both(*TRAIN, "--max-update", 3)
    paused = (first / "checkpoint_last.pt").read_bytes()
    assert not (second / "checkpoint_last.pt").exists()
    assert "@ 3 updates" in on_both(*TRAIN)[0]
    assert (second / "checkpoint_last.pt").read_bytes() == paused
    assert checkpoint(first)["optimizer_history"][-1]["num_updates"] == 6


def test_captioning_is_shared_out_and_the_first_host_writes_the_table(
    on_both, scenes, run, tmp_path
):
    for rank in "01":
        shutil.copytree(scenes / "images", tmp_path / rank / "images")
        shutil.copy(run / "checkpoint_best.pt", tmp_path / rank)
    on_both("-m", "fairseq_fsic", "caption", "checkpoint_best.pt", "images", "--out", "out.json")
    rows = json.loads((tmp_path / "0" / "out.json").read_text())
    wanted = Captioner.load(run).caption([tmp_path / "0" / row["image"] for row in rows])
    assert [row["caption"] for row in rows] == wanted and len(rows) == 60
    assert not (tmp_path / "1" / "out.json").exists()


@pytest.mark.parametrize("first_has", [None, "another digest"])
def test_a_checkpoint_that_only_another_host_has_is_never_replaced(first_has, tmp_path):
    (path := tmp_path / "checkpoint_last.pt").write_text("the only one")
    second = SimpleNamespace(own=1, gather=lambda own: [(first_has, False), own])
    with pytest.raises(InputError, match=r"rank 1 has a .* that the first host lacks"):
        share_checkpoint(path, second)
    assert path.read_text() == "the only one"

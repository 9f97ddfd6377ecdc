"""Running the product as users do."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from fairseq_fsic.cli.main import main
from fairseq_fsic.common.host import PACKAGE, fairseq_command

ROOT = Path(__file__).parents[1]
REAL_DATA = Path(os.environ.get("FSIC_DATA", ROOT.parent / "shared" / "data"))
TINY = (
    "--cpu --width 16 --ensemble-size 2 --batch-size 3 --unpaired-image-batch-size 4 "
    "--unpaired-caption-batch-size 4 --inner-steps 2 --pseudo-beam 2 --decode-max-len 8 "
    "--caption-warmup-updates 1 --lambda-ramp-updates 4 --updates-per-epoch 3 --max-update 6"
).split()


def real(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"the real data ({name}) may not be redistributed; FSIC_DATA says where it is")
    return REAL_DATA / name


class Result(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def fsic(*arguments, status=0):
    """In this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", ["fsic", *map(str, arguments)]),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    assert stopped.value.code == status, err.getvalue()
    return Result(out.getvalue(), err.getvalue())


def refused(*arguments):
    return fsic(*arguments, status=2).err


def call(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-3000:]
    return Result(done.stdout, done.stderr)


def generate(data, checkpoint, *flags, user_dir=PACKAGE, **options):
    """The captions that fairseq-generate prints for each id."""
    command = [*fairseq_command("generate"), data, "--user-dir", user_dir, "--path", checkpoint]
    printed = call(*command, "--task", "few_shot_caption", *flags, **options).out
    captions = {}
    for image, text in re.findall(r"^D-(\d+)\t\S+\t(.*)$", printed, re.MULTILINE):
        captions.setdefault(int(image), []).append(text)
    return [captions[image] for image in sorted(captions)]


def inputs(scenes, *without):
    files = [
        "pairs.csv",
        "valid.csv",
        "test.csv",
        "unpaired-images.txt",
        "unpaired-captions.txt",
        "images",
    ]
    given = {Path(name).stem: scenes / name for name in files}
    return [word for key in given if key not in without for word in (f"--{key}", given[key])]


def checkpoint(run, name="last"):
    return torch.load(run / f"checkpoint_{name}.pt")


def assert_same_weights(first, second):
    torch.testing.assert_close(
        checkpoint(first)["model"], checkpoint(second)["model"], rtol=0, atol=0
    )

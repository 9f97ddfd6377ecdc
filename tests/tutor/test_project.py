"""A tutor's project is a whole project, and needs no torch."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import fairseq_fsic as api
from fairseq_fsic.common.errors import TRAIN_MODULES
from fairseq_fsic.project.project import Project
from tests.commands import call, fsic
from tests.project.folders import rows_of
from tests.serving.servers import ask, messages, until
from tests.tutor.mock import tutor_server
from tests.tutor.shop import LEARN, OPEN, TABLE, TRIED, drafts

pytestmark = pytest.mark.usefixtures("shop")
FSIC = [sys.executable, "-m", "fairseq_fsic"]
HEAVY = [*TRAIN_MODULES, "fairseq", "pandas", "pyarrow"]  # which the light install lacks


@pytest.fixture
def light(monkeypatch, tmp_path):
    """Every process that starts now finds `sys.modules["torch"]` to be None."""
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({HEAVY}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


@contextmanager
def serving(*command):
    """It gives the address that the command prints."""

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(found[1]))):
            return True

    with subprocess.Popen([*FSIC, *command, "--port", "0"], stderr=subprocess.PIPE) as process:
        try:
            lines = (line.decode() for line in process.stderr)
            line = next(line for line in lines if "Serving at" in line or "page is at" in line)
            found = re.search(r"http://[\d.]+:(\d+)\S*", line)
            until(is_up)
            yield found[0].rstrip("/")
        finally:
            process.kill()


def test_every_command_works_without_torch(light):
    assert "None" in call(sys.executable, "-c", "import torch", status=1).err
    with tutor_server() as (flags, _):
        call(*FSIC, *LEARN, *flags)
        assert drafts()["9.png"] in call(*FSIC, "caption", "project", "photos/9.png").out
        assert call(*FSIC, "evaluate", "project", "--json").json["images"] == TRIED
        call(*FSIC, "report", "project")
        assert drafts()["9.png"] in Path("report.html").read_text("utf-8")
        call(*FSIC, "suggest", "project", "--out", "next.csv")
        with serving("serve", "project") as url:
            body = {"messages": messages(Path("photos/9.png").read_bytes())}
            (choice,) = ask(f"{url}/chat/completions", body)[1]["choices"]
            assert choice["message"]["content"] == drafts()["9.png"]
        Path("photos/new.png").write_bytes(Path("photos/0.png").read_bytes() + b"\0")
        with serving("review", "project", "--no-browser") as url:
            assert ask(f"{url}/")[0] == 200
            until(lambda: ask(f"{url}/jobs/caption", {})[0] == 200)
            until(lambda: Project(Path("project")).store.count("drafted") == OPEN + 1)
        needs_more = [LEARN, ["prepare", "--out", "data"]]
        for command in needs_more:
            assert "pip install 'fairseq-fsic[train]'" in call(*FSIC, *command, status=2).err


def test_report_evaluate_suggest_and_score_take_it():
    with tutor_server() as (flags, _):
        fsic(*LEARN, *flags)
        assert fsic("evaluate", "project", "--json").json["images"] == TRIED
        page = api.report("project").read_text("utf-8")
        suggested = api.suggest("project")
    assert all(text in page for text in drafts().values())
    assert {one.name: one.drafts[0] for one in suggested} == drafts()
    references = [{"image": name, "caption": text} for name, text in drafts().items()]
    Path("references.jsonl").write_text("\n".join(map(json.dumps, references)))
    scores = fsic("score", "--references", "references.jsonl", "--results", TABLE, "--json").json
    assert scores["Word_F1"] == 100


def test_with_a_trained_model_suggest_and_report_have_its_drafts():
    fsic(*LEARN, *"--encoder pixels --recipe fast --scale 0.05 --width 16 --device cpu".split())
    printed = fsic("suggest", "project", "--out", "next.csv").out
    assert {row["image"]: row["draft"] for row in rows_of(Path("next.csv"))} == drafts()
    assert len(drafts()) == OPEN and "fsic prepare" not in printed
    page = api.report("project").read_text("utf-8")
    assert all(name in page for name in drafts())

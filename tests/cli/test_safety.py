"""A person's work is never lost, and no score comes from what the model learned."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path

import filelock
import pytest
import torch
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.captioners import trained
from fairseq_fsic.captioners.trained import TrainedCaptioner
from fairseq_fsic.common.formats import CACHE
from fairseq_fsic.data.cache import Cache
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.training.logs import read_history
from tests.commands import fsic, inputs, refused

QUICK = "--recipe fast --width 16 --scale 0.01 --cpu".split()


@pytest.fixture
def here(scenes, tmp_path, monkeypatch):
    """A project's folder, with the scenes in it and four of their images in `new`."""
    monkeypatch.chdir(shutil.copytree(scenes, tmp_path / "project"))
    Path("new").mkdir()
    for i in range(4):
        shutil.copy(f"images/test-{i}.png", f"new/{i}.png")


def prepare(*more, without=(), out="data", **options):
    given = [*inputs(Path(), *without), "--encoder", "pixels", "--out", out, "--json", *more]
    return fsic("prepare", *given, **options)


def during_captioning(monkeypatch, action):
    decode = TrainedCaptioner.decode
    monkeypatch.setattr(TrainedCaptioner, "decode", lambda *given: (action(), decode(*given))[1])


def test_a_sidecar_written_meanwhile_is_kept(here, run, monkeypatch):
    during_captioning(
        monkeypatch, lambda: [Path("new", n).write_text("Mine") for n in ("1.txt", "2.caption")]
    )
    fsic("caption", run, "new", "--sidecar")
    assert Path("new/1.txt").read_text() == "Mine" and not Path("new/2.txt").exists()
    assert Path("new/0.txt").read_text().strip() == Captioner.load(run).caption("new/0.png")[0]


def test_two_images_of_one_stem_get_a_sidecar_each(here, run):
    shutil.copy("images/test-5.png", "new/0.jpg")
    for _ in range(2):
        fsic("caption", run, "new", "--sidecar")
    assert sorted(path.name for path in Path("new").glob("0*.txt")) == ["0.jpg.txt", "0.png.txt"]


def test_corrections_stay_and_only_they_become_pairs(here, run):
    fsic("caption", run, "new", "--out", "x.csv")
    rows = list(csv.reader(Path("x.csv").read_text().splitlines()))
    rows[2][1] = '["A sign", "STOP"]'
    with Path("x.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    mine = Path("x.csv").read_bytes()
    assert "--force" in refused("caption", run, "new", "--out", "x.csv")
    assert Path("x.csv").read_bytes() == mine
    fsic("prepare", "--pairs", "x.csv", "--encoder", "pixels", "--out", "data")
    data = PreparedData("data")
    assert [(e.name, e.captions) for e in data.parts["train"].entries] == [
        ("new/1.png", [rows[2][1]])
    ]
    assert data.counts["unpaired_images"] == 3


def test_our_own_sidecars_are_pairs_only_once_changed_or_accepted(here, run):
    fsic("caption", run, "new", "--sidecar")
    Path("new/1.txt").write_text("Mine")
    given = ["prepare", "--pairs", "new", "--encoder", "pixels", "--json", "--out"]
    assert fsic(*given, "a").json["paired_images"] == 1
    assert fsic(*given, "b", "--accept-drafts").json["paired_images"] == 4


def test_an_edit_during_the_job_is_kept_and_so_is_the_job(here, run, monkeypatch):
    fsic("caption", run, "new", "--out", "x.csv")
    during_captioning(monkeypatch, lambda: Path("x.csv").write_text("Mine"))
    assert "corrections" in refused("caption", run, "new", "--out", "x.csv")
    assert Path("x.csv").read_text() == "Mine"
    assert "Continuing after 4" in fsic("caption", run, "new", "--out", "x.csv", "--force").err


def test_progress_survives_a_failing_command_and_serves_only_its_own_model(here, run, monkeypatch):
    monkeypatch.setattr(trained, "DECODE_BATCH", 2)
    model, calls = shutil.copytree(run, "run"), []
    command = ["caption", model, "new", "--out", "x.csv"]
    with monkeypatch.context() as patch:
        during_captioning(patch, lambda: calls.append(1) or (len(calls) > 1 and refuse()))
        refused(*command)
    kept = Path("x.csv.progress").read_bytes()
    for mistake in (["--encoder", "/no/such/model"], ["--members", "7"]):
        refused(*command, *mistake)
        assert Path("x.csv.progress").read_bytes() == kept
    assert "Continuing after 2" in fsic(*command).err
    Path("x.csv.progress").write_bytes(kept)
    with Path("run/checkpoint_best.pt").open("r+b") as weights:  # a byte that torch ignores
        weights.seek(10)
        weights.write(b"\1")
    assert "Continuing" not in fsic(*command).err


def refuse():
    raise PermissionError("stop")


def test_an_earlier_data_sets_captions_are_not_dropped_unasked(here):
    Path("round.csv").write_text("image,caption\nunpaired-0.png,Mine")
    prepare("--pairs", "round.csv")
    Path("round.csv").write_text("image,caption\nunpaired-1.png,Also mine")
    again = ["--pairs", "round.csv", "--features", "data"]
    message = prepare(*again, out="more", status=2).err
    assert "unpaired-0.png" in message and "--pairs data" in message and not Path("more").exists()
    assert prepare(*again, "--pairs", "data", out="more").json["paired_captions"] == 48 + 2
    assert prepare(*again, "--drop-captions", out="less").json["paired_captions"] == 48 + 1
    again += ["--pairs", "data"]
    assert (
        "has unpaired captions"
        in prepare(*again, without=["unpaired-captions"], out="x", status=2).err
    )


def test_a_project_can_be_moved(here, tiny_model, tmp_path, monkeypatch):
    prepare()
    Path.cwd().rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    flags = ["--recipe", "pretrained", "--pretrained-model", tiny_model(), "--scale", 0.1]
    fsic("train", "data", "--save-dir", "run", *flags, "--decode-beam", 2)
    fsic("suggest", "run", "data", "--count", 3, "--out", "page.html")
    assert Path("page.html").read_text().count("data:image/jpeg") == 3 + 4  # with examples
    assert "already prepared" in prepare().err
    Path("data").rename(tmp_path / "alone")  # its images are then nowhere that it knows of
    assert "have moved" in prepare(out=tmp_path / "alone").err
    assert Path(PreparedData(tmp_path / "alone").split("test").entries[0].path).exists()


def test_a_drive_without_locks(here, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    assert prepare().json["paired_images"] == 12


def test_what_was_seen_of_a_read_only_data_set_goes_to_the_users_cache(tmp_path, monkeypatch):
    (tmp_path / CACHE).touch()  # even root cannot write below a file
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))
    Cache([tmp_path], "network").write("image", {"seen": torch.ones(2)})
    assert Cache([tmp_path], "network").read("image")["seen"].tolist() == [1, 1]
    assert len(list((tmp_path / "own").rglob("*.safetensors"))) == 1


def test_without_validation_images_there_is_no_score(here):
    prepare(without=["valid", "test"])
    assert "No score: all" in fsic("train", "data", "--save-dir", "run", *QUICK).out
    assert not read_history(Path("run"))["valid"] and Path("run/checkpoint_best.pt").exists()
    assert "has no valid images" in refused("evaluate", "run", "data", "--split", "valid")
    assert "no images to score on" in refused("compare", "data", "--out", "study")
    fsic("report", "run", "data", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "has no score" in page and "CIDEr" not in page and "unpaired-" in page


def test_a_smaller_copy_of_a_test_image_stays_out_of_training(here):
    Image.open("images/test-0.png").resize((80, 80)).save("images/copy.jpg", quality=90)
    Image.open("images/valid-0.png").save("images/other.webp", quality=95)
    Path("more.csv").write_text("image,caption\ncopy.jpg,Mine")
    Path("more.txt").write_text("other.webp")
    Path("corpus.csv").write_text("image,caption\ntest-1.png,Leaked\nelse.png,Fine")
    more = "--pairs more.csv --unpaired-images more.txt --unpaired-captions corpus.csv".split()
    found = prepare(*more).json
    assert (found["paired_images"], found["unpaired_images"]) == (12, 30)
    assert found["unpaired_captions"] == prepare(out="plain").json["unpaired_captions"] + 1


def test_copies_are_held_out_together(tmp_path):
    write_scenes(scenes := tmp_path / "scenes", pairs=30, unpaired=1, held_out=1)
    with (scenes / "pairs.csv").open("a") as table:
        for i in range(10):
            Image.open(scenes / "images" / f"pairs-{i}.png").save(
                scenes / "images" / f"copy-{i}.jpg", quality=95
            )
            table.write(f"copy-{i}.jpg,Again\n")
    fsic("prepare", *inputs(scenes, "valid"), "--encoder", "pixels", "--out", tmp_path / "data")
    folds = [
        {e.name for e in PreparedData(tmp_path / "data", f).split("valid").entries}
        for f in (10, 20)
    ]
    assert len(folds[0]) > 10 and folds[0] < folds[1]
    assert all(
        (f"pairs-{i}.png" in fold) == (f"copy-{i}.jpg" in fold) for fold in folds for i in range(10)
    )


def test_images_learned_from_other_data_do_not_score_a_model(here, run):
    Path("mixed.csv").write_text(Path("test.csv").read_text() + "pairs-0.png,Learned\n")
    fsic(
        "prepare",
        *"--pairs valid.csv --test mixed.csv --images images --encoder pixels --out data".split(),
    )
    printed = fsic("evaluate", run, "data", "--out", "results.json", "--json")
    assert printed.json["images"] == len(json.loads(Path("results.json").read_text())) == 9
    assert "1 test images are left out" in printed.err


def test_another_corpus_limit_is_other_input(here):
    prepare()
    assert "--max-corpus" in prepare("--max-corpus", 5, status=2).err


def test_a_corpus_that_holds_the_test_captions_loses_them(tmp_path):
    write_scenes(scenes := tmp_path / "scenes", pairs=3, unpaired=5, held_out=25)
    answers = [f"A drawing with the number {i}." for i in range(25)]
    (scenes / "test.csv").write_text(
        "".join(f"test-{i}.png,{text}\n" for i, text in enumerate(answers))
    )
    (scenes / "unpaired-captions.txt").write_text("\n".join(["A red circle.", *answers]))
    found = fsic(
        "prepare", *inputs(scenes), "--encoder", "pixels", "--out", tmp_path / "data", "--json"
    )
    assert found.json["unpaired_captions"] == 1


def test_a_missing_extra_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_fsic.common.errors.find_spec", lambda name: None)
    assert "'fairseq-fsic[onnx]'" in refused("export", run, "--out", tmp_path / "out", "--onnx")

"""No command destroys a file, and a long one keeps what it has done."""

import csv
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import click
import pytest

from fairseq_fsic import Captioner
from fairseq_fsic.api import captioning
from fairseq_fsic.captioners import trained
from fairseq_fsic.captioners.trained import TrainedCaptioner
from fairseq_fsic.cli.main import fsic as group
from fairseq_fsic.common.locks import lock_beside, locked
from tests.commands import fsic, inputs, refused


@pytest.fixture
def photos(scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for i in range(7):
        shutil.copy(scenes / "images" / f"test-{i}.png", folder)
    return folder


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("caption", "out.csv"),
        ("caption", "out.json"),
        ("evaluate", "out.json"),
        ("report", "out.html"),
        ("suggest", "out.html"),
    ],
)
def test_only_an_empty_file_or_our_own_is_replaced(run, data, photos, tmp_path, command, name):
    out = tmp_path / name
    words = [command, run, photos if command == "caption" else data, "--out", out]
    for mine in ("image,caption\na.png,Mine\n", '[{"image_id": 1, "caption": "Mine"}]'):
        out.write_text(mine)
        assert "--force" in refused(*words) and out.read_text() == mine
    fsic(*words, "--force")
    ours = out.read_bytes()
    fsic(*words)
    out.write_text("")
    fsic(*words)
    assert out.read_bytes() == ours


def test_a_pipe_is_written_to_and_stays_a_pipe(run, photos, tmp_path):
    os.mkfifo(pipe := tmp_path / "out.csv")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        fsic("caption", run, photos, "--out", pipe)
    assert received.result().count(".png") == 7 and stat.S_ISFIFO(pipe.stat().st_mode)


@pytest.mark.parametrize("flags", ["--out out.csv", "--sidecar", "--sidecar --out out.json"])
def test_an_interrupted_job_continues(run, photos, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trained, "DECODE_BATCH", 2)
    wanted, decode, sizes = (
        Captioner.load(run).caption(sorted(photos.iterdir())),
        TrainedCaptioner.decode,
        [],
    )

    def interrupted(self, images, *rest):
        sizes.append(len(images.features))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return decode(self, images, *rest)

    monkeypatch.setattr(TrainedCaptioner, "decode", interrupted)
    fsic("caption", run, photos, *flags.split(), status=1)
    fsic("caption", run, photos, *flags.split())
    assert sizes == [2, 2, 2, 2, 1] and not list(tmp_path.glob("*.progress"))
    if "--sidecar" in flags:
        assert [path.read_text().strip() for path in sorted(photos.glob("*.txt"))] == wanted
    else:
        with open("out.csv", encoding="utf-8-sig") as file:
            assert [row["caption"] for row in csv.DictReader(file)] == wanted


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_a_removed_image_and_a_latin_1_name_cost_nothing_else(
    run, photos, tmp_path, monkeypatch, name
):
    (photos / "test-0.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
    load, out = captioning.open_captioner, tmp_path / name
    monkeypatch.setattr(
        captioning, "open_captioner", lambda *a: (photos / "test-3.png").unlink() or load(*a)
    )
    assert (
        "test-3.png: No such file" in fsic("caption", run, photos, "--nbest", 2, "--out", out).err
    )
    again = [
        "--pairs",
        out,
        "--encoder",
        "pixels",
        "--out",
        tmp_path / "data",
        "--json",
        "--accept-drafts",
    ]
    assert fsic("prepare", *again).json["paired_images"] == 6
    assert fsic("score", "--references", out, "--results", out, "--json").json["Bleu_4"] > 99


def test_a_second_command_on_a_folder_is_refused(data, scenes, run, tmp_path):
    out = tmp_path / "out"
    with locked(lock_beside(out, "-1"), out):  # as a shard does
        assert "another command" in refused("prepare", *inputs(scenes), "--out", out)
    for lock in (".lock", ".fairseq.lock"):  # as fsic and fairseq-train do
        with locked(out / lock, out):
            assert "another command" in refused(
                "train", data, "--recipe", "fast", "--save-dir", out
            )


def test_a_finished_run_says_how_the_data_differs(scenes, run, tmp_path):
    other, copy = tmp_path / "other", shutil.copytree(run, tmp_path / "run")
    fsic("prepare", *inputs(scenes, "unpaired-images"), "--encoder", "pixels", "--out", other)
    (copy / "checkpoint_last.pt").unlink()  # the best one alone must be safe too
    message = refused(
        "train", other, "--save-dir", copy, *"--ensemble-size 2 --width 32 --max-update 1".split()
    )
    assert "30 unpaired images, not 0" in message and "--finetune-from-model" in message
    assert (copy / "checkpoint_best.pt").read_bytes() == (run / "checkpoint_best.pt").read_bytes()


def test_no_number_flag_takes_nonsense(data, scenes, run, photos, tmp_path):
    out = tmp_path / "out"
    commands = {
        "prepare": [*inputs(scenes), "--out", out],
        "train": [data, "--save-dir", out],
        "compare": [data, "--out", out],
        "evaluate": [run, data, "--out", out],
        "caption": [run, photos],
        "suggest": [run, data, "--out", out],
    }
    for name, words in commands.items():
        for option in group.commands[name].params:
            if option.type.name.startswith(("float", "integer")) and isinstance(
                option, click.Option
            ):
                for value in ("nan", "inf", "-inf"):
                    assert option.opts[0] in refused(name, *words, f"{option.opts[0]}={value}")
    for flags in ("--lenpen 1000", "--beam 10000000", "--nbest 10000000"):
        assert flags.split()[0] in refused("caption", run, photos, *flags.split())
    assert "--lr is nan" in refused("train", *commands["train"], "--lr", "nan")
    assert not out.exists()

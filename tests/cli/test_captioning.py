import csv
import os
import shutil
import sys

import pytest
import torch
from PIL import Image
from tqdm import tqdm

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.criterions.losses import CHUNK_LOGITS
from tests.commands import ROOT, call, fsic, generate, inputs, refused

FIXTURES = ROOT / "tests" / "fixtures" / "version1"


@pytest.fixture(scope="module")
def export(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "model"
    assert "anyone who has it can read" in fsic("export", run, "--out", out, "--with-captions").out
    return out


def test_an_export_captions_without_fairseq_as_generate_did(data, scenes, run, export):
    code = (
        "import json, sys; sys.modules['fairseq'] = None; from fairseq_fsic import Captioner; "
        "print(json.dumps(Captioner.load(sys.argv[1]).caption(sys.argv[2:])))"
    )
    images = [scenes / "images" / f"test-{i}.png" for i in range(9)]
    captions = call(sys.executable, "-c", code, export, *images).json
    assert [[text] for text in captions] == generate(data, run / "checkpoint_best.pt")
    assert Captioner.load(export).caption([Image.open(image) for image in images]) == captions
    assert len(set(captions)) > 1


def test_json_csv_and_sidecars(export, scenes, tmp_path):
    for name in ("test-0.png", "test-1.png"):
        shutil.copy(scenes / "images" / name, tmp_path)
    (tmp_path / "broken.jpg").touch()
    result = fsic(
        "caption",
        export,
        tmp_path,
        "--json",
        "--nbest",
        2,
        "--sidecar",
        "--out",
        tmp_path / "x.csv",
    )
    assert "broken.jpg" in result.err
    first, _ = result.json
    best = [one["caption"] for one in first["nbest"]]
    assert first["image"] == str(tmp_path / "test-0.png") and first["caption"] == best[0] != best[1]
    assert first["log_probability"] < 0 < first["agreement"] < 1
    assert (tmp_path / "test-0.txt").read_text().splitlines() == best
    assert [row["caption"] for row in csv.DictReader((tmp_path / "x.csv").open())][:2] == best
    assert "2 images keep the caption" in fsic("caption", export, tmp_path, "--sidecar").err
    assert "broken.jpg: not an image" in refused("caption", export, tmp_path / "broken.jpg")
    assert "this model has 0,1" in refused("caption", export, tmp_path, "--members", 2)


def test_evaluate_shows_the_baselines_and_refuses_another_encoder(data, scenes, run, tmp_path):
    scores = fsic("evaluate", run, data, "--json", "--out", tmp_path / "results.json").json
    assert min(scores["CIDEr"], *(one["CIDEr"] for one in scores["baselines"].values())) > 50
    assert list(scores["baselines"]) == ["nearest", "consensus", "blind"]
    fsic("prepare", *inputs(scenes), "--encoder", "pixels", "--crop", "--out", tmp_path / "other")
    assert "pixels, cropped" in refused("evaluate", run, tmp_path / "other")


def test_an_export_is_never_overwritten(run, export):
    fsic("export", run, "--out", export, "--with-captions")
    assert "Use a new --out" in refused("export", FIXTURES / "checkpoint_last.pt", "--out", export)


def test_damaged_and_newer_models_are_refused(export, tmp_path):
    copy = shutil.copytree(export, tmp_path / "model")
    os.truncate(copy / "model.safetensors", 100)
    with pytest.raises(InputError, match="damaged"):
        Captioner.load(copy)
    (copy / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format 99"):
        Captioner.load(copy)


def test_opening_a_checkpoint_runs_none_of_its_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "checkpoint_best.pt")
    assert "is not opened" in refused("export", tmp_path, "--out", tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_progress_moves_by_the_images_of_one_search(export, scenes, monkeypatch):
    captioner, steps = Captioner.load(export), []
    images = [scenes / "images" / f"test-{i}.png" for i in range(9)]
    captions = captioner.caption(images)
    logits = captioner.search.beam * captioner.model.vocabulary_size
    monkeypatch.setitem(CHUNK_LOGITS, "cpu", 4 * logits)
    captioner = Captioner.load(export)
    monkeypatch.setattr(tqdm, "update", lambda bar, count: steps.append(count))
    assert (captioner.caption(images), steps) == (captions, [4, 4, 1])

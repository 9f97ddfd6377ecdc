"""Unpaired images teach a pretrained model, and the image checks its words."""

import json
import math
import shutil

import pytest
import torch

import fairseq_fsic as api
from fairseq_fsic import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.models.batches import Labelled
from fairseq_fsic.training.logs import read_history
from tests import oracle, tiny
from tests.commands import assert_same_weights, fsic, refused

FLAGS = "--recipe pretrained --cpu --decode-beam 4 --decode-max-len 6 --log-interval 1"
FLAGS += " --pretrained-precision float32 --keep-form off --scale 1"


def test_the_loss_is_a_weighted_cross_entropy_of_every_student_beside_the_pairs():
    model, images, tokens = tiny.model(ensemble_size=2), tiny.images(2), tiny.captions(3)
    owners, gamma = torch.tensor([0, 0, 1]), torch.tensor([0.25, 0.75, 1], dtype=torch.float64)
    batch = tiny.batch()._replace(images=None, tokens=None)
    objective = tiny.objective(lambda_labelled=0.5)
    loss, terms = objective.forward(
        model, batch._replace(labelled=Labelled(images, tokens, owners, gamma)), 0
    )
    each, captions = oracle.each_image(images), [oracle.unpad(row) for row in tokens]
    wanted = sum(
        weight * oracle.summed_cross_entropy(student, each[owner], caption)
        for student in model.students
        for owner, caption, weight in zip(owners, captions, gamma, strict=True)
    )
    wanted /= sum(weight * len(caption) for weight, caption in zip(gamma, captions, strict=True))
    wanted = objective.forward(model, batch, 0)[0] + 0.5 * wanted
    assert [*terms] == ["pairs", "labelled"]
    torch.testing.assert_close(loss, wanted)
    weights = [*model.students.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(one, weights) for one in (loss, wanted)))


@pytest.fixture(scope="module")
def taught(data, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    shutil.copytree(data, folder / "data", ignore=shutil.ignore_patterns("tokens-2"))
    flags = [*FLAGS.split(), "--pretrained-model", tiny_model(), "--lesson-images", 9]
    fsic("train", folder / "data", "--save-dir", folder / "run", *flags, "--lesson-rounds", 2)
    return folder, flags


def test_each_round_learns_the_best_captions_of_the_one_before(taught, tmp_path):
    folder, _ = taught
    stages, data = folder / "run" / "stages", PreparedData(folder / "data")
    for number, model in ((1, "pretrained"), (2, "labelled-1")):
        labels = json.loads((stages / f"labels-{number}.json").read_text())["images"]
        rows = torch.tensor([row for row, _ in labels]).numpy()
        assert len({*rows} & {*data.unpaired_image_rows}) == 9
        best = Captioner.load(stages / model, precision="float32").stored(data, rows, 3)
        for (_, own), found in zip(labels, best, strict=True):
            odds = {one.text: math.exp(20 * one.score) for one in found}
            gamma = {text: odd / sum(odds.values()) for text, odd in odds.items()}
            assert dict(own) == pytest.approx({t: w for t, w in gamma.items() if w >= 0.05}, 1e-4)
    history = read_history(folder / "run")["train_inner"]
    assert len(history) == 2 * 12  # two passes over the pairs
    assert all({"loss_labelled", "loss_pairs"} <= {*one} for one in history)
    fsic("export", folder / "run", "--out", tmp_path / "model", "--with-captions")
    for rerank in (True, False):
        ours, exported = (
            [*Captioner.load(one, precision="float32", rerank=rerank).stored(data, rows[:2])]
            for one in (folder / "run", tmp_path / "model")
        )
        assert ours == exported


def test_a_recipe_may_state_its_lessons(data, tiny_model, tmp_path):
    (recipe := tmp_path / "own.yaml").write_text("extends: pretrained\nflags:\n  lesson-images: 8")
    flags = ["--recipe", recipe, "--pretrained-model", tiny_model(), "--dry-run"]
    printed = fsic("train", data, "--save-dir", tmp_path, *flags)
    assert (
        "--labels" in printed.out
        and "2. Have that model caption 8 uncaptioned images" in printed.err
    )


def test_a_moved_run_resumes_its_lessons_without_the_flags(taught, tmp_path):
    folder, flags = taught
    data, first, moved = folder / "data", tmp_path / "first", tmp_path / "moved"
    shutil.copytree(folder / "run" / "stages", first / "stages")
    fsic("train", data, "--save-dir", first, *flags, "--lesson-rounds", 2, "--max-update", 1)
    fsic("train", data, "--save-dir", first.rename(moved), "--cpu")
    assert_same_weights(folder / "run", moved)


def test_lessons_are_refused_where_they_cannot_be_learned(data, tmp_path):
    command = ["train", data, "--save-dir", tmp_path / "run", "--recipe", "fast"]
    assert "is for a pretrained model" in refused(*command, "--lesson-images", 9)
    (tmp_path / "other.json").write_text('{"data": "", "images": [[0, [["a", 1]]]]}')
    assert "for other data" in refused(*command, "--labels", tmp_path / "other.json")


def test_captions_alone_need_no_encoder(taught, scenes, monkeypatch):
    image = scenes / "images" / "test-0.png"
    captioner = Captioner.load(taught[0] / "run", rerank=False, precision="float32")
    scored = captioner.candidates(image)[0][0]
    monkeypatch.setattr(Encoder, "encode", None)
    assert captioner.caption(image) == [scored.text] and scored.unfamiliar is not None


def test_training_stops_once_the_pairs_fit_and_a_repeat_does_nothing(scenes, tiny_model, tmp_path):
    pairs = [(scenes / "images" / f"pairs-{i}.png", "a red circle") for i in range(2)]
    data, run = api.prepare(pairs, out=tmp_path / "data", encoder="pixels"), tmp_path / "run"
    command = ["train", data.path, "--save-dir", run, "--pretrained-model", tiny_model(), "--cpu"]
    command += ["--lr", 0.05, "--log-interval", 1, "--stop-at-fit", 0.9]
    fsic(*command)
    losses = [one["loss_pairs"] for one in read_history(run)["train_inner"]]
    assert losses[-1] <= 0.9 * losses[0] < min(losses[:-1]) and len(losses) < 90
    assert f"already has {len(losses)} updates" in fsic(*command).err

"""Unpaired images teach a pretrained model, and the image checks its words."""

import json
import math
import shutil
import time

import pytest
import torch

from fairseq_fsic import Captioner
from fairseq_fsic.common.form import Form
from fairseq_fsic.core.batches import Images, Tutored
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.ranking.grounded import Grounded
from fairseq_fsic.ranking.ranker import Candidate
from fairseq_fsic.ranking.words import ExpectedWords
from fairseq_fsic.retrieval.space import FeatureSpace
from fairseq_fsic.training import lesson_choice
from fairseq_fsic.training.candidates import plain_score
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.tutoring import weighted
from tests import oracle, tiny
from tests.commands import assert_same_weights, checkpoint, fsic, generate, refused

FLAGS = "--recipe pretrained --cpu --decode-beam 4 --decode-max-len 6 --log-interval 1"
FLAGS += " --pretrained-precision float32"


@pytest.mark.parametrize("beta", [0, 2])
def test_the_loss_is_a_weighted_cross_entropy_of_every_student(beta):
    model, images, tokens = tiny.model(ensemble_size=2), tiny.images(2), tiny.captions(3)
    owners, gamma = torch.tensor([0, 0, 1]), torch.tensor([0.25, 0.75, 1], dtype=torch.float64)
    batch = tiny.batch()._replace(taught=Tutored(images, tokens, owners, gamma))
    loss, terms = tiny.objective(lesson_preference=beta).forward(model, batch, 0)
    each, captions = oracle.each_image(images), [oracle.unpad(row) for row in tokens]
    wanted = 0
    for student in model.students:
        own = torch.stack(
            [
                oracle.summed_cross_entropy(student, each[o], c)
                for o, c in zip(owners, captions, strict=True)
            ]
        )
        likes = [
            math.exp(-10 * value.item() / len(c)) for value, c in zip(own, captions, strict=True)
        ]
        q = torch.tensor([likes[0] / sum(likes[:2]), likes[1] / sum(likes[:2]), 1], dtype=float)
        wanted += (((1 + beta) * gamma - beta * q) * own).sum()
    wanted /= sum(weight * len(caption) for weight, caption in zip(gamma, captions, strict=True))
    assert [*terms] == ["taught"]
    torch.testing.assert_close(loss, wanted)
    weights = [*model.students.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(one, weights) for one in (loss, wanted)))


def test_a_better_caption_counts_more():
    found = dict(weighted([Candidate("a", merit=2.0), Candidate("b", merit=1.8)]))
    assert found == pytest.approx({"a": math.e / (1 + math.e), "b": 1 / (1 + math.e)}, 1e-4)
    many = [Candidate(str(i), merit=2 - i / 10) for i in range(14)]
    assert [text for text, _ in weighted(many)] == ["0", "1", "13", "9", "5"]
    mixed = dict(weighted(many, {"0", "4", "10", "12"}))
    assert [*mixed] == ["1", "2", "0", "4", "10"]
    assert mixed["10"] / mixed["0"] == pytest.approx(math.exp(-0.5), 1e-4)


@pytest.fixture(scope="module")
def taught(data, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    shutil.copytree(data, folder / "data", ignore=shutil.ignore_patterns("tokens-2"))
    flags = [*FLAGS.split(), "--pretrained-model", tiny_model(), "--lesson-images", 9]
    fsic("train", folder / "data", "--save-dir", folder / "run", *flags, "--lesson-rounds", 2)
    return folder, flags


def test_each_round_learns_the_best_captions_of_the_one_before(taught):
    folder, _ = taught
    stages, data = folder / "run" / "stages", PreparedData(folder / "data")
    known = {data.caption(row) for row in range(data.unpaired_caption_rows[-1] + 1)}
    for number, tutor in ((1, "pretrained"), (2, "pretrained-taught1")):
        lessons = json.loads((stages / f"lessons{number}.json").read_text())["images"]
        rows = torch.tensor([row for row, _ in lessons]).numpy()
        assert len({*rows} & {*data.unpaired_image_rows}) == 9
        captioner = Captioner.load(stages / tutor, precision="float32")
        captioner.members = captioner.model.members()
        best = captioner.stored(data, rows)
        for (_, own), (first, *_) in zip(lessons, best, strict=True):
            texts = [text for text, _ in own]
            assert first.text in texts and len(texts) == 5 and {*texts[2:]} <= known
    assert checkpoint(folder / "run")["cfg"]["criterion"]["lesson_preference"] == 0
    history = read_history(folder / "run")["train_inner"]
    assert len(history) == 3 and "loss_taught" in history[-1] and "loss_pairs" not in history[-1]


def test_reranking_keeps_the_first_tutor_and_plain_decoding_has_the_lessons(taught, tmp_path):
    data, run = PreparedData(taught[0] / "data"), taught[0] / "run"
    fsic("export", run, "--out", tmp_path / "model")

    def likelihoods(model, rerank):
        found = Captioner.load(model, precision="float32", rerank=rerank).stored(
            data, data.split("test").rows[:2]
        )
        return [(one.text, one.log_probability) for one, *_ in found]

    for rerank in (True, False):
        tutors, ours, exported = (
            likelihoods(model, rerank)
            for model in (run / "stages" / "pretrained", run, tmp_path / "model")
        )
        assert (ours == tutors) == rerank
        assert rerank or exported == ours
    printed = generate(data.path, run / "checkpoint_best.pt", "--cpu")
    assert printed[:2] == [[text] for text, _ in likelihoods(run, True)]


def test_a_plain_score_is_the_one_that_evaluate_gives(taught):
    data, run = PreparedData(taught[0] / "data"), taught[0] / "run"
    job = Job(data, run, run / "stages", {"pretrained-precision": "float32"})
    flags = "--split valid --no-rerank --precision float32 --json".split()
    wanted = fsic("evaluate", run / "stages" / "pretrained", data.path, *flags).json["CIDEr"]
    assert plain_score(job, "pretrained", [data], 9) == pytest.approx(wanted, abs=0.06)


def test_without_a_corpus_the_reranker_uses_the_lessons_too(data, tiny_model, tmp_path):
    flags = ["--pretrained-model", tiny_model(), "--lesson-images", 8, "--dry-run"]
    flags += ["--unpaired-caption-batch-size", 0, "--recipe", "pretrained"]
    printed = fsic("train", data, "--save-dir", tmp_path, *flags).out
    assert "--lessons" in printed and "--keep-start" not in printed and "preference" not in printed


def test_a_recipe_may_state_its_lessons(data, tiny_model, tmp_path):
    (recipe := tmp_path / "own.yaml").write_text("extends: pretrained\nflags:\n  lesson-images: 8")
    flags = ["--recipe", recipe, "--pretrained-model", tiny_model(), "--dry-run"]
    assert "--max-update 2 " in fsic("train", data, "--save-dir", tmp_path, *flags).out
    job = Job(PreparedData(data), tmp_path, tmp_path, {"pretrained-model": tiny_model()})
    assert job.tutor(str(recipe), job.course(str(recipe))).course(str(recipe)) is None


def test_a_moved_run_resumes_its_lessons_without_the_flags(taught, tmp_path):
    folder, flags = taught
    data, first, moved = folder / "data", tmp_path / "first", tmp_path / "moved"
    shutil.copytree(folder / "run" / "stages", first / "stages")
    fsic("train", data, "--save-dir", first, *flags, "--lesson-rounds", 2, "--max-update", 1)
    fsic("train", data, "--save-dir", first.rename(moved), "--cpu")
    assert_same_weights(folder / "run", moved)


def test_lessons_are_refused_where_they_cannot_be_learned(data, tmp_path):
    command = ["train", data, "--save-dir", tmp_path / "run", "--recipe", "fast"]
    assert "is for the recipes" in refused(*command, "--lesson-images", 9)
    assert "needs --finetune-from-model" in refused(*command, "--keep-start", "on")
    (tmp_path / "other.json").write_text('{"tutor": "", "images": [[0, [["a", 1]]]]}')
    assert "for other data" in refused(*command, "--lessons", tmp_path / "other.json")


def test_captions_alone_need_no_encoder(taught, scenes, monkeypatch):
    image = scenes / "images" / "test-0.png"
    captioner = Captioner.load(taught[0] / "run", rerank=False, precision="float32")
    scored = captioner.candidates(image)[0][0]
    monkeypatch.setattr(Encoder, "encode", None)
    assert captioner.caption(image) == [scored.text] and scored.unfamiliar is not None


@pytest.mark.parametrize(
    ("scores", "minutes", "rounds"), [([9, 12], 600, 0), ([11, 12, 11], 600, 2), ([11], 0, 0)]
)
def test_the_default_keeps_rounds_while_they_help_and_fit(
    data, tiny_model, tmp_path, monkeypatch, caplog, scores, minutes, rounds
):
    found, prepared = iter([10, *scores]), PreparedData(data)
    monkeypatch.setattr(lesson_choice, "LEAST_IMAGES", 30)
    monkeypatch.setattr(lesson_choice, "held_out_score", lambda *_: Interval(20.5, 0, 99))
    monkeypatch.setattr(lesson_choice, "plain_score", lambda *_: next(found))
    job = Job(prepared, tmp_path, tmp_path / "s", {"pretrained-model": str(tiny_model())})
    with caplog.at_level("INFO", "fairseq_fsic"):
        deadline = time.monotonic() + 60 * minutes
        best, flags = lesson_choice.useful_lessons(
            job, "pretrained", Interval(20, 0, 99), [prepared], 9, deadline
        )
    assert flags == ({"lesson-images": 30, "lesson-rounds": rounds} if rounds else {})
    assert best.mean == (20.5 if rounds else 20)
    assert ("The unpaired images added 0.5 CIDEr, and 2.0 without" in caplog.text) == bool(rounds)


def test_a_word_that_the_image_supports_wins():
    axes = dict(zip(("dog", "cat", "run", "runs"), torch.eye(4), strict=True))
    check = Grounded(lambda words: torch.stack([axes[w] for w in words]), FeatureSpace(4, False))
    images = Images(torch.tensor([[[3.0, -4, 0, 0]]]))
    found = [[Candidate("A dog runs."), Candidate("The cat runs"), Candidate("It is.")]]
    assert check.support(images, found) == [pytest.approx({"dog": 1.2, "cat": -1.6, "runs": 0})]
    assert check(images, found) == [pytest.approx([0.02, -0.26, 0])]
    assert [*check.support(images, [found[0][:1] * 10 + found[0][1:]])[0]] == ["dog", "runs"]
    odds = 0.3 / 0.7 * math.exp(1.2)
    chances = ExpectedWords(Form(), None, check).of(images, [found[0] * 2])[0].chances
    assert chances["dog"] == pytest.approx(odds / (1 + odds)) and chances["cat"] < 0.1

"""The default's steps for a few examples: fit them, label the other images, and teach a student."""

import csv

import pytest

import fairseq_fsic as api
from fairseq_fsic import Captioner
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.training.logs import read_history
from tests.commands import fsic
from tests.project.folders import photos_in
from tests.training.plans import plan_of

COLOURS = ["red", "green", "blue", "black", "white", "yellow"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("many"), pairs=30, unpaired=20, held_out=1)
    return folder / "images"


@pytest.mark.parametrize(
    ("pairs", "unpaired", "text", "why_not"),
    [
        (6, 20, "a {} circle", ""),
        (6, 19, "a {} circle", "it needs 20 of them, and there are 19"),
        (30, 20, "a {} circle", "30 examples or more"),
        (6, 20, "A circle. It is {}.", "for long captions"),
    ],
)
def test_the_plan_distils_or_says_why_not(
    images, tiny_model, tmp_path, pairs, unpaired, text, why_not
):
    data = api.prepare(
        {images / f"pairs-{i}.png": text.format(f"{COLOURS[i % 6]} {i}") for i in range(pairs)},
        unpaired_images=[images / f"unpaired-{i}.png" for i in range(unpaired)],
        encoder="pixels",
        out=tmp_path / "data",
    )
    flags = {"pretrained-model": tiny_model(), "hold-out": 0}
    plan = plan_of(data.path, tmp_path / "run", flags=flags)
    notes = [note for note in plan.notes if "does not learn from the uncaptioned" in note]
    if why_not:
        assert [step.kind for step in plan.steps] == ["train"] and why_not in notes[0]
    else:
        teacher, label, student = plan.steps
        assert teacher.flags["stop-at-fit"] and len(label.rows) == unpaired and not notes
        assert student.inputs == {"labels": label.file}  # so it starts from new weights


@pytest.mark.parametrize(("longest", "likelihood", "rate"), [(2, 0.03, 5e-4), (20, 0, 1e-3)])
def test_many_sentences_are_learned_and_ranked_by_how_even_their_lengths_are(
    images, tiny_model, tmp_path, longest, likelihood, rate
):
    texts = [f"circle {i} " + " ".join((COLOURS * 4)[: longest if i % 2 else 1]) for i in range(30)]
    pairs = {images / f"pairs-{i}.png": text for i, text in enumerate(texts)}
    data = api.prepare(pairs, encoder="pixels", out=tmp_path / "data")
    plan = plan_of(data.path, tmp_path / "run", flags={"pretrained-model": tiny_model()})
    assert all(step.flags["rerank-likelihood"] == likelihood for step in plan.steps)
    assert plan.steps[0].flags["lr"] == rate


def test_training_ends_when_the_examples_fit(data, tiny_model, tmp_path):
    def updates(name, bar):
        flags = ["--pretrained-model", tiny_model(), "--lesson-images", 0, "--decode-beam", 1]
        flags += ["--stop-at-fit", bar, "--max-update", 14, "--log-interval", 1]
        fsic("train", data, "--recipe", "pretrained", "--save-dir", tmp_path / name, *flags)
        return len(read_history(tmp_path / name)["train_inner"])

    assert updates("easy", 1) == 12  # a pass over the twelve pairs is judged against the first
    assert updates("hard", 1e-6) == 14


def test_one_model_writes_each_empty_field_and_reads_each_image_once(
    scenes, tiny_model, tmp_path, monkeypatch
):
    photos, project = photos_in(tmp_path, scenes, 8), tmp_path / "project"
    rows = [(f"{i}.png", f"Item {one}", f"circle, {one}, small") for i, one in enumerate(COLOURS)]
    rows.append(("6.png", "Item of mine", ""))
    (table := tmp_path / "shop.csv").write_text(format_table([("image", "title", "tags"), *rows]))
    printed = fsic(
        *("learn", photos, "--pairs", table, "--out", project, "--encoder", "pixels"),
        *("--field", "title", "--field", "tags", "--pretrained-model", tiny_model()),
        *("--scale", 3, "--lr", 0.02),
    )
    assert "the shape of your examples" in printed.out + printed.err
    with (project / "captions.csv").open(encoding="utf-8-sig", newline="") as file:
        found = {row["image"]: (row["title"], row["tags"]) for row in csv.DictReader(file)}
    assert [found[name] for name, *_ in rows[:6]] == [row[1:] for row in rows[:6]]
    assert found["6.png"][0] == "Item of mine" and found["6.png"][1] and all(found["7.png"])

    captioner, seen, see = Captioner.load(project), [], Tower._seen
    assert {name: form.kind for name, form in captioner.model.forms.items()} == {
        "title": "sentence",
        "tags": "tags",
    }
    monkeypatch.setattr(Tower, "_seen", lambda self, batch: seen.extend(batch) or see(self, batch))
    (written,) = captioner.caption(scenes / "images" / "test-0.png")
    assert list(written) == ["title", "tags"] and len(seen) == 1

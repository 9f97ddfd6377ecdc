"""From any starting point, with no recipe named."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import fairseq_fsic as api
from fairseq_fsic import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.models.checkpoint import updates_done
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.training import estimate, planner
from fairseq_fsic.training import schedule as sizing
from fairseq_fsic.training.choice import choose_recipe
from fairseq_fsic.training.logs import read_history
from tests.commands import checkpoint, fsic, inputs, refused
from tests.project.folders import photos_in
from tests.training.plans import plan_of


@pytest.fixture(scope="module")
def enough(tmp_path_factory):
    """Enough pairs to hold some out."""
    folder = tmp_path_factory.mktemp("enough")
    write_scenes(folder, pairs=30, unpaired=20, held_out=3)
    return folder


def prepare(scenes, out, *without):
    fsic("prepare", *inputs(scenes, *without), "--encoder", "pixels", "--out", out)
    return PreparedData(out)


def test_the_default_is_scored_on_held_out_pairs_and_then_learns_them_all(
    enough, tiny_model, tmp_path
):
    data, run = prepare(enough, tmp_path / "data", "valid", "unpaired-captions"), tmp_path / "run"
    flags = ["--pretrained-model", tiny_model(), "--cpu", "--decode-beam", 2, "--scale", 0.2]
    printed = fsic("train", data.path, "--save-dir", run, *flags)
    assert "on 20 captioned images (recipe pretrained), and score it on 10 others" in printed.err
    assert "on 10 captioned images that were held out" in printed.out
    first, last = (Captioner.load(one) for one in (run / "stages" / "pretrained", run))
    held_out = PreparedData(data.path, 10).split("valid").digests()
    assert len(held_out) == 10 and held_out.isdisjoint(first.interface.learned)
    task, updates = (
        checkpoint(run)["cfg"]["task"],
        read_history(run)["train_inner"][-1]["num_updates"],
    )
    assert (task["hold_out"], task["batch_size"] * task["max_update"]) == (0, 30) and updates >= 10
    assert last.interface.learned == data.split("train").digests()
    again = fsic("train", data.path, "--save-dir", run, "--cpu")
    assert "already has 15 updates" in again.err and again.out == printed.out
    assert "was not trained with --lr 0.1" in refused(
        "train", data.path, "--save-dir", run, "--lr", 0.1
    )


ENGLISH = [
    f"A {a} {b} runs along the {c}."
    for a in ("small", "brown", "happy", "young", "wet")
    for b in ("dog", "horse", "child", "man", "woman", "cat")
    for c in "beach road river field wall street fence hedge".split()
]
GERMAN = [f"Ein Hund läuft über die schneebedeckte Wiese Nummer {i}." for i in range(210)]
CHINESE = [f"第{i}个红色的圆" for i in range(210)]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("captions", "corpus", "context", "recipe"),
    [
        (ENGLISH[:12], [], False, "pretrained"),
        (ENGLISH[:12], ENGLISH, False, "best"),
        (GERMAN[:12], GERMAN, False, "fast"),
        (CHINESE[:12], CHINESE, False, "fast"),
        (CHINESE[:12], [], False, "pretrained"),
        (ENGLISH[:6] * 2, [], False, "lookup"),
        (ENGLISH[:6] * 2, ENGLISH, False, "fast"),
        (ENGLISH[:10] + ENGLISH[:2], [], False, "pretrained"),  # two repeats are no stock
        (ENGLISH[:6] * 2, [], True, "pretrained"),  # each caption goes with its own row
        ([f"{one} It has a lesion." for one in ENGLISH[:3]] * 4, [], False, "pretrained"),
        (["dog, cat", "dog, tree", "cat, tree"] * 4, [], False, "pretrained"),
    ],
)
def test_facts_choose_the_recipe_and_no_other_flag_does(
    scenes, tmp_path, captions, corpus, context, recipe
):
    pairs = [
        {"image": scenes / "images" / f"pairs-{i}.png", "caption": text}
        | ({"age": i} if context else {})
        for i, text in enumerate(captions)
    ]
    api.prepare(pairs, unpaired_captions=corpus or None, encoder="pixels", out=tmp_path / "data")
    for flags in ({}, {"lr": 0.1}, {"batch-size": 4, "width": 8}):
        assert choose_recipe(PreparedData(tmp_path / "data"), flags).recipe == recipe


def test_a_dry_run_prints_the_model_that_would_be_trained(data, tiny_model, tmp_path):
    command = ["train", data, "--save-dir", tmp_path, "--pretrained-model", tiny_model()]
    printed = fsic(*command, "--lr", 0.1, "--batch-size", 4, "--dry-run")
    assert "--arch fsic_pretrained" in printed.out and "--lr 0.1" in printed.out
    assert "1. Fine-tune" in printed.err and not any(tmp_path.iterdir())


def test_what_cannot_be_done_as_asked_is_an_error(data, tiny_model, tmp_path):
    command = ["train", data, "--save-dir", tmp_path / "run"]
    assert "no model in this folder" in refused(*command, "--pretrained-model", tmp_path / "typo")
    assert "no column 'titel'" in refused(
        *command, "--pretrained-model", tiny_model(), "--context", "titel"
    )
    assert "is for a pretrained model" in refused(*command, "--recipe", "fast", "--prompt", "Say.")
    assert not (tmp_path / "run").exists()


def test_a_kill_before_the_last_copy_leaves_no_older_model_in_use(scenes, tmp_path):
    data, run = prepare(scenes, tmp_path / "data", "valid"), tmp_path / "run"
    command = [
        "train",
        data.path,
        "--save-dir",
        run,
        *"--recipe fast --width 8 --scale 0.01".split(),
    ]
    fsic(*command, "--max-update", 3)
    older = (run / "checkpoint_best.pt").read_bytes()
    fsic(*command)
    (run / "checkpoint_best.pt").write_bytes(older)
    fsic(*command)
    assert updates_done(checkpoint(run, "best")) == 6


@pytest.mark.parametrize("recipe", ["aligned", "lookup", "pretrained"])
def test_a_corpus_and_images_need_no_pairs(data, scenes, tiny_model, tmp_path, recipe):
    captions = sorted(set((scenes / "unpaired-captions.txt").read_text().splitlines()))
    (tmp_path / "text.ids.txt").write_text("\n".join(captions))
    np.save(
        tmp_path / "text.npy",
        np.random.default_rng(0).random((len(captions), PreparedData(data).store.size)),
    )
    given = [*inputs(scenes, "pairs", "valid"), "--text-features", tmp_path / "text.npy"]
    fsic("prepare", *given, "--encoder", "pixels", "--out", tmp_path / "data")
    flags = ["--pretrained-model", tiny_model()] if recipe == "pretrained" else ["--width", 16]
    run = tmp_path / "run"
    fsic("train", tmp_path / "data", "--save-dir", run, "--recipe", recipe, "--scale", 0.01, *flags)
    assert fsic("evaluate", run, tmp_path / "data", "--json").json["images"] == 9


def test_images_alone_get_drafts_and_no_training(scenes, tiny_model, tmp_path):
    data, table = tmp_path / "data", tmp_path / "first.csv"
    given = ["--unpaired-images", scenes / "images", "--encoder", "pixels"]
    assert "Next: fsic suggest" in fsic("prepare", *given, "--out", data).out
    assert "fsic suggest" in refused("train", data, "--save-dir", tmp_path / "run")
    fsic("suggest", data, "--count", 3, "--out", table, "--pretrained-model", tiny_model())
    table.write_text(table.read_text().replace(",\n", ",x\n", 1))
    found = fsic(
        "prepare",
        *given,
        "--pairs",
        table,
        "--features",
        data,
        "--out",
        tmp_path / "more",
        "--json",
    ).json
    assert (
        found["findings"]["drafts that nobody changed or accepted, left out (--accept-drafts)"] == 2
    )
    assert (found["paired_images"], found["unpaired_images"]) == (1, 59)


def test_a_run_continues_on_a_grown_vocabulary(scenes, run, tmp_path):
    (more := tmp_path / "more.txt").write_text("zebras graze by a quiet jetty\n" * 20)
    data, second = tmp_path / "data", tmp_path / "run"
    fsic(
        "prepare",
        *inputs(scenes),
        "--unpaired-captions",
        more,
        "--encoder",
        "pixels",
        "--out",
        data,
    )
    flags = ["--finetune-from-model", run, *"--ensemble-size 2 --max-update 1 --lr 1e-9".split()]
    flags += ["--teacher-alpha", 0.99999]  # or the teachers would move towards their students
    assert "another encoder, --recipe" in refused(
        "train", data, "--save-dir", second, *flags, "--width", 16
    )
    fsic("train", data, "--save-dir", second, *flags)
    old, new = Captioner.load(run), Captioner.load(second)
    assert "▁zebras" in set(new.interface.vocabulary.symbols) - set(
        old.interface.vocabulary.symbols
    )
    rows = [
        one.members[1].output.weight[one.interface.vocabulary.symbols.index("▁circle")]
        for one in (old, new)
    ]
    torch.testing.assert_close(*rows, rtol=0, atol=1e-5)


def test_a_continued_run_is_short_and_gentle(data, run, tmp_path):
    def flags(**given):
        return plan_of(data, tmp_path, flags=given).last.flags

    fresh, again = flags(arch="fsic_nic"), flags(finetune_from_model=run)
    assert int(again["max-update"]) == pytest.approx(int(fresh["max-update"]) / 4, abs=1)
    assert again["updates-per-epoch"] == again["max-update"]
    assert float(again["lr"]) == pytest.approx(float(fresh["lr"]) / 5)


def test_an_image_unlike_the_training_images_is_flagged(scenes, run, tmp_path):
    Image.new("RGB", (96, 96), "magenta").save(tmp_path / "odd.png")
    printed = fsic(
        "caption", run, tmp_path / "odd.png", scenes / "images" / "pairs-0.png", "--json"
    )
    assert [one["unfamiliar"] for one in printed.json] == [True, False] and "odd.png" in printed.err
    found = Captioner.load(run).candidates(tmp_path / "odd.png", 4)[0]
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    assert all(0 <= one.confidence <= 1 for one in found) and found[0].confidence > 0


def test_paragraphs_get_tiles_and_a_short_budget_steps_down(tiny_model, tmp_path, monkeypatch):
    larger, smaller = str(tiny_model(width=32)), str(tiny_model())
    for module in (sizing, planner):
        monkeypatch.setattr(module, "DEFAULT_MODEL", larger)
    monkeypatch.setattr(
        planner, "STEPS_DOWN", (planner.STEPS_DOWN[0], ("pretrained-model", smaller, ""))
    )

    def costs(data, flags):
        tiles, size = bool(flags.get("pretrained-resolution")), flags["pretrained-model"] == larger
        return estimate.Costs(0, (1 + 3 * tiles) * (1 + size), 0)

    monkeypatch.setattr(estimate, "costs_of", costs)
    monkeypatch.setattr(sizing, "TILED", 64)
    monkeypatch.setattr(sizing, "USUAL_RESOLUTION", 32)

    def chosen(side, caption, minutes):
        (folder := tmp_path / f"{side}-{len(caption)}").mkdir(exist_ok=True)
        for colour in ("red", "green", "blue"):
            Image.new("RGB", (side, 9), colour).save(folder / f"{colour}.png")
            (folder / f"{colour}.txt").write_text(caption.format(colour))
        data = api.prepare(folder, out=f"{folder}-data", encoder="pixels")
        flags = plan_of(data, tmp_path / "run", "pretrained", time_budget=minutes).last.flags
        return flags.get("pretrained-resolution", 0), flags["pretrained-model"]

    long = "It is {0}. All of it is {0}."
    assert chosen(40, long, None) == chosen(40, long, 9) == (64, larger)
    assert chosen(30, long, None) == chosen(40, "{}", None) == (0, larger)
    assert chosen(40, long, 0.5) == (0, larger) and chosen(40, long, 0.1) == (0, smaller)


def test_a_projects_image_goes_through_the_tower_once(scenes, tiny_model, tmp_path, monkeypatch):
    photos, seen, real = photos_in(tmp_path, scenes, 5), [], Tower._seen
    monkeypatch.setattr(
        Tower, "_seen", lambda own, batch: (seen.extend(batch), real(own, batch))[1]
    )
    (photos / "0.txt").write_text("a shape")
    command = ["learn", photos, "--out", tmp_path / "project", "--encoder", "pixels", "--cpu"]
    command += ["--pretrained-model", tiny_model(), "--decode-beam", 2, "--decode-max-len", 3]
    fsic(*command)
    shutil.copy(scenes / "images" / "test-0.png", photos / "new.png")
    seen.clear()
    fsic(*command)
    fsic("caption", tmp_path / "project", photos)
    fsic(*command, "--lr", 0.001)
    assert len(seen) == 1

"""From any starting point, with no recipe named."""

import shutil
import time

import numpy as np
import pytest
import torch
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.cli.options import parse_flags
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.scenes import write_scenes
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.training import choice, upgrades
from fairseq_fsic.training.evidence import held_out_views
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.logs import read_history
from tests.commands import assert_same_weights, checkpoint, fsic, inputs, refused


@pytest.fixture(scope="module")
def enough(tmp_path_factory):
    """Enough images to compare recipes on."""
    folder = tmp_path_factory.mktemp("enough")
    write_scenes(folder, pairs=30, unpaired=20, held_out=30)
    return folder


def prepare(scenes, out, *without):
    fsic("prepare", *inputs(scenes, *without), "--encoder", "pixels", "--out", out)
    return PreparedData(out)


def test_lookup_beats_an_untrained_decoder_and_is_a_model_like_any(enough, tmp_path):
    data, run, model = prepare(enough, tmp_path / "data"), tmp_path / "run", tmp_path / "model"
    command = ["train", data.path, "--save-dir", run, "--cpu", "--scale", 0.005]
    printed = fsic(*command)
    assert "Comparing lookup, fast on the validation images" in printed.err
    assert "Recipe lookup, as it scored best" in printed.err and "] on 30 images" in printed.out
    assert "Comparing" not in fsic(*command).err
    fsic("export", run, "--out", model, "--with-captions")
    known = {data.caption(row) for row in range(30 * 4 + 40)}
    assert set(Captioner.load(model).caption([e.path for e in data.split("test").entries])) <= known
    assert "This model is worse than" in fsic("evaluate", run / "stages" / "fast", data.path).err
    fsic("report", run / "stages" / "fast", data.path, "--out", tmp_path / "report.html")
    assert "This model is worse than" in (tmp_path / "report.html").read_text()


def test_a_winner_is_not_trained_again(enough, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "tune_lookup", lambda *_: ({}, Interval(-1, -1, -1)))
    data, run = prepare(enough, tmp_path / "data"), tmp_path / "run"
    training = ["train", data.path, "--save-dir", run, "--scale", 0.005]
    assert fsic(*training).err.rstrip().endswith("Recipe fast, as it scored best.")
    assert "already has 3 updates" in fsic(*training).err
    assert_same_weights(run, run / "stages" / "fast")


def test_without_a_validation_file_each_pair_is_held_out_once(enough, tmp_path):
    data, run = prepare(enough, tmp_path / "data", "valid"), tmp_path / "run"
    views = held_out_views(data)
    assert sorted(row for view in views for row in view.split("valid").rows) == list(range(30))
    assert all({*v.split("train").rows}.isdisjoint(v.split("valid").rows) for v in views)
    printed = fsic("train", data.path, "--save-dir", run, "--cpu", "--scale", 0.005)
    assert "by cross-validation" in printed.err and "has no score" in printed.out
    assert read_history(run / "stages" / "fold2" / "fast")["valid"][-1]["images"] == 10
    assert checkpoint(run)["cfg"]["task"]["fold"] == 0


def test_rules_decide_on_few_pairs_and_survive_a_missing_model(scenes, tiny_model, tmp_path):
    data = prepare(scenes, tmp_path / "data", "valid", "unpaired-captions")
    data.manifest["encoder"] = "one that was downloaded"

    def chosen(model):
        overrides = {"pretrained-model": str(model)}
        job = Job(data, tmp_path, tmp_path / "stages", overrides, resize=True)
        return choice.choose_recipe(job).recipe

    assert (chosen(tiny_model()), chosen(tmp_path / "gone")) == ("pretrained", "lookup")


def test_with_no_pairs_the_corpus_tells_the_script(scenes, tiny_model, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(
        "".join(f"第{i}个红色的圆\n" for i in range(200))
    )
    given = [*inputs(scenes, "pairs", "valid", "unpaired-captions"), "--unpaired-captions", corpus]
    fsic("prepare", *given, "--encoder", "pixels", "--out", tmp_path / "data")
    assert (
        choice._by_rule(PreparedData(tmp_path / "data"), "fast", "best", "", False).recipe == "fast"
    )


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
    torch.testing.assert_close(*rows, rtol=0, atol=1e-3)  # one small step apart


def test_a_continued_run_is_short_and_gentle(data, run, tmp_path):
    def flags(*more):
        printed = fsic("train", data, "--save-dir", tmp_path, "--dry-run", *more).out
        return parse_flags(printed[printed.index("--user-dir") :].split())

    (earlier := tmp_path / "earlier").mkdir()
    shutil.copy(run / "checkpoint_best.pt", earlier)
    (earlier / "recipe.json").write_text('{"recipe": "fast", "scale": null, "fit": true}')
    fresh, again = flags(), flags("--finetune-from-model", earlier)
    assert int(again["max-update"]) == pytest.approx(int(fresh["max-update"]) / 4, abs=1)
    assert again["updates-per-epoch"] == again["max-update"]
    assert float(again["lr"]) == pytest.approx(float(fresh["lr"]) / 5)


def test_an_image_unlike_the_training_images_is_flagged(scenes, run, tmp_path):
    Image.new("RGB", (96, 96), "magenta").save(tmp_path / "odd.png")
    printed = fsic(
        "caption", run, tmp_path / "odd.png", scenes / "images" / "pairs-0.png", "--json"
    )
    assert [one["unfamiliar"] for one in printed.json] == [True, False] and "odd.png" in printed.err
    merits = [one.confidence for one in Captioner.load(run).candidates(tmp_path / "odd.png", 4)[0]]
    assert merits == sorted(merits, reverse=True) and merits[0] > 0


@pytest.mark.parametrize(
    ("minutes", "gain", "taken"), [(None, 2, 0), (30, 2, 0), (600, 1.01, 0), (600, 2, 1)]
)
def test_a_larger_base_needs_time_and_evidence(
    enough, tiny_model, tmp_path, monkeypatch, minutes, gain, taken
):
    data = prepare(enough, tmp_path / "data", "valid", "unpaired-captions")
    data.manifest["encoder"] = "one that was downloaded"
    larger = upgrades.LARGER._replace(flags={"lora-rank": 2})
    monkeypatch.setattr(upgrades, "LARGER", larger)
    monkeypatch.setattr(choice, "tune_lookup", lambda *_: ({}, None))
    monkeypatch.setattr(
        choice,
        "held_out_score",
        lambda job, *_: Interval(gain if "lora-rank" in job.overrides else 1, 0, 9),
    )
    deadline = minutes and time.monotonic() + 60 * minutes
    overrides = {"pretrained-model": str(tiny_model()), "cpu": True}
    found = choice.choose_recipe(
        Job(data, tmp_path, tmp_path / "s", overrides, None, deadline, True)
    )
    assert (found.recipe, found.flags) == ("pretrained", larger.flags if taken else {})

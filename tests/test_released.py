"""What earlier releases offered and stored keeps working."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from importlib import import_module
from operator import itemgetter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fairseq_fsic import Captioner
from fairseq_fsic.api.reviewing import take_in
from fairseq_fsic.cli.main import fsic as group
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.relinking import relink
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.drafts import without_draft
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.settings import Teaching
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.recipes import NAMES
from tests.commands import ROOT, checkpoint, fsic
from tests.project.folders import QUICK, history, item_of, rewrite, rows_of, swap, without

STORED = ROOT / "tests" / "fixtures" / "version1"
FLAGS = json.loads((ROOT / "tests" / "fixtures" / "released-flags.json").read_text())
IMPORTS = {  # all that their docs offered
    "": """
        learn models prepare train training_command evaluate caption export suggest score report
        compare review serve Captioner Caption CaptionedImage Comparison Evaluation Exported
        Interval Prepared Progress Suggestion Trained InputError TrainingError Decoder
        DecoderSettings LayeredDecoder RecurrentDecoder State register_decoder Term TermSettings
        Step Lesson register_term register_labeller register_scorer setting
    """,
    ".testing": "check_decoder DecoderError",
    ".encoders.backbones": "Backbone",
}
NO_LONGER_CUT = ("--max-tokens", "--max-caption-length")
REMOVED = ("--pseudo-search", "--pseudo-temperature", "agreement", "advantage")  # see the changelog
TINY_BASE = {"pretrained_model": "model", "precision": "float32"}
SECOND = ROOT / "tests" / "fixtures" / "version2"


@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module):
    found = import_module(f"fairseq_fsic{module}")
    assert [name for name in IMPORTS[module].split() if not hasattr(found, name)] == []


def test_commands_keep_their_flags_and_defaults():
    assert set(FLAGS["recipes"]) <= set(NAMES)
    for command, flags in FLAGS["fsic"].items():
        options = {o: p for p in group.commands[command].params for o in p.opts + p.secondary_opts}
        for flag, default in flags.items():
            assert (
                default in (None, "")
                or flag in (*NO_LONGER_CUT, "--java-timeout")  # which now waits longer
                or (command, flag) == ("evaluate", "--split")  # test, where there is such a split
                or options[flag].default in (default, (default,))
            ), flag
        assert flags.keys() <= options.keys()


@pytest.mark.parametrize("arch", FLAGS["architectures"])
def test_fairseq_train_keeps_our_flags_with_their_defaults_and_choices(arch):
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    base = "data --task few_shot_caption --criterion self_distillation --optimizer fsic_adam"
    parser = options.get_training_parser()
    parsed = options.parse_args_and_arch(parser, [*base.split(), "--arch", arch])
    cfg = convert_namespace_to_omegaconf(parsed)
    values = {**cfg.task, **cfg.model, **cfg.criterion, **cfg.optimizer}
    helps = {flag: action.help for action in parser._actions for flag in action.option_strings}
    for flag, (default, *choices) in (
        FLAGS["fairseq-train"] | FLAGS["architectures"][arch]
    ).items():
        if flag in REMOVED:
            continue
        assert values[flag[2:].replace("-", "_")] == (0 if flag in NO_LONGER_CUT else default), flag
        assert all(choice in helps[flag] for choice in choices if choice not in REMOVED), flag


@pytest.mark.parametrize("model", ["checkpoint_last.pt", "export"])
@pytest.mark.parametrize("recipe", [".", "aligned", "paper"])
def test_stored_models_give_the_same_captions(recipe, model, tmp_path):
    folder, results = STORED / recipe, tmp_path / "results.json"
    fsic("evaluate", folder / model, folder / "data", "--out", results)
    wanted = json.loads((folder / "results.json").read_text())
    found, captioner = json.loads(results.read_text()), Captioner.load(folder / model)
    assert captioner.caption(folder / "test-0.png") == [found[0]["caption"]]
    # The search no longer stops too early and the reranker counts a caption's end, which changes
    # one choice of each model that reranks.
    changed = [i for i, result in enumerate(wanted) if result != found[i]]
    assert len(found) == len(wanted) and len(changed) == (recipe != "paper")
    data = PreparedData(folder / "data")
    ranked = list(captioner.stored(data, data.split("test").rows, 32))
    assert all(wanted[i]["caption"] in [one.text for one in ranked[i]] for i in changed)


@pytest.mark.parametrize("recipe", ["aligned", "paper"])
def test_stored_runs_resume_with_the_same_losses(recipe, tmp_path):
    shutil.copy(STORED / recipe / "checkpoint_last.pt", tmp_path)
    run = json.loads((STORED / recipe / "resumed.json").read_text())
    flags = [*run["flags"].split(), "--max-update", int(run["losses"][-1]["num_updates"])]
    fsic("train", STORED / recipe / "data", "--save-dir", tmp_path, *flags)
    for found, wanted in zip(read_history(tmp_path)["train_inner"], run["losses"], strict=True):
        if recipe == "aligned" and "loss_pairs" not in wanted:
            # The self-critical reward has since been corrected. Release 0.3 gives this.
            wanted |= {"loss": -0.0073, "loss_images": -0.0073}
        same = wanted.keys()
        assert wanted.keys() <= found.keys()
        assert [found[key] for key in same] == pytest.approx([wanted[key] for key in same], 1e-3)


def test_a_stored_fast_run_resumes(tmp_path):
    shutil.copy(STORED / "checkpoint_last.pt", tmp_path)
    flags = "--recipe fast --width 16 --max-update 202 --log-interval 1 --cpu".split()
    fsic("train", STORED / "data", "--save-dir", tmp_path, *flags)
    assert [stats["num_updates"] for stats in read_history(tmp_path)["train_inner"]] == [201, 202]


@pytest.fixture
def second(tmp_path, monkeypatch):
    """A copy, in which the images have to be found again."""
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "project"))
    files = {file_digest(file): str(file) for file in Path("scenes/images").resolve().iterdir()}
    assert relink(PreparedData("data"), files, Path("scenes/images"))


@pytest.mark.parametrize("model", ["run", "export"])
@pytest.mark.parametrize("recipe", ["fast", "lookup", "best"])
def test_models_of_version_2_give_the_same_captions(second, recipe, model):
    decoding = ["--pretrained-model", "model", "--precision", "float32"]
    fsic("evaluate", f"{recipe}/{model}", "data", "--out", "results.json", *decoding)
    wanted = json.loads(Path(recipe, "results.json").read_text())
    assert json.loads(Path("results.json").read_text()) == wanted
    (found,) = fsic(
        "caption", f"{recipe}/{model}", "scenes/images/test-0.png", "--json", *decoding
    ).json
    assert found["caption"] == wanted[0]["caption"]


def stored_with_candidates(model, results):
    captioner = Captioner.load(model, **TINY_BASE)
    stored = json.loads(Path(results).read_text())
    images = [f"scenes/images/{one['image_id']}" for one in stored]
    found = captioner.candidates(images, captioner.search.beam)
    return zip((one["caption"] for one in stored), found, strict=True)


@pytest.mark.parametrize("model", ["run", "export"])
def test_a_pretrained_model_of_version_2_still_draws_its_captions(second, model):
    for caption, found in stored_with_candidates(f"pretrained/{model}", "pretrained/results.json"):
        assert caption in [one.text for one in found]


# That release left a pretrained model's control tokens out of its softmax.
@pytest.mark.parametrize(("recipe", "tolerance"), [("fast", 2e-3), ("pretrained", 1e-2)])
def test_runs_of_version_2_resume_with_the_same_losses(second, recipe, tolerance):
    run = json.loads(Path(recipe, "resumed.json").read_text())
    flags = [*run["flags"].split(), "--max-update", int(run["losses"][-1]["num_updates"])]
    fsic("train", "data", "--save-dir", f"{recipe}/run", *flags)
    for found, wanted in zip(
        read_history(Path(recipe, "run"))["train_inner"], run["losses"], strict=True
    ):
        assert {key: found[key] for key in wanted} == pytest.approx(wanted, tolerance)


def test_a_token_store_of_version_1_spares_the_tower(second):
    place, date = Path("model").resolve(), Path("model/model.safetensors").stat().st_mtime_ns
    key = hashlib.sha256(json.dumps([str(place), None, date]).encode()).hexdigest()[:16]
    next(Path("data/tokens-1").iterdir()).rename(f"data/tokens-1/{key}")
    shutil.rmtree("scenes")
    fsic("evaluate", "best/run", "data", "--pretrained-model", "model", "--out", "results.json")
    assert Path("results.json").read_text() == Path("best/results.json").read_text()


@pytest.mark.parametrize("model", ["fast/run", "best/export"])
def test_a_stored_model_is_exported_without_its_captions(second, model):
    fsic("export", model, "--out", "again", "--pretrained-model", "model")
    assert not [name for name in load_file("again/model.safetensors") if "memory" in name]
    assert Captioner.load("again").caption("scenes/images/test-0.png")[0]


def test_a_run_goes_on_with_the_settings_that_its_recipe_had(tmp_path):
    """The recipe `fast` of that release had another learning rate than this file gives it."""
    (recipe := tmp_path / "changed.yaml").write_text(
        "extends: fast\nflags: {width: 99, lr: 0.5, cell: maxout}"
    )
    (run := tmp_path / "run").mkdir()
    began = torch.load(shutil.copy(STORED / "checkpoint_last.pt", run))["cfg"]
    fsic(
        "train",
        STORED / "data",
        "--save-dir",
        run,
        "--recipe",
        recipe,
        "--max-update",
        202,
        "--cpu",
    )
    now = checkpoint(run)["cfg"]
    assert (now["model"]["width"], now["optimization"]["lr"]) == (16, began["optimization"]["lr"])


@pytest.fixture
def third(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND.with_name("version3"), tmp_path / "moved"))
    for name in ("scenes", "model"):
        shutil.copytree(SECOND / name, name)


def assert_same_captions(model, results, *flags):
    fsic("evaluate", model, "data", "--out", "found.json", "--precision", "float32", *flags)
    assert Path("found.json").read_text() == Path(results).read_text()


@pytest.mark.parametrize("model", ["run", "export", "exported again"])
def test_models_of_version_3_give_the_same_captions(third, model):
    moved = ["--pretrained-model", "model"]
    for recipe in ("fast", "taught") if model == "exported again" else ():
        fsic("export", f"{recipe}/run", "--out", f"{recipe}/{model}", "--with-captions", *moved)
    assert_same_captions(f"fast/{model}", "fast/results.json")
    if model != "exported again":  # a new export has one adapter
        assert_same_captions(f"taught/{model}", "taught/plain-results.json", "--no-rerank", *moved)
    # The stored caption still has the best score, but an unfinished one now comes last.
    for caption, found in stored_with_candidates(f"taught/{model}", "taught/results.json"):
        assert max(found, key=lambda one: one.score).text == caption


def test_runs_of_version_3_resume(third):
    wanted = json.loads(Path("fast/resumed.json").read_text())["losses"]
    fsic("train", "data", "--save-dir", "fast/run", "--cpu", "--max-update", 43)
    for found, stats in zip(
        read_history(Path("fast/run"))["train_inner"][-3:], wanted, strict=True
    ):
        assert {key: found[key] for key in stats} == pytest.approx(stats, 2e-3)
    flags = ["--cpu", "--pretrained-model", "model", "--max-update", 7]
    fsic("train", "data", "--save-dir", "taught/run", *flags)
    assert "loss_labelled" in read_history(Path("taught/run"))["train_inner"][-1]


def test_a_project_of_learn_of_version_1_opens_whole(third):
    def stored():
        return {file: file.read_bytes() for file in Path("learned").rglob("*.pt")}

    before, image = stored(), "scenes/images/unpaired-0.png"
    assert [Captioner.load(f"learned/{name}").interface.learned for name in ("run", ".")] == [
        frozenset(checkpoint(Path("learned/run-2"))["task_state"]["learned"].split())
    ] * 2
    assert len(Captioner.load("learned/run-1").interface.learned) == 8
    assert (
        fsic("evaluate", "learned", "--json").json["images"] == 4
        and fsic("caption", "learned", image).out
    )
    command = "learn scenes/images --test scenes/test.csv --pairs scenes/pairs.csv --out learned"
    fsic(*command.split(), "--encoder", "pixels", "--recipe", "lookup")
    mine = [row for row in rows_of(Path("learned/captions.csv")) if row["written_by"] == "person"]
    assert len(mine) == 32 + 16 + 2 and stored().items() >= before.items()
    assert {row["image"]: row["caption"] for row in mine if "unpaired" in row["image"]} == {
        "unpaired-0.png": "corrected in the first round",
        "unpaired-1.png": "corrected and not yet learned",
    }


def opened_with(folder, *pairs):
    take_in(project := Project(Path(folder)), project.folder, Teaching(pairs=[*pairs] or None))
    return project


def test_the_same_captions_in_one_row_are_not_new_to_an_old_project(third):
    grouped = {}
    for row in rows_of(Path("scenes/pairs.csv")):
        grouped.setdefault(row["image"], []).append(row["caption"])
    rows = [{"image": name, "caption": texts} for name, texts in grouped.items()]
    (file := Path("scenes/pairs.json")).write_text(json.dumps(rows))
    project = opened_with("learned", file)
    entries = project.entries(item for item in project.store.items() if item.name in grouped)
    assert {entry.name: entry.captions for entry in entries} == grouped
    assert not project.store.count("disputed")


def test_a_review_project_of_version_1_opens_whole(third):
    Path("scenes/images/pairs-0.png").rename("scenes/images/renamed.png")
    Path("reviewed/project.sqlite").touch()  # as an upgrade that was killed leaves it
    project = opened_with("reviewed", Path("scenes/pairs.csv"))
    entries = {entry.name: entry for entry in project.entries(project.store.items("NOT missing"))}
    assert len(entries) == 40 and len(entries["renamed.png"].captions) == 4
    assert sum(len(entry.captions) for entry in entries.values()) == 32 + 1
    assert not project.store.count("disputed")
    assert item_of(project, "test-1.png").skipped
    assert sum(bool(item.cells[ONLY].drafts) for item in project.store.items()) == 24
    assert history(project, "test-0.png") == ["a first try", "typed on the page"]
    assert Captioner.load("reviewed").caption("scenes/images/test-2.png")[0]


@pytest.fixture
def fourth(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND.with_name("version4"), tmp_path / "moved"))
    for name in ("scenes", "model"):
        shutil.copytree(SECOND / name, name)


@pytest.mark.parametrize("model", ["run", "export"])
@pytest.mark.parametrize("recipe", ["fast", "lookup"])
def test_models_of_version_4_give_the_same_captions(fourth, recipe, model):
    assert_same_captions(f"{recipe}/{model}", f"{recipe}/results.json")


@pytest.mark.parametrize("model", ["project", "export"])
def test_a_model_of_paragraphs_of_version_4_keeps_its_likelihoods_and_its_form(fourth, model):
    """That release also steered its search to the last phrase. Without that, it gives these."""
    shop = Captioner.load(f"shop/{model}", rerank=False, beam=1, **TINY_BASE)
    images, context = ["shop/photos/test-0.png", "shop/photos/test-1.png"], [{"colour": "blue"}, {}]
    found = [own[0] for own in shop.candidates(images, context=context)]
    assert [one.log_probability for one in found] == pytest.approx([-168.19, -168.24], abs=0.02)
    for one, stored in zip(found, json.loads(Path("shop/results.json").read_text()), strict=True):
        assert one.text.split(", ")[::2] == stored.split(", ")[::2]


def test_a_run_of_version_4_resumes(fourth):
    wanted = json.loads(Path("fast/resumed.json").read_text())["losses"]
    fsic("train", "data", "--save-dir", "fast/run", "--cpu", "--max-update", 43)
    history = read_history(Path("fast/run"))["train_inner"]
    for found, stats in zip(history[-3:], wanted, strict=True):
        assert {key: found[key] for key in stats} == pytest.approx(stats, 2e-3)


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_project_of_version_2_opens_whole_with_its_pending_corrections(fourth, renumbered):
    before = rows_of(table := Path("shop/project/captions.csv"))
    pending, accepted = before[9], before[10]
    pending |= {"written_by": "person", "confidence": "", "draft": ""}
    accepted |= {"written_by": "person", "confidence": "", "draft": ""}
    accepted |= {"doubtful": "", "accepted": ""}
    if renumbered:
        swap(Path("shop/photos"), "test-3.png", "unpaired-1.png")
        swap(Path("shop/photos"), "pairs-0.png", "pairs-4.png")
        for first, second in ((9, 11), (0, 4)):
            one, other = before[first], before[second]
            one["image"], other["image"] = other["image"], one["image"]
    for _ in range(2):
        write_catalogue(project := opened_with("shop/project", Path("shop/shop.csv")))
        after = [without(row, "row_key") for row in rows_of(table)]
        assert sorted(after, key=itemgetter("image")) == sorted(before, key=itemgetter("image"))
    assert history(project, "test-1.png") == ["a first try", "typed on the page"]
    assert item_of(project, "test-0.png").context == {"sku": "009", "colour": "blue"}
    assert not without_draft(project, project.author())


def test_a_tutors_project_of_version_2_keeps_its_drafts_and_its_tutor(fourth):
    before = rows_of(table := Path("tutored/project/captions.csv"))
    write_catalogue(project := opened_with("tutored/project"))
    assert [without(row, "row_key") for row in rows_of(table)] == before
    tutor = project.current().tutor
    assert (tutor.model, tutor.prompt) == ("big", "Be brief.")
    assert not without_draft(project, project.author())
    assert save_sidecars(project, True) == {"written": 0, "current": 6, "removed": 0, "kept": 0}


@pytest.mark.parametrize("folder", ["shop/project", "tutored/project"])
def test_a_dry_run_upgrades_nothing(fourth, folder):
    before = {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
    fsic("learn", Path(folder).with_name("photos"), "--out", folder, *QUICK, "--dry-run")
    assert {file: file.read_bytes() for file in before} == before


def test_a_column_of_version_2_that_is_called_like_ours_keeps_its_correction(fourth):
    with closing(sqlite3.connect("shop/project/project.sqlite")) as db, db:
        for table, column in (("facts", "value"), ("seen", "value"), ("items", "cells")):
            db.execute(f"UPDATE {table} SET {column} = replace({column}, '\"sku\"', '\"remark\"')")
    for file, name in (
        ("shop/shop.csv", b"remark"),
        ("shop/project/captions.csv", b"given_remark"),
    ):
        Path(file).write_bytes(Path(file).read_bytes().replace(b"sku", name))
    rewrite(Path(file), lambda row: {"given_remark": "new"} if row["colour"] == "blue" else None)
    project = opened_with("shop/project", Path("shop/shop.csv"))
    assert item_of(project, "test-0.png").columns == {"remark": "new", "colour": "blue"}

"""What earlier releases offered and stored keeps working."""

import hashlib
import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fairseq_fsic import Captioner
from fairseq_fsic.api.reviewing import take_in
from fairseq_fsic.cli.main import fsic as group
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.project.project import Project
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.recipes import NAMES
from tests.commands import ROOT, checkpoint, fsic, inputs
from tests.project.folders import rows_of

STORED = ROOT / "tests" / "fixtures" / "version1"
FLAGS = json.loads((ROOT / "tests" / "fixtures" / "released-flags.json").read_text())
IMPORTS = {  # all that their docs named
    "": "Captioner Decoder DecoderSettings InputError State register_decoder setting",
    ".testing": "check_decoder DecoderError",
    ".assembly.objective": "TERM_TYPES",
    ".core.decoder": "Decoder LayeredDecoder",
    ".core.terms.term": "Term",
    ".decoders.recurrent": "RecurrentDecoder",
    ".encoders.backbones": "Backbone",
    ".retrieval.sources": "KINDS Source build_source",
}
NO_LONGER_CUT = ("--max-tokens", "--max-caption-length")
REMOVED = ("--pseudo-search", "--pseudo-temperature", "agreement", "advantage")  # see the changelog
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
                default is None
                or flag in NO_LONGER_CUT
                or (command, flag) == ("evaluate", "--split")  # test, where there is such a split
                or options[flag].default in (default, [default])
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
    ranked = captioner.stored(data, data.split("test").rows, 32)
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
    printed = fsic("prepare", *inputs(Path("scenes")), "--encoder", "pixels", "--out", "data").err
    assert "already prepared" in printed and "moved" in printed


@pytest.mark.parametrize("model", ["run", "export"])
@pytest.mark.parametrize("recipe", ["fast", "lookup", "pretrained", "best"])
def test_models_of_version_2_give_the_same_captions(second, recipe, model):
    decoding = ["--pretrained-model", "model", "--precision", "float32"]
    fsic("evaluate", f"{recipe}/{model}", "data", "--out", "results.json", *decoding)
    wanted = json.loads(Path(recipe, "results.json").read_text())
    assert json.loads(Path("results.json").read_text()) == wanted
    (found,) = fsic(
        "caption", f"{recipe}/{model}", "scenes/images/test-0.png", "--json", *decoding
    ).json
    assert found["caption"] == wanted[0]["caption"]


@pytest.mark.parametrize("recipe", ["fast", "pretrained"])
def test_runs_of_version_2_resume_with_the_same_losses(second, recipe):
    run = json.loads(Path(recipe, "resumed.json").read_text())
    flags = [*run["flags"].split(), "--max-update", int(run["losses"][-1]["num_updates"])]
    fsic("train", "data", "--save-dir", f"{recipe}/run", *flags)
    for found, wanted in zip(
        read_history(Path(recipe, "run"))["train_inner"], run["losses"], strict=True
    ):
        assert {key: found[key] for key in wanted} == pytest.approx(wanted, 2e-3)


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


@pytest.mark.parametrize("model", ["run", "export", "exported again"])
@pytest.mark.parametrize("results", ["fast/results", "taught/results", "taught/plain-results"])
def test_models_of_version_3_give_the_same_captions(third, results, model):
    recipe, moved = Path(results).parent, ["--pretrained-model", "model"]
    if model == "exported again":
        fsic("export", recipe / "run", "--out", recipe / model, "--with-captions", *moved)
    flags = [*moved, "--precision", "float32", *["--no-rerank"] * ("plain" in results)]
    fsic("evaluate", recipe / model, "data", "--out", "found.json", *flags)
    assert Path("found.json").read_text() == Path(f"{results}.json").read_text()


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
    assert len(mine) == 32 + 16 + 2 and stored().items() > before.items()
    assert {row["image"]: row["caption"] for row in mine if "unpaired" in row["image"]} == {
        "unpaired-0.png": "corrected in the first round",
        "unpaired-1.png": "corrected and not yet learned",
    }


def test_the_same_captions_in_one_row_are_not_new_to_an_old_project(third):
    grouped = {}
    for row in rows_of(Path("scenes/pairs.csv")):
        grouped.setdefault(row["image"], []).append(row["caption"])
    rows = [{"image": name, "caption": texts} for name, texts in grouped.items()]
    (file := Path("scenes/pairs.json")).write_text(json.dumps(rows))
    take_in(project := Project(Path("learned")), project.folder, [file], [], {})
    items = [item for item in project.store.items() if item.name in grouped]
    assert [(item.name, item.captions) for item in items] == [*grouped.items()]
    assert not project.store.count("other_version NOT NULL")


def test_a_review_project_of_version_1_opens_whole(third):
    Path("scenes/images/pairs-0.png").rename("scenes/images/renamed.png")
    project = Project(Path("reviewed"))
    take_in(project, project.folder, [Path("scenes/pairs.csv")], [], {})
    items = {item.name: item for item in project.store.items("NOT missing")}
    assert len(items) == 40 and len(items["renamed.png"].captions) == 4
    assert sum(len(item.captions) for item in project.store.items("NOT missing")) == 32 + 1
    assert not project.store.count("other_version NOT NULL")
    assert items["test-1.png"].skipped and project.store.count("drafts != '[]'") == 24
    history = project.store.query(
        "SELECT caption FROM edits WHERE item = ?", items["test-0.png"].id
    )
    assert [row["caption"] for row in history] == ["a first try", "typed on the page"]
    assert Captioner.load("reviewed").caption("scenes/images/test-2.png")[0]

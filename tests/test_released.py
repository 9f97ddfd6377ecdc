"""What version 0.1 offered and stored keeps working."""

import json
import shutil
from importlib import import_module

import pytest
import torch

from fairseq_fsic import Captioner
from fairseq_fsic.cli.main import fsic as group
from fairseq_fsic.recipes import NAMES
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.logs import read_history
from tests import tiny
from tests.commands import ROOT, fsic

STORED = ROOT / "tests" / "fixtures" / "version1"
FLAGS = json.loads((ROOT / "tests" / "fixtures" / "released-flags.json").read_text())
IMPORTS = {
    "": "Captioner Decoder DecoderSettings InputError State register_decoder setting",
    ".testing": "check_decoder DecoderError",
    ".captioner": "Caption Captioner",
    ".core.batches": "Images Packed pack",
    ".core.bridge": "Bridge Material",
    ".core.decoder": "Decoder LayeredDecoder State select",
    ".core.distillation": "DistillationSettings confidence distillation_loss pseudo_captions",
    ".core.inversion": "InversionSettings refine",
    ".core.model": "CaptionModel ModelSettings",
    ".core.objective": "Batch Objective ObjectiveSettings TERMS draw_student",
    ".core.search": "Hypotheses Search search",
    ".core.sources": "Noise SourceSettings build_source",
    ".core.space": "FeatureSpace",
    ".core.teachers": "MeanTeachers",
    ".criterions.self_distillation": "SelfDistillationCriterion",
    ".data.dataset": "PreparedData",
    ".decoders.recurrent": "RecurrentDecoder",
    ".description": "Interface build_model",
    ".encoders.store": "FeatureStore",
    ".optimizer": "FsicAdam",
    ".symbols": "BOS EOS PAD UNK",
}


@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module):
    found = import_module(f"fairseq_fsic{module}")
    assert [name for name in IMPORTS[module].split() if not hasattr(found, name)] == []


def test_commands_keep_their_flags_and_defaults():
    assert set(FLAGS["recipes"]) <= set(NAMES)
    for command, flags in FLAGS["fsic"].items():
        options = {o: p for p in group.commands[command].params for o in p.opts + p.secondary_opts}
        for flag, default in flags.items():
            assert default is None or options[flag].default in (default, [default]), flag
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
        assert values[flag[2:].replace("-", "_")] == default, flag
        assert all(choice in helps[flag] for choice in choices), flag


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
        # The self-critical reward has since been corrected, in its search and its endings.
        same = wanted.keys() if recipe == "paper" or "loss_pairs" in wanted else ["num_updates"]
        assert wanted.keys() <= found.keys()
        assert [found[key] for key in same] == pytest.approx([wanted[key] for key in same], 1e-3)


def test_a_stored_fast_run_resumes(tmp_path):
    shutil.copy(STORED / "checkpoint_last.pt", tmp_path)
    flags = "--recipe fast --width 16 --max-update 202 --log-interval 1 --cpu".split()
    fsic("train", STORED / "data", "--save-dir", tmp_path, *flags)
    assert [stats["num_updates"] for stats in read_history(tmp_path)["train_inner"]] == [201, 202]


def test_the_objective_still_takes_the_fitted_parts():
    from fairseq_fsic.core.objective import Objective, ObjectiveSettings

    model, batch, found = tiny.model(dtype=torch.float32), tiny.batch(torch.float32), []
    batch = batch._replace(text=torch.randn(4, tiny.FEATURES))
    settings = {"inner_steps": 1, "lambda_retrieved": 1.0, "pseudo_features": "text"}
    released = Objective(ObjectiveSettings(**settings), bridge=tiny.fitted(), seed=0)
    for forward in (released, tiny.objective(**settings).forward):
        torch.manual_seed(0)
        found.append(forward(model, batch, 5))
    torch.testing.assert_close(*found)

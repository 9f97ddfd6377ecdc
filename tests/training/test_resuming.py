"""What a run keeps when it is stopped, and what it goes on with."""

import shutil
import sys

import pytest
import torch

from fairseq_fsic import training_command
from fairseq_fsic.models.checkpoint import updates_done
from fairseq_fsic.training.logs import read_history
from tests.commands import TINY, assert_same_weights, call, checkpoint, fsic, refused
from tests.training.plans import flags_of, plan_of

KILLED = """
import os, sys, fairseq
from fairseq_cli import train
from fairseq_fsic.tasks import trainer_patches
from fairseq_fsic.tasks.few_shot_caption import FewShotCaptionTask as Task

if sys.argv.pop(1) == "validation":
    Task.valid_step = lambda *_: os._exit(9)
else:
    trainer_patches.SECONDS, step = 0, Task.train_step
    Task.train_step = lambda *a, **k: os._exit(9) if k["update_num"] == 3 else step(*a, **k)
train.cli_main()
"""


@pytest.mark.parametrize(("when", "kept"), [("validation", 5), ("training", 3)])
def test_a_run_that_is_killed_before_its_only_validation_has_a_checkpoint(
    data, tmp_path, when, kept
):
    flags, run = [*TINY, "--updates-per-epoch", "6"], tmp_path / "run"
    command = training_command(
        data, run, recipe="paper-small", flags=flags_of(flags[1:]) | {"cpu": True}
    )
    call(sys.executable, "-c", KILLED, when, *command[command.index(str(data)) :], status=9)
    assert updates_done(checkpoint(run)) == kept
    for folder in (run, tmp_path / "whole"):
        assert (
            "at update 6"
            in fsic("train", data, "--recipe", "paper-small", "--save-dir", folder, *flags).out
        )
    assert_same_weights(run, tmp_path / "whole")


def test_a_run_keeps_its_flags_though_its_recipe_changes(data, tmp_path):
    recipe, run = tmp_path / "own.yaml", tmp_path / "run"
    recipe.write_text("extends: fast\nflags: {width: 16, max-update: 4, warmup-updates: 1}")
    fsic("train", data, "--save-dir", run, "--recipe", recipe, "--max-update", 2, "--dropout", 0.1)
    recipe.write_text("extends: fast\nflags: {width: 32, lr: 1}")
    fsic("train", data, "--save-dir", run)
    state = checkpoint(run)
    assert (state["cfg"]["model"]["width"], state["cfg"]["model"]["dropout"]) == (16, 0.1)
    assert (updates_done(state), state["cfg"]["optimization"]["lr"]) == (4, [0.005])


def test_a_budget_that_saved_nothing_rules_nothing(data, tiny_model, tmp_path):
    command = [
        "train",
        data,
        "--recipe",
        "pretrained",
        "--pretrained-model",
        tiny_model(),
        "--save-dir",
        tmp_path,
    ]
    command += ["--scale", 1, "--lesson-images", 0]
    refused(*command, "--time-budget", 0.01, "--decode-beam", 0)
    printed = fsic(*command, "--time-budget", 600, "--decode-beam", 2).err
    assert "is cut" not in printed and updates_done(checkpoint(tmp_path)) == 18


def test_other_weights_are_refused_and_the_same_ones_may_move(data, scenes, tiny_model, tmp_path):
    model, other = (shutil.copytree(tiny_model(), tmp_path / name) for name in ("model", "other"))
    with (other / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"\0\0\x80\x40")
    run = tmp_path / "run"
    command = [
        "train",
        data,
        "--recipe",
        "pretrained",
        "--save-dir",
        run,
        "--decode-beam",
        2,
        "--max-update",
    ]
    fsic(*command, 1, "--pretrained-model", model)
    assert "other weights" in refused(*command, 2, "--pretrained-model", other)
    fsic(*command, 2, "--pretrained-model", moved := model.rename(tmp_path / "moved"))
    shutil.copy(other / "model.safetensors", moved)
    assert "other weights" in refused(*command, 3)
    assert "other weights" in refused("caption", run, scenes / "images" / "test-0.png")


@pytest.mark.parametrize("source", ["run", "export"])
def test_continuing_takes_the_earlier_models_base_and_adapter(data, tiny_model, tmp_path, source):
    flags = ["--pretrained-model", tiny_model(), "--lora-rank", 2, "--lr", 0.05, "--scale", 0.2]
    fsic(
        "train",
        data,
        "--recipe",
        "pretrained",
        "--save-dir",
        tmp_path / "run",
        *flags,
        "--decode-beam",
        2,
    )
    fsic("export", tmp_path / "run", "--out", tmp_path / "export", "--no-score")
    again = ["--finetune-from-model", tmp_path / source, "--lr", 1e-9, "--decode-beam", 2]
    fsic("train", data, "--save-dir", tmp_path / "next", *again)
    before, after = (checkpoint(tmp_path / name)["model"] for name in ("run", "next"))
    name = "core.teachers.members.0.adapter.1"
    assert before[name].abs().max() > 0.01 and read_history(tmp_path / "next")["valid"]
    torch.testing.assert_close(
        after[name], before[name], atol=0.02 if source == "run" else 1e-6, rtol=0
    )


def test_ones_own_recipe_keeps_its_flags_on_a_stand_in(data, tmp_path):
    (recipe := tmp_path / "own.yaml").write_text("extends: distilled\nflags: {width: 7}")
    flags = plan_of(data, tmp_path / "run", recipe).last.flags
    assert (flags["width"], flags["retrieve-by"]) == (7, "predicted")

import shlex
import shutil
import subprocess
import sys

import pytest
import torch

from fairseq_fsic.training.logs import read_history
from tests.commands import (
    ROOT,
    TINY,
    assert_same_weights,
    call,
    checkpoint,
    fsic,
    generate,
    inputs,
    refused,
)


def train(data, run, *flags, recipe="paper-small", **options):
    return fsic("train", data, "--recipe", recipe, "--save-dir", run, *TINY, *flags, **options)


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [("paper-small", "--update-freq 2 --num-workers 2"), ("fast", "--arch fsic_transformer")],
)
def test_stopping_and_resuming_equals_never_stopping(data, tmp_path, recipe, flags):
    train(data, tmp_path / "whole", *flags.split(), "--max-update", 7, recipe=recipe)
    for updates in (2, 3, 7, 7):  # within an epoch, at its end, the rest, and once too often
        train(data, tmp_path / "parts", *flags.split(), "--max-update", updates, recipe=recipe)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_the_run_keeps_logs_and_the_best_checkpoint(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    history = read_history(run)
    ciders = [stats["cider"] for stats in history["valid"]]
    assert {"loss_pairs", "loss_captions", "loss_retrieved"} <= history["train_inner"][0].keys()
    assert checkpoint(run, "best")["extra_state"]["val_loss"] == max(ciders) > 100
    assert history["valid"][-1]["best_cider"] == max(ciders)
    board = EventAccumulator(str(run / "tensorboard" / "valid")).Reload().Scalars("cider")
    assert [event.value for event in board] == pytest.approx(ciders)


@pytest.mark.parametrize(("after", "best"), [(0, 3), (4, 6)])
def test_an_early_checkpoint_need_not_stay_the_best(data, tmp_path, after, best):
    flags = ["--best-after-updates", after]
    train(data, tmp_path, *flags, "--max-update", 3)
    state = checkpoint(tmp_path)
    state["extra_state"]["best"] = 1000.0  # a score that no later validation can beat
    torch.save(state, tmp_path / "checkpoint_last.pt")
    assert f"at update {best}." in train(data, tmp_path, *flags).out
    assert checkpoint(tmp_path, "best")["optimizer_history"][-1]["num_updates"] == best


def test_resuming_with_other_data_or_another_model_is_refused(data, scenes, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for name, flags in (("vocabulary", "--vocabulary words"), ("cropped", "--crop")):
        other = tmp_path / f"data{len(name)}"
        fsic("prepare", *inputs(scenes), "--encoder", "pixels", *flags.split(), "--out", other)
        message = refused("train", other, "--save-dir", copy)
        assert name in message.split("Error: cannot resume")[1]
    assert "holds another model" in train(data, copy, status=2).err
    assert "not trained with --width 8" in refused("train", data, "--save-dir", copy, "--width", 8)
    assert_same_weights(run, copy)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--restore-file missing.pt", "missing.pt: there is no such checkpoint"),
        ("--confidence high", "--confidence is 'high', but must be one of"),
        ("--no-such-flag", "there is no option --no-such-flag"),
        ("--pseudo-features text", "no text embeddings"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(data, tmp_path, flags, message):
    printed = train(data, tmp_path / "run", *flags.split(), status=2).err
    assert message in printed and "Traceback" not in printed
    assert not (tmp_path / "run").exists()


def test_checking_flags_leaves_a_programs_logging_alone():
    program = """import logging
from fairseq_fsic.training.flags import refuse_unknown
refuse_unknown({"seed": 2})
assert not logging.root.handlers and logging.root.level == logging.WARNING"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_pairs_alone_with_no_validation_set_and_a_time_budget(scenes, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    without = ("valid", "unpaired-images", "unpaired-captions")
    fsic("prepare", *inputs(scenes, *without), "--encoder", "pixels", "--out", data)
    printed = fsic("train", data, "--save-dir", run, "--time-budget", 0.01, "--arch", "fsic_nic")
    assert "(recipe fast)" in printed.err and "the schedule is cut" in printed.err
    assert "No score" in printed.out and "CIDEr" not in printed.out


def test_a_decoder_from_outside_the_package_trains_and_generates(data, tmp_path):
    package = shutil.copytree(ROOT / "examples" / "gru_decoder", tmp_path / "my_decoder")
    run, source = tmp_path / "run", package / "__init__.py"
    source.write_text(source.read_text().replace('"gru"', '"own"'))  # other tests register "gru"
    train(data, run, "--user-dir", package, "--arch", "own", "--gru-layers", 2, "--log-interval", 1)
    assert "core.students.0.gru.weight_ih_l1" in checkpoint(run)["model"]
    assert {"loss_images", "loss_captions"} <= read_history(run)["train_inner"][-1].keys()
    assert len(generate(data, run / "checkpoint_best.pt", user_dir=package, cwd=tmp_path)) == 9
    evaluate = [sys.executable, "-m", "fairseq_fsic", "evaluate", run, data, "--json"]
    assert "--user-dir" in call(*evaluate, status=2).err
    assert call(*evaluate, "--user-dir", package).json["images"] == 9


def test_the_docs_show_that_very_decoder():
    source = (ROOT / "examples" / "gru_decoder" / "__init__.py").read_text()
    assert source in (ROOT / "docs" / "how-to" / "extend.md").read_text()


@pytest.mark.parametrize(
    ("arch", "recipe"),
    [("fsic_att2in2", "paper"), ("fsic_updown", "fast"), ("fsic_transformer", "paper-small")],
)
def test_attention_decoders_train_on_a_grid(scenes, tmp_path, arch, recipe):
    data, run = tmp_path / "data", tmp_path / "run"
    fsic("prepare", *inputs(scenes), "--encoder", "pixels", "--grid", 2, "--out", data)
    printed = train(data, run, "--arch", arch, recipe=recipe).err
    assert ("--vocabulary words" in printed) == (recipe == "paper")
    assert len(generate(data, run / "checkpoint_best.pt")) == 9


WATCH_RANKS = """
import os, sys, torch
from fairseq_cli import train
from fairseq_fsic.criterions.self_distillation import WeightedSum

seen, forward = {"images": []}, WeightedSum.forward
def watched(self, model, batch, update):
    seen["images"].append(batch.images.features.sum((1, 2)).tolist())
    seen["model"] = model
    return forward(self, model, batch, update)
WeightedSum.forward = watched
folder = sys.argv.pop(1)
train.cli_main()
torch.save([seen["model"].state_dict(), seen["images"]], f"{folder}/rank{os.environ['RANK']}")
"""


def test_two_processes_train_validate_and_resume(data, tmp_path):
    (script := tmp_path / "watch.py").write_text(WATCH_RANKS)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--standalone",
    ]

    def launch(run, updates):
        flags = ["--max-update", updates, "--distributed-backend", "gloo", "--dry-run"]
        flags += ["--batch-size-valid", 3]
        command = shlex.split(train(data, run, *flags).out)
        command = command[command.index(str(data)) :]
        return call(*torchrun, "--local-addr", "127.0.0.1", "--", script, tmp_path, *command).out

    printed = launch(tmp_path / "whole", 5)
    (first, seen), (second, other) = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len({image for batch in seen[:3] + other[:3] for image in batch}) == 2 * 3 * 4
    assert '"valid_images": "9"' in printed  # 3 batches for 2 ranks, so one got a dummy
    for updates in (2, 5):
        launch(tmp_path / "parts", updates)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_an_unknown_recipe_or_data_set_is_named(data, tmp_path):
    assert "no recipe 'quick'" in refused(
        "train", data, "--recipe", "quick", "--save-dir", tmp_path
    )
    assert "not a prepared data set" in refused("train", tmp_path, "--save-dir", tmp_path)

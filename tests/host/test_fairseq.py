"""fairseq's own commands, and its traps."""

import re
import shutil
import sys

import pytest
import torch
from omegaconf import OmegaConf

from fairseq_fsic import Captioner
from fairseq_fsic.common import host
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.recipes import recipe_flags
from tests import commands
from tests.commands import ROOT, TINY, call, checkpoint, fsic, generate, refused


@pytest.mark.parametrize(
    ("flags", "decoding", "nbest"),
    [
        ("", {}, 1),
        ("--no-rerank --beam 3 --nbest 3 --lenpen 0", {"rerank": False, "beam": 3, "lenpen": 0}, 3),
        ("--members 1 --batch-size 4 --post-process sentencepiece", {"members": "1"}, 1),
    ],
)
def test_generate_agrees_with_the_captioner(data, run, flags, decoding, nbest):
    prepared = PreparedData(data)
    found = Captioner.load(run, "cpu", **decoding).stored(
        prepared, prepared.split("test").rows, nbest
    )
    printed = generate(data, run / "checkpoint_best.pt", "--cpu", *flags.split())
    assert printed == [[caption.text for caption in image] for image in found]


def test_generate_samples_without_repeats(data, run):
    flags = "--sampling --beam 4 --nbest 4 --sampling-topk 3 --no-repeat-ngram-size 1 --max-len-b 5"
    printed = generate(
        data, run / "checkpoint_best.pt", *flags.split(), "--decode-with", "students"
    )
    assert all(len(image) == 4 for image in printed) and any(len(set(i)) > 1 for i in printed)
    for words in (text.split() for image in printed for text in image):
        assert len(set(words)) == len(words) <= 5


def test_a_bare_fairseq_train_with_an_older_optimiser(data, tmp_path):
    command = [*commands.fairseq_command("train"), data, "--save-dir", tmp_path]
    command += "--user-dir fairseq_fsic --task few_shot_caption --arch fsic_nic".split()
    command += ["--criterion", "self_distillation"]
    call(*command, *TINY, "--optimizer", "sgd", "--lr", 0.1, cwd=ROOT)
    assert checkpoint(tmp_path)["optimizer_history"][-1]["num_updates"] == 6
    assert len(generate(data, tmp_path / "checkpoint_best.pt")) == 9


def test_the_hydra_config_trains_the_recipe_that_it_names(data, tmp_path):
    command = [sys.executable, "-m", "fairseq_cli.hydra_train", "--config-name", "paper-tiny"]
    command += ["--config-dir", ROOT / "examples" / "hydra", f"task.data={data}"]
    shorter = ["optimization.max_update=2", "criterion.caption_warmup_updates=1"]
    user_dir = f"common.user_dir={host.PACKAGE}"
    call(*command, *shorter, user_dir, f"checkpoint.save_dir={tmp_path}", cwd=tmp_path)
    groups = checkpoint(tmp_path)["cfg"]
    used = {
        name.replace("_", "-"): value
        for group in ("dataset", "task", "model", "criterion", "optimizer")
        for name, value in groups[group].items()
    }
    wanted = recipe_flags("paper-tiny") | {"max-update": 2, "caption-warmup-updates": 1}
    assert wanted.pop("arch") == groups["model"]["_name"]
    assert [wanted.pop("lr")] == used["lr"]
    assert {name: used[name] for name in wanted} == wanted
    assert len(generate(data, tmp_path / "checkpoint_best.pt")) == 9


def test_patience_stops_when_cider_no_longer_rises(data, tmp_path):
    flags = [*TINY, "--lr", 0, "--max-update", 30, "--patience", 2]
    fsic("train", data, "--recipe", "paper-tiny", "--save-dir", tmp_path, *flags)
    assert [stats["num_updates"] for stats in read_history(tmp_path)["valid"]] == [3, 6, 9]


def test_checkpoints_can_be_averaged(scenes, run, tmp_path):
    """As by fairseq's average_checkpoints.py, which its wheel leaves out."""
    state, images = checkpoint(run), sorted((scenes / "images").glob("test-*"))
    for name, tensor in state["model"].items():
        total = tensor + tensor + tensor
        state["model"][name] = total / 3 if total.is_floating_point() else total // 3
    torch.save(state, tmp_path / "mean.pt")
    wanted = Captioner.load(run / "checkpoint_last.pt").caption(images)
    assert Captioner.load(tmp_path / "mean.pt").caption(images) == wanted


def test_validate_and_interactive_and_from_pretrained_agree_with_fsic(data, scenes, run):
    from fairseq_fsic.models.fairseq_model import FewShotCaptionModel

    flags = [data, "--user-dir", host.PACKAGE, "--task", "few_shot_caption", "--cpu"]
    flags += ["--path", run / "checkpoint_best.pt"]
    printed = call(*commands.fairseq_command("validate"), *flags, "--log-format", "json")
    wanted = max(stats["cider"] for stats in read_history(run)["valid"])
    found = re.search(r'cider": "([\d.]+)', printed.out + printed.err)
    assert float(found[1]) == pytest.approx(wanted, abs=0.01) and wanted > 0

    image = scenes / "images" / "test-0.png"
    (caption,) = FewShotCaptionModel.from_pretrained(str(run)).caption([image])
    command = [sys.executable, "-m", "fairseq_cli.interactive", *flags]
    assert re.findall(r"^D-0\t\S+\t(.*)$", call(*command, input=f"{image}\n").out, re.M) == [
        caption
    ]


@pytest.mark.parametrize(
    "imports",
    [
        "fairseq, fairseq_fsic",
        "fairseq_fsic, fairseq",
        "fairseq_fsic.models.fairseq_model, fairseq",
        "fairseq_fsic.tasks.config, fairseq",
    ],
)
def test_either_import_order_registers_the_plugin(imports, tmp_path):
    code = f"import {imports}; print('fsic_updown' in fairseq.models.ARCH_MODEL_REGISTRY)"
    assert call(sys.executable, "-c", code, cwd=tmp_path).out == "True\n"


def test_fairseq_train_imports_nothing_of_the_tutor_the_project_or_the_web(data, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairseq_cli.train", data, *TINY]
    command += "--user-dir fairseq_fsic --task few_shot_caption --arch fsic_nic".split()
    imported = re.findall(r"\| +([\w.]+)$", call(*command, "--save-dir", tmp_path).err, re.M)
    ours = {name.split(".")[1] for name in imported if name.startswith("fairseq_fsic.")}
    assert ours >= {"tasks", "criterions", "models"}
    assert not ours & {"tutor", "project", "web", "api", "captioners"}
    assert not {"fastapi", "httpx2", "uvicorn", "transformers"} & set(imported)


def test_help_loads_nothing_heavy():
    code = (
        "import sys, fairseq_fsic.cli.main; print({'torch', 'fairseq', 'numpy'} & set(sys.modules))"
    )
    assert call(sys.executable, "-c", code).out == "set()\n"


def test_without_fairseq_the_install_command_is_printed(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "find_spec", lambda name: None)
    assert "pip install --no-deps fairseq==0.12.2" in refused("demo", "--out", tmp_path / "demo")
    assert not (tmp_path / "demo").exists()


@pytest.mark.parametrize("style", ["coupled", "decoupled"])
def test_the_optimiser_clips_elements_and_decays_as_asked(style):
    from fairseq_fsic.tasks.optimizer import FsicAdam

    settings = {"lr": [0.1], "weight_decay": 0.5, "decay_style": style, "clip_value": 0.1}
    weight = torch.nn.Parameter(torch.tensor([-1.0, 1.0]))
    weight.grad = torch.tensor([3.0, 0.0])
    FsicAdam(OmegaConf.create(settings), [weight]).step()
    # Adam's first step is the rate times the sign; clipped, 3 no longer outweighs the decay.
    assert weight.tolist() == pytest.approx([-0.9, 0.9] if style == "coupled" else [-1.05, 0.95])


def test_a_failed_copy_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    from fairseq.file_io import PathManager

    def half_a_copy(source, target):
        target.write_text("ne")
        raise OSError("No space left on device")

    (last := tmp_path / "checkpoint_last.pt").write_text("old")
    monkeypatch.setattr(shutil, "copyfile", half_a_copy)
    with pytest.raises(OSError, match="No space"):
        PathManager.copy("checkpoint_best.pt", str(last), overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

"""Whole runs through fairseq on a GPU, in each precision."""

import math
from functools import cache

import numpy as np
import pytest
import torch

from fairseq_fsic import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.logs import read_history
from tests.commands import checkpoint, fsic, generate, inputs
from tests.preparation.test_given_features import stored, write_matrix

pytestmark = pytest.mark.gpu
ALL = (
    "--batch-size 3 --unpaired-image-batch-size 4 --unpaired-caption-batch-size 4"
    " --teacher-alpha 0.9 --warmup-updates 0"
    " --caption-warmup-updates 0 --lambda-ramp-updates 0 --pseudo-beam 2 --decode-beam 2"
    " --decode-max-len 4 --updates-per-epoch 1 --max-valid-images 2 --log-interval 1 --dropout 0"
)
RECIPES = {
    "paper-tiny": "--width 16 --ensemble-size 2 --inner-steps 7 --inner-lr 0.01 --cuda-graphs on",
    "fast": "--width 16",
    "aligned": "--width 16 --distill-after-updates 1",
    "pretrained": "--lambda-images 0.1 --lambda-retrieved 0.1 --lambda-captions 0.1"
    " --max-unpaired-images 4 --distill-after-updates 1 --lesson-images 0"
    " --fp16-init-scale 128",  # a step that overflowed would go on to another batch
}


def adams_gradient(run):
    """After one update, Adam's first moment is a tenth of the gradient that it was given."""
    states = checkpoint(run)["last_optimizer_state"]["state"].values()
    return 10 * torch.cat([state["exp_avg"].cpu().flatten() for state in states])


def assert_one_step_of_equation_3(before, after):
    teachers = [name for name in after if name.startswith("core.teachers.members.")]
    for teacher in teachers:
        student = after[teacher.replace("teachers.members", "students")].float()
        torch.testing.assert_close(after[teacher], 0.9 * before[teacher] + 0.1 * student)
    assert not all(torch.equal(after[teacher], before[teacher]) for teacher in teachers)


@pytest.fixture(scope="module")
def own_data(data, scenes, tmp_path_factory):
    """With a text side, which is perfect for the pairs and random for the rest."""
    folder, images, random = tmp_path_factory.mktemp("text"), stored(data), np.random.default_rng(0)
    corpus = (scenes / "unpaired-captions.txt").read_text().splitlines()
    texts = {line: random.random(len(images["test-0.png"])) for line in corpus}
    for entry in PreparedData(data).parts["train"].entries:
        texts |= dict.fromkeys(entry.captions, images[entry.name])
    given = ["--features", data, "--text-features", write_matrix(folder / "texts.npy", texts)]
    fsic("prepare", *inputs(scenes), *given, "--out", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def train(own_data, tiny_model):
    def train(run, recipe, flags):
        words = f"--recipe {recipe} {ALL} {RECIPES[recipe]} {flags}".split()
        words += ["--pretrained-model", tiny_model()] if recipe == "pretrained" else []
        return fsic("train", own_data, "--save-dir", run, *words).err

    return train


@pytest.fixture(scope="module")
def first_update(train, tmp_path_factory):
    @cache
    def first_update(recipe, precision):
        run = tmp_path_factory.mktemp("run")
        assert "the CPU" not in train(run, recipe, f"{precision} --max-update 1")
        return run, adams_gradient(run)

    return first_update


@pytest.mark.parametrize("precision", ["", "--autocast bf16", "--amp", "--fp16"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_adam_gets_float32s_gradient_and_the_run_resumes_and_captions(
    train, first_update, scenes, recipe, precision
):
    (run, gradient), exact = first_update(recipe, precision), first_update(recipe, "")[1]
    assert (gradient - exact).norm() < 0.05 * exact.norm()

    before = checkpoint(run)["model"]
    train(run, recipe, f"{precision} --max-update 2")
    assert_one_step_of_equation_3(before, checkpoint(run)["model"])
    history = read_history(run)
    for kind in ("train_inner", "valid"):
        assert [math.isfinite(stats["loss"]) for stats in history[kind]] == [True, True]
    assert Captioner.load(run, "cuda").caption(scenes / "images" / "test-0.png")


@pytest.mark.parametrize("precision", ["amp", "fp16"])
def test_steps_that_overflow_do_not_move_the_teachers(train, first_update, tmp_path, precision):
    earlier = first_update("fast", "")[0]
    flags = f"--{precision} --fp16-init-scale {2**24} --max-update 1 --reset-optimizer"
    train(tmp_path, "fast", f"{flags} --restore-file {earlier / 'checkpoint_last.pt'}")
    assert "overflow detected" in (tmp_path / "train.log").read_text()
    assert_one_step_of_equation_3(checkpoint(earlier)["model"], checkpoint(tmp_path)["model"])


def test_a_trained_model_captions_alike_on_the_cpu(data, scenes, run):
    images = [scenes / "images" / f"test-{i}.png" for i in range(9)]
    on_cpu = Captioner.load(run, "cpu").caption(images)
    assert Captioner.load(run, "cuda").caption(images) == on_cpu
    assert generate(data, run / "checkpoint_best.pt") == [[text] for text in on_cpu]
    assert len(generate(data, run / "checkpoint_best.pt", "--fp16")) == 9


def test_bf16_fills_the_gpu_and_sees_what_float32_sees(first_update, scenes):
    run, images = first_update("pretrained", "")[0], sorted(scenes.glob("images/test-*"))[:3]
    exact, full = (Captioner.load(run, "cuda", precision=name) for name in ("auto", "bf16"))
    assert [one.raw_images.tower.batch_size > 1 for one in (exact, full)] == [False, True]
    wanted, found = (
        torch.stack([r.tokens for r in next(one.raw_images.read(images, 3)).requests]).float()
        for one in (exact, full)
    )
    assert (found - wanted).norm() < 0.05 * wanted.norm() and all(full.caption(images))

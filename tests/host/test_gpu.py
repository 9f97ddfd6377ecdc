import math

import pytest
import torch

from fairseq_fsic import Captioner
from fairseq_fsic.assembly.objective import ObjectiveSettings, build_objective
from fairseq_fsic.core.batches import Batch, Images, pack
from fairseq_fsic.core.inversion import InversionSettings, refine
from fairseq_fsic.training.logs import read_history
from tests import tiny
from tests.commands import TINY, checkpoint, fsic, generate

pytestmark = pytest.mark.gpu
ON_GPU = [flag for flag in TINY if flag != "--cpu"]


@pytest.mark.parametrize("arch", tiny.ARCHS)
def test_losses_and_gradients_equal_the_cpus(arch):
    model, batch, found = tiny.model(arch), tiny.batch(), []
    settings = ObjectiveSettings(
        pseudo_beam=3, inner_steps=11, cuda_graphs="on", pseudo_sigma=0.0, inner_lr=0.1
    )
    for device in ("cpu", "cuda", "cuda"):
        moved = Batch(*(part if part is None else part.to(device) for part in batch))
        loss, terms = build_objective(settings, 1).forward(model.to(device), moved, 3000)
        found.append((terms, torch.autograd.grad(loss, list(model.students.parameters()))))
    for on_gpu in found[1:]:
        torch.testing.assert_close(on_gpu, found[0], check_device=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arch", tiny.SHIPPED)
@pytest.mark.parametrize("bf16", [False, True])
def test_graphs_equal_plain_launches_and_neither_waits_for_the_gpu(arch, bf16):
    model = tiny.model(arch, dtype=torch.float32).cuda()
    for count in (5, 9):
        start, captions = (
            tiny.images(count, torch.float32).to("cuda"),
            pack(tiny.captions(count).cuda()),
        )
        torch.cuda.set_sync_debug_mode("error")
        try:
            with torch.autocast("cuda", torch.bfloat16, bf16):
                settings = [InversionSettings(10, 0.1, cuda_graphs=mode) for mode in ("on", "off")]
                replayed, launched = (
                    refine(model.teachers, start, captions, s)[0] for s in settings
                )
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(replayed, launched)
        assert not torch.equal(replayed, start.features)


def test_each_replay_draws_new_dropout():
    model = tiny.model(dtype=torch.float32, dropout=0.5).cuda()
    start, captions = Images(torch.zeros(4, 1, tiny.FEATURES).cuda()), pack(tiny.captions(4).cuda())
    runs = [
        refine(model.teachers, start, captions, InversionSettings(12, cuda_graphs="on"))[0]
        for _ in range(2)
    ]
    assert not torch.equal(*runs)


@pytest.mark.parametrize("recipe", ["paper-small", "fast"])
@pytest.mark.parametrize("precision", ["", "--autocast bf16", "--amp", "--fp16"])
def test_one_update_moves_the_teachers_by_equation_3(data, tmp_path, recipe, precision):
    # At this scale the first steps overflow, and a skipped step must not move the teachers.
    scale = ["--fp16-init-scale", 2**20] if precision in ("--amp", "--fp16") else []
    flags = [
        *ON_GPU,
        *precision.split(),
        *scale,
        "--inner-steps",
        7,
        "--cuda-graphs",
        "on",
        "--teacher-alpha",
        0.99,
    ]
    flags += ["--save-interval-updates", 1, "--log-interval", 1, "--updates-per-epoch", 100]
    fsic("train", data, "--recipe", recipe, "--save-dir", tmp_path, *flags)
    before, after = (checkpoint(tmp_path, f"1_{update}")["model"] for update in (4, 5))
    for m in range(2):
        teacher, student = (
            f"core.teachers.members.{m}.output.weight",
            f"core.students.{m}.output.weight",
        )
        wanted = 0.99 * before[teacher] + 0.01 * after[student]
        torch.testing.assert_close(after[teacher], wanted, rtol=0, atol=1e-7)
        assert not torch.equal(after[teacher], before[teacher])
    assert all(math.isfinite(stats["loss"]) for stats in read_history(tmp_path)["train_inner"])


def test_a_model_trained_on_the_gpu_resumes_and_captions_alike_on_the_cpu(data, scenes, tmp_path):
    for updates in (40, 80):
        flags = f"--width 32 --scale 0.1 --lr 0.02 --max-update {updates} --num-workers 2".split()
        fsic("train", data, "--recipe", "fast", "--save-dir", tmp_path, *flags)
    images = [scenes / "images" / f"test-{i}.png" for i in range(9)]
    on_cpu = Captioner.load(tmp_path, "cpu").caption(images)
    assert Captioner.load(tmp_path, "cuda").caption(images) == on_cpu
    assert generate(data, tmp_path / "checkpoint_best.pt") == [[text] for text in on_cpu]
    assert len(generate(data, tmp_path / "checkpoint_best.pt", "--fp16")) == 9

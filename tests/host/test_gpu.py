import pytest
import torch
from fairseq import options

from fairseq_fsic.criterions.inner_loop import InversionSettings, refine
from fairseq_fsic.criterions.losses import logit_distance, summed_loss
from fairseq_fsic.kernels.devices import default_device
from fairseq_fsic.models.batches import Batch, Images, pack
from fairseq_fsic.tasks.config import DEFAULTS
from tests import standin, tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("arch", tiny.ARCHS)
def test_losses_and_gradients_equal_the_cpus(arch):
    if standin.WANTED and arch not in (*tiny.SHIPPED, "fsic_fairseq_transformer"):
        pytest.skip("torch's own recurrent layers need real CUDA")
    model, batch, found = tiny.model(arch), tiny.batch(), []
    graphs = "off" if arch in tiny.FAIRSEQS else "on"
    objective = tiny.objective(
        1, pseudo_beam=3, inner_steps=11, cuda_graphs=graphs, pseudo_sigma=0.0, inner_lr=0.1
    )
    for device in ("cpu", "cuda", "cuda"):
        moved = Batch(*(part if part is None else part.to(device) for part in batch))
        loss, terms = objective.forward(model.to(device), moved, 3000)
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


def test_distillation_survives_half_precision_on_the_first_stair_of_lambda():
    torch.manual_seed(0)
    head, rows = torch.nn.Linear(16, 9488).cuda(), torch.randn(8, 16).cuda()
    target, weights = torch.randn(8, 9488).cuda().log_softmax(1), torch.ones(8).cuda()
    # At the paper's sizes: M lambda_x / 98 stairs, and a mean over 2,500 tokens and the words.
    factor = DEFAULTS["fp16_init_scale"] * 3 * 0.1 / 98 / (2500 * 9488)
    found = []
    for dtype in (torch.float32, torch.float16):
        own = rows.to(dtype).requires_grad_()
        loss = summed_loss(own, head.to(dtype), logit_distance(target.__getitem__, weights))
        found.append(torch.autograd.grad(factor * loss, own)[0].float())
    assert (found[1] - found[0]).norm() < 0.02 * found[0].norm()


def test_a_card_that_is_older_than_torchs_kernels_is_left_alone(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 6))
    assert default_device(None).type == "cuda"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    assert default_device(None).type == "cpu" and "sm_75" in caplog.text
    words = "data --task few_shot_caption --criterion self_distillation".split()
    assert options.parse_args_and_arch(options.get_training_parser(), words).cpu

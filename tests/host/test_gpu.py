import pytest
import torch
from fairseq_fsic.criterions.objective import build_objective

from fairseq_fsic.criterions.extra_terms import ObjectiveSettings
from fairseq_fsic.criterions.inner_loop import InversionSettings, refine
from fairseq_fsic.models.batches import Batch, Images, pack
from tests import standin, tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("arch", tiny.ARCHS)
def test_losses_and_gradients_equal_the_cpus(arch):
    if standin.WANTED and arch not in tiny.SHIPPED:
        pytest.skip("torch's own recurrent layers need real CUDA")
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

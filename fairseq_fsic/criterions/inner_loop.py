"""Pseudo features by gradient descent through the teachers (Eq. 6 and 7)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_fsic.common.settings import setting
from fairseq_fsic.criterions.losses import chunks, likelihood_gradient, through_head
from fairseq_fsic.kernels.graphs import run_in_turn
from fairseq_fsic.kernels.products import fixed_weights
from fairseq_fsic.models.batches import Images, Packed
from fairseq_fsic.models.decoder import Decoder, select
from fairseq_fsic.models.ensemble import MeanTeachers, widen
from fairseq_fsic.models.frozen_readers import frozen_reader

# The released code averages over its batch of 250 captions, and the step size depends on that.
REFERENCE_BATCH = 250
RMSPROP_DECAY = 0.9


@dataclass
class InversionSettings:
    inner_steps: int = setting(100, "N, the gradient steps on each pseudo feature", least=0)
    inner_lr: float = setting(1.0, "size of the gradient steps on a pseudo feature", least=0)
    inner_scale: str = setting(
        "fixed",
        "--inner-lr and --pseudo-sigma hold as given, or are fitted to the features' size",
        choices=("fixed", "fitted"),
    )
    inner_optimizer: str = setting(
        "rmsprop", "optimiser of the inner loop", choices=("rmsprop", "adagrad")
    )
    inner_loss: str = setting(
        "mean", "how the inner loop's loss reduces tokens", choices=("mean", "sum")
    )
    inner_dropout: str = setting(
        "on", "the teachers' dropout in the inner loop", choices=("on", "off")
    )
    cuda_graphs: str = setting(
        "off", "replay the inner loop as CUDA graphs on a GPU", choices=("on", "off")
    )


def refine(
    teachers: MeanTeachers,
    start: Images,
    captions: Packed,
    settings: InversionSettings,
    projected: bool = False,
) -> Images:
    """Take N steps from `start` towards features under which the teachers write `captions`."""
    if not settings.inner_steps:
        return start
    z = widen(start.features).detach().clone().requires_grad_()
    squares, decay = torch.zeros_like(z), z.new_zeros(())  # the first step has no past to decay
    mean_length = len(captions.targets) / len(z)
    scale = 1 / (REFERENCE_BATCH * mean_length) if settings.inner_loss == "mean" else 1.0

    @torch.no_grad()
    def descend(gradient: Tensor) -> None:
        gradient = gradient * scale
        if settings.inner_optimizer == "adagrad":
            denominator = squares.addcmul_(gradient, gradient).sqrt().add_(1e-10)
        else:
            denominator = squares.lerp_(gradient.square(), 1 - decay).add(1e-8).sqrt_()
            decay.fill_(RMSPROP_DECAY)
        z.addcdiv_(gradient, denominator, value=-settings.inner_lr)

    def step_through(teacher: Decoder) -> Callable[[], None]:
        read, head = frozen_reader(teacher, captions), teacher.head()

        def step() -> None:
            # Given z itself, autocast would take it for a weight and reuse its first cast.
            images = start._replace(features=z.clone())
            state = teacher.start_projected(*images[:2]) if projected else teacher.begin(images)
            rows = read(select(state, captions.image))
            with torch.no_grad():
                to_rows = torch.empty_like(rows)
                for chunk in chunks(rows, head):
                    logits, backward = through_head(rows[chunk], head)
                    gradient = likelihood_gradient(logits, captions.targets[chunk])
                    to_rows[chunk] = backward(gradient)[0]
            descend(torch.autograd.grad(rows, z, to_rows)[0])

        return step

    dropout = settings.inner_dropout == "on"
    # cuDNN's recurrent layers, which other people's decoders use, have no backward in eval mode.
    cudnn = torch.backends.cudnn.flags(enabled=False)
    with torch.enable_grad(), teachers.dropout(dropout), cudnn, fixed_weights(teachers):
        steps = [step_through(teacher) for teacher in list(teachers)[: settings.inner_steps]]
        run_in_turn(steps, settings.inner_steps, z.is_cuda and settings.cuda_graphs == "on")
    return start._replace(features=z.detach())

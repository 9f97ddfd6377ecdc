"""Losses over the vocabulary, computed a chunk of tokens at a time.

Each loss states its gradient with respect to the logits. The gradient is carried through the
output layer at once, so no [tokens, vocabulary] tensor outlives its chunk.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.kernels.products import usual_rows
from fairseq_fsic.models.ensemble import widen

# Given a chunk's logits and its rows, return the summed loss and its gradient to the logits.
TokenLoss = Callable[[Tensor, slice], tuple[Tensor, Tensor]]
Target = Callable[[slice], Tensor]  # the log-probabilities to imitate at some rows

# On a CPU, just under the 32 MB above which glibc maps new memory for every tensor.
CHUNK_LOGITS = {"cpu": 7 * 2**20, "cuda": 2**26}


def vocabulary_size(rows: Tensor, head: nn.Module | None) -> int:
    return getattr(head, "out_features", None) or logits_of(rows[:1], head).size(1)


def chunks(rows: Tensor, head: nn.Module | None) -> Iterator[slice]:
    vocabulary = vocabulary_size(rows, head)
    count = -(-len(rows) * vocabulary // CHUNK_LOGITS.get(rows.device.type, 2**24))
    size = usual_rows(-(-len(rows) // count))
    return (slice(start, start + size) for start in range(0, len(rows), size))


def logits_of(rows: Tensor, head: nn.Module | None) -> Tensor:
    """The head is None for a decoder whose rows are logits already."""
    return rows if head is None else head(rows)


def through_head(
    rows: Tensor, head: nn.Module | None, parameters: Sequence[Tensor] = ()
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]:
    """The logits, and a function from their gradient to those of the rows and `parameters`."""
    with torch.enable_grad():
        rows = rows.detach().requires_grad_()
        logits = logits_of(rows, head)
    return logits.detach(), lambda gradient: torch.autograd.grad(
        logits, [rows, *parameters], gradient.to(logits.dtype), materialize_grads=True
    )


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, head: nn.Module | None, loss: TokenLoss, rows: Tensor, *parameters: Tensor
    ) -> Tensor:
        total = widen(rows.new_zeros(()))
        to_rows = torch.empty_like(rows)
        to_head: list[Tensor] = []
        for chunk in chunks(rows, head):
            logits, backward = through_head(rows[chunk], head, parameters)
            value, gradient = loss(widen(logits), chunk)
            total += value
            to_rows[chunk], *found = backward(gradient)
            to_head = (
                [a + b for a, b in zip(to_head, found, strict=True)]
                if to_head
                else [*map(widen, found)]
            )
        ctx.save_for_backward(to_rows, *to_head)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # In half precision, a small scale would round to zero before it multiplies.
        return None, None, *(widen(gradient) * scale for gradient in ctx.saved_tensors)


def summed_loss(rows: Tensor, head: nn.Module | None, loss: TokenLoss) -> Tensor:
    """The sum of `loss` over what `Decoder.read` returned, differentiable."""
    parameters = [] if head is None else [p for p in head.parameters() if p.requires_grad]
    return _SummedLoss.apply(head, loss, rows, *parameters)


def likelihood_gradient(logits: Tensor, targets: Tensor) -> Tensor:
    """The gradient of the summed cross entropy, without its value."""
    probs = logits.softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    return probs.scatter_add_(1, targets[:, None], probs.new_full((len(probs), 1), -1))


def cross_entropy(
    targets: Tensor, weights: Tensor | None = None, smoothing: float = 0
) -> TokenLoss:
    def loss(logits: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        log_probs, target = logits.log_softmax(1), targets[rows, None]
        values = -(1 - smoothing) * log_probs.gather(1, target)[:, 0]
        if smoothing:
            values -= smoothing * log_probs.mean(1)
        gradient = log_probs.exp_()
        if smoothing:
            gradient -= smoothing / logits.size(1)
        gradient.scatter_add_(1, target, gradient.new_full(target.shape, smoothing - 1))
        if weights is None:
            return values.sum(), gradient
        return _weighted(values, gradient, weights[rows])

    return loss


def logit_distance(target: Target, weights: Tensor) -> TokenLoss:
    """Half the squared difference of centred log-probabilities, summed over the vocabulary."""

    def loss(logits: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        gap = logits - target(rows)  # centring makes logits and log-probabilities the same
        gap -= gap.mean(1, keepdim=True)
        return _weighted(torch.linalg.vector_norm(gap, dim=1).square() / 2, gap, weights[rows])

    return loss


def probability_distance(target: Target, weights: Tensor) -> TokenLoss:
    """The squared difference of probabilities, summed over the vocabulary."""

    def loss(logits: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        probs = logits.softmax(1)
        gap = probs - target(rows).exp()
        gradient = 2 * probs * (gap - (gap * probs).sum(1, keepdim=True))
        return _weighted(gap.square().sum(1), gradient, weights[rows])

    return loss


def divergence(target: Target, weights: Tensor) -> TokenLoss:
    """KL(target || student)."""

    def loss(logits: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        log_probs, wanted = logits.log_softmax(1), target(rows)
        probs = wanted.exp()
        values = (probs * (wanted - log_probs)).sum(1)
        return _weighted(values, log_probs.exp_().sub_(probs), weights[rows])

    return loss


def _weighted(values: Tensor, gradient: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    return (values * weights).sum(), gradient.mul_(weights[:, None])

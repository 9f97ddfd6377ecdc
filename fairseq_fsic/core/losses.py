"""Losses over the vocabulary, computed a chunk of tokens at a time.

Each loss states its gradient with respect to the logits. The gradient is carried through the
output layer at once, so no [tokens, vocabulary] tensor outlives its chunk.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.core.ensemble import widen

# Given a chunk's logits and its rows, return the summed loss and its gradient to the logits.
TokenLoss = Callable[[Tensor, slice], tuple[Tensor, Tensor]]
Target = Callable[[slice], Tensor]  # the log-probabilities to imitate at some rows

# On a CPU, just under the 32 MB above which glibc maps new memory for every tensor.
CHUNK_LOGITS = {"cpu": 7 * 2**20, "cuda": 2**26}


def chunks(rows: Tensor, head: nn.Linear | None) -> Iterator[slice]:
    vocabulary = rows.size(1) if head is None else head.out_features
    count = -(-len(rows) * vocabulary // CHUNK_LOGITS.get(rows.device.type, 2**24))
    size = -(-len(rows) // count)
    return (slice(start, start + size) for start in range(0, len(rows), size))


def logits_of(rows: Tensor, head: nn.Linear | None) -> Tensor:
    """The head is None for a decoder whose rows are logits already."""
    return rows if head is None else head(rows)


def through_head(gradient: Tensor, head: nn.Linear | None, dtype: torch.dtype) -> Tensor:
    """From the logits' gradient to that of the rows."""
    return gradient if head is None else gradient.to(dtype) @ head.weight


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, head: nn.Linear | None, loss: TokenLoss, rows: Tensor, *parameters: Tensor
    ) -> Tensor:
        total = widen(rows.new_zeros(()))
        to_rows = torch.empty_like(rows)
        to_head = [torch.zeros_like(parameter, dtype=total.dtype) for parameter in parameters]
        for chunk in chunks(rows, head):
            value, gradient = loss(widen(logits_of(rows[chunk], head)), chunk)
            total += value
            to_rows[chunk] = through_head(gradient, head, rows.dtype)
            if to_head:
                to_head[0] += gradient.to(rows.dtype).T @ rows[chunk]
            if to_head[1:]:
                to_head[1] += gradient.sum(0)
        ctx.save_for_backward(to_rows, *to_head)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in ctx.saved_tensors)


def summed_loss(rows: Tensor, head: nn.Linear | None, loss: TokenLoss) -> Tensor:
    """The sum of `loss` over what `Decoder.read` returned, differentiable."""
    parameters = [] if head is None else head.parameters()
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

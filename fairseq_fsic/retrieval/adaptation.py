"""Correcting an encoder's text side for the user's domain, as far as the pairs bear it out."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.retrieval.memory import CaptionMemory, nearest
from fairseq_fsic.retrieval.space import unit

RIDGES = (64.0, 16.0)  # each weighs as much as that many captions
FOLDS = 5
NEIGHBOURS = 32
MOST_KEYS = 10_000


class Correction(NamedTuple):
    matrix: Tensor  # [D, D], to multiply a caption's direction by
    pair_cosine: float  # the mean cosine between held-out captions, corrected, and their images


def fit_correction(memory: CaptionMemory, images: Tensor, owners: Tensor) -> Correction | None:
    """The correction that retrieves best for held-out images, if it clearly beats none.

    The memory's keys are directions. Its caption i describes the direction `images[owners[i]]`.
    """
    if len(images) < 2 * FOLDS:
        return None
    plain = _held_out(memory, images, owners, None)[0]
    trials = {ridge: _held_out(memory, images, owners, ridge) for ridge in RIDGES}
    ridge = max(RIDGES, key=lambda ridge: float(trials[ridge][0].mean()))
    scores, cosine = trials[ridge]
    gains = scores.new_zeros(len(images))
    gains.scatter_reduce_(0, owners, scores - plain, "mean", include_self=False)
    if gains.mean() <= 2 * gains.std() / len(gains) ** 0.5:
        return None
    return Correction(ridge_map(memory.keys[: len(owners)], images[owners], ridge), cosine)


def ridge_map(captions: Tensor, images: Tensor, ridge: float) -> Tensor:
    """Ridge regression between directions [N, D], shrunk towards a multiple of the identity."""
    identity = torch.eye(captions.size(1))
    prior = (captions * images).sum(1).mean() * identity
    gram = captions.T @ captions + ridge * identity
    return prior + torch.linalg.solve(gram, captions.T @ (images - captions @ prior))


def _held_out(
    memory: CaptionMemory, images: Tensor, owners: Tensor, ridge: float | None
) -> tuple[Tensor, float]:
    """Each paired caption's CIDEr-D against what its image retrieves, and the mean cosine."""
    paired, scores, cosines = torch.arange(len(owners)), torch.zeros(len(owners)), []
    unpaired = torch.arange(len(owners), len(memory.keys))
    unpaired = unpaired[:: 1 + len(unpaired) // MOST_KEYS]
    for fold in range(FOLDS):
        held, kept = paired[owners % FOLDS == fold], paired[owners % FOLDS != fold]
        rows, queries = torch.cat([kept, unpaired]), images[owners[held]]
        keys, own = memory.keys[rows], memory.keys[held]
        if ridge is not None:
            matrix = ridge_map(memory.keys[kept], images[owners[kept]], ridge)
            keys, own = unit(keys @ matrix), unit(own @ matrix)
        found = rows[nearest(queries, keys, NEIGHBOURS)]
        cider = memory.cider(memory.tokens[found].long(), memory.tokens[held, None].long())
        scores[held] = cider.mean((1, 2))
        cosines.append((own * queries).sum(1))
    return scores, float(torch.cat(cosines).mean())

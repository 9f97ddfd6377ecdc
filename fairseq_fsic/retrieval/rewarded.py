"""Distillation on unpaired images that teaches a student the reranker's taste.

The reward needs no reference: it is the score that the reranker would give the caption.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Images, pack_beams
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.search import search
from fairseq_fsic.core.terms.images import UnpairedImages
from fairseq_fsic.core.terms.term import Step, total


class RewardedImages(UnpairedImages):
    """The paper's term, with a self-critical loss as one more kind of distillation."""

    def loss(self, step: Step) -> Tensor:
        if self.settings.distillation != "self-critical":
            return super().loss(step)
        model, images, beam = step.model, self.images(step), self.settings.pseudo_beam
        return total(
            [
                factor * self_critical_loss(model, model.student(m), images.select(rows), beam)
                for m, rows, factor in self.shares(step, len(images.features))
            ]
        )


def self_critical_loss(model: Any, student: Decoder, images: Images, beam: int) -> Tensor:
    """Raise the captions in the student's beam that beat its mean reward, and lower the rest.

    After Rennie et al. (2017).
    """
    features = model.for_decoding(images)
    with _as_in_decoding(student):
        options = replace(model.default_search(), beam=beam)
        found = search(model.ensemble([student]), features, options)
        torch.clear_autocast_cache()  # weights that the search cast may carry no gradient
        captions = pack_beams(found.tokens)
        rows = student.read(features, captions)
    rewards = model.reward(found.tokens, images).masked_fill(found.scores.isneginf(), torch.nan)
    advantages = (rewards - rewards.nanmean(1, keepdim=True)).flatten()
    loss = losses.cross_entropy(captions.targets, advantages[captions.caption])
    return losses.summed_loss(rows, student.head(), loss) / len(rows)


@contextmanager
def _as_in_decoding(student: Decoder) -> Iterator[None]:
    """Without dropout, and without cuDNN, whose recurrent layers then have no backward."""
    training = student.training
    student.eval()
    try:
        with torch.backends.cudnn.flags(enabled=False):
            yield
    finally:
        student.train(training)

"""Teaching a student the reranker's taste: self-critical training (Rennie et al., 2017).

The reward needs no reference. It is a caption's agreement with its image's nearest captions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Images, pack_beams
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.memory import CaptionMemory
from fairseq_fsic.core.model import CaptionModel
from fairseq_fsic.core.search import search


def self_critical_loss(
    model: CaptionModel, student: Decoder, images: Images, beam: int, memory: CaptionMemory
) -> Tensor:
    """Raise the captions in the student's beam that beat its mean reward, and lower the rest."""
    features, directions = model.space.for_decoding(images), model.space.directions(images)
    with _as_in_decoding(student):
        options = replace(model.default_search(), beam=beam)
        found = search(model.ensemble([student]), features, options)
        torch.clear_autocast_cache()  # weights that the search cast may carry no gradient
        captions = pack_beams(found.tokens)
        rows = student.read(features, captions)
    rewards = memory.support(found.tokens, directions, model.settings.rerank_neighbours)
    rewards = rewards.masked_fill(found.scores.isneginf(), torch.nan)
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

"""Which of the examples' few openings suits an image, such as "Colour photograph".

It is chosen before the search, as the rest of a caption must agree with it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_fsic.models.decoder import State
from fairseq_fsic.models.ensemble import Ensemble
from fairseq_fsic.text.symbols import BOS

LEAST_CHANCE = 1e-4  # or the image could never overrule a model that has seen one opening once
WEIGHT_OF_LIKENESS = 2.0  # beside the logarithm of the model's own probability


def telling_starts(openings: list[list[int]]) -> list[list[int]]:
    """Each one's tokens as far as the first that tells it from all the others."""

    def telling(own: list[int]) -> list[int]:
        others = [other for other in openings if other is not own]
        for length in range(1, len(own)):
            if all(other[:length] != own[:length] for other in others):
                return own[:length]
        return own

    return list(map(telling, openings))


def log_chances(ensemble: Ensemble, start: State, tokens: Sequence[int], images: Tensor) -> Tensor:
    """That a caption begins with these tokens, for each of the images [B, ...]."""
    read = torch.tensor([BOS, *tokens], device=images.device).expand(len(images), -1)
    log_probs, _ = ensemble(read[:, :-1], start)
    return log_probs.gather(2, read[:, 1:, None]).sum((1, 2)).cpu()


def best_openings(chances: Tensor, likenesses: Tensor) -> Tensor:
    """For each image, given both for each opening [B, K].

    A model takes to the commoner of the examples' openings, so the image has a say too.
    """
    shares = chances.log_softmax(1).clamp_min(math.log(LEAST_CHANCE))
    return (shares + WEIGHT_OF_LIKENESS * likenesses).argmax(1)

"""Calls of version 0.1 that took the fitted parts as an argument. The model now owns them."""

from typing import Any

from torch import Tensor, nn

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.assembly.objective import build_objective
from fairseq_fsic.core.batches import Batch, Images
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.terms import images as paper
from fairseq_fsic.core.terms.term import ramp
from fairseq_fsic.retrieval import rewarded
from fairseq_fsic.retrieval.fitted import FittedParts
from fairseq_fsic.retrieval.memory import CaptionMemory


class Objective(nn.Module):
    def __init__(self, settings: Any, bridge: FittedParts, seed: int) -> None:
        super().__init__()
        self.settings, self.fitted, self.seed = settings, bridge, seed
        self.sum = build_objective(settings, seed)

    def forward(
        self, model: CaptionModel, batch: Batch, update: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        model.fitted = self.fitted
        return self.sum.forward(model, batch, update)

    def ramp(self, joint_update: int) -> float:
        return ramp(self.settings, joint_update)


def pseudo_captions(
    model: CaptionModel, images: Images, settings: Any, memory: CaptionMemory | None
) -> paper.PseudoCaptions:
    found = paper.pseudo_captions(model, images, settings)
    if settings.confidence not in rewarded.BY_REWARD:
        return found
    return rewarded.weigh_by_reward(
        found, model.reward(found.tokens, images, memory), settings.confidence
    )


def self_critical_loss(
    model: CaptionModel, student: Decoder, images: Images, beam: int, memory: CaptionMemory
) -> Tensor:
    return rewarded.self_critical_loss(model, student, images, beam, memory)

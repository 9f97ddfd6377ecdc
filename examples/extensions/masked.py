"""A term: the students also learn each caption from an image with some features zeroed."""

from dataclasses import dataclass

import torch

from fairseq_fsic import Lesson, Step, Term, TermSettings, register_term, setting


@dataclass
class MaskedSettings(TermSettings):
    lambda_masked: float = setting(0.5, "weight of the loss on masked images", least=0)
    masked_share: float = setting(0.3, "share of the features that are zeroed", least=0, most=1)


@register_term
class Masked(Term):
    name = "masked"  # the log shows it as loss_masked
    Settings = MaskedSettings
    needs = ("pairs",)

    def weight(self, step: Step) -> float:
        return self.settings.lambda_masked

    def loss(self, step: Step) -> list[Lesson]:
        images, tokens, owners, *_ = step.batch
        assert tokens is not None
        images = step.model.for_training(images)
        kept = torch.rand_like(images.features) >= self.settings.masked_share
        step.log("features_kept", kept)
        masked = images._replace(features=images.features * kept)
        return [Lesson(student, masked, tokens, owners) for student in step.model.students]

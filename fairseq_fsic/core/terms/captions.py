"""A student learns unpaired captions from pseudo features that the teachers find (Eq. 6 to 8)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fairseq_fsic.common.settings import setting
from fairseq_fsic.core.batches import Images, pack
from fairseq_fsic.core.inversion import InversionSettings, refine
from fairseq_fsic.core.lessons import Lesson, cross_entropies
from fairseq_fsic.core.terms.term import Step, Term, TermSettings


@dataclass
class NoiseSettings:
    pseudo_sigma: float = setting(0.1, "sigma, the deviation of a noise pseudo feature", least=0)
    pseudo_regions: int = setting(0, "regions in a pseudo feature; 0 is as the images", least=0)
    pseudo_space: str = setting(
        "backbone",
        "a noise pseudo feature stands before or after the decoder's projection",
        choices=("backbone", "projected"),
    )


@dataclass
class CaptionSettings(TermSettings, InversionSettings, NoiseSettings):
    lambda_captions: float = setting(1.0, "lambda_y, weight of the unpaired captions", least=0)


def blank_feature(step: Step, settings: NoiseSettings) -> Tensor:
    """Zeros in the shape of a pseudo feature, [R, D]."""
    blank = step.model.blank(step.batch)
    return blank.new_zeros(settings.pseudo_regions or len(blank), blank.size(1))


class UnpairedCaptions(Term):
    name = "captions"
    Settings: ClassVar[type] = CaptionSettings

    def active(self, step: Step) -> bool:
        return step.batch.tokens is not None and self.settings.lambda_captions > 0

    def weight(self, step: Step) -> float:
        return self.ramp(step) * self.settings.lambda_captions

    def loss(self, step: Step) -> list[Lesson]:
        tokens, settings = step.batch.tokens, self.settings
        assert tokens is not None
        blank, projected = blank_feature(step, settings), settings.pseudo_space == "projected"
        if projected:
            blank = step.model.members()[0].project(blank[None])[0].to(blank.dtype)
        features = self.start(step, blank)
        if settings.inner_steps:
            start = features
            features = refine(step.model.teachers, start, pack(tokens), settings, projected)
            for when, some in (("before", start), ("after", features)) if step.is_inspected else ():
                step.log(f"inner_loss_{when}", _teachers_loss(step, some, tokens, projected))
        return self.deal(step, features, tokens, projected)

    def start(self, step: Step, blank: Tensor) -> Images:
        """Where the inner loop begins: z ~ N(0, sigma^2 I)."""
        assert step.batch.tokens is not None
        noise = torch.randn_like(blank.expand(len(step.batch.tokens), -1, -1))
        return Images(self.settings.pseudo_sigma * noise)


@torch.no_grad()
def _teachers_loss(step: Step, features: Images, tokens: Tensor, projected: bool) -> Tensor:
    """Their mean cross entropy, without dropout."""
    each = [Lesson(one, features, tokens, projected=projected) for one in step.model.teachers]
    return cross_entropies({"": each}, 0)[""] / len(each)

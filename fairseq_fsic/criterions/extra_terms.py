"""The terms that we add to the paper's, and the list of all that Eq. 1 sums."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from torch import Tensor

from fairseq_fsic.common.extensions import LISTENERS, TERMS
from fairseq_fsic.common.fairseq_flags import set_flags
from fairseq_fsic.common.settings import setting
from fairseq_fsic.criterions import losses
from fairseq_fsic.criterions.pseudo_features import SourcedCaptions, SourcedCaptionSettings
from fairseq_fsic.criterions.self_distillation import (
    ImageSettings,
    Pairs,
    PairSettings,
    SelfDistillationCriterion,
    UnpairedImages,
    Warmup,
)
from fairseq_fsic.criterions.term import Lesson, Step, Term, TermSettings, total
from fairseq_fsic.models.batches import Images, pack_beams
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.models.search import search
from fairseq_fsic.retrieval.memory import any_of


@dataclass
class LabelledSettings(TermSettings):
    lambda_labelled: float = setting(1.0, "weight of the loss on --labels", least=0)


class LabelledImages(Term):
    """Every student learns the captions that a model gave to unpaired images."""

    name = "labelled"
    Settings = LabelledSettings

    def active(self, step: Step) -> bool:
        return step.batch.labelled is not None

    def weight(self, step: Step) -> float:
        return self.settings.lambda_labelled

    def loss(self, step: Step) -> list[Lesson]:
        assert step.batch.labelled is not None
        images, tokens, owners, weights = step.batch.labelled
        images = step.model.for_training(images)
        return [
            Lesson(student, images, tokens, owners, weights=weights)
            for student in step.model.students
        ]


@dataclass
class RetrievedSettings(TermSettings):
    lambda_retrieved: float = setting(0.0, "weight of images with a retrieved caption", least=0)
    retrieved_neighbours: int = setting(
        8, "an unpaired image is learned with one of this many nearest captions", least=1
    )


class RetrievedCaptions(Term):
    """A student learns each unpaired image with one of its nearest captions."""

    name = "retrieved"
    Settings = RetrievedSettings

    def active(self, step: Step) -> bool:
        return step.batch.images is not None and self.settings.lambda_retrieved > 0

    def weight(self, step: Step) -> float:
        return self.ramp(step) * self.settings.lambda_retrieved

    def loss(self, step: Step) -> list[Lesson]:
        model, images = step.model, step.batch.images
        memory = model.training_memory()
        rows = memory.nearest(model.space.directions(images), self.settings.retrieved_neighbours)
        tokens = memory.tokens[any_of(rows)].long()
        return self.deal(step, model.for_training(images), tokens)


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


TERM_TYPES: tuple[type[Term], ...] = (
    Warmup,  # the paper's
    Pairs,  # the paper's
    LabelledImages,
    RewardedImages,  # the paper's `UnpairedImages`, with more options
    RetrievedCaptions,
    SourcedCaptions,  # the paper's `UnpairedCaptions`, with more options
)


@dataclass
class ObjectiveSettings(
    PairSettings, LabelledSettings, ImageSettings, RetrievedSettings, SourcedCaptionSettings
):
    pass


def users_terms(values: Mapping[str, Any]) -> list[Term]:
    return [one.bound(values)() for one in TERMS.values()]


def register_flags() -> None:
    parts = [ObjectiveSettings, *(term.settings for term in TERMS.values())]
    cls = SelfDistillationCriterion
    set_flags("criterion", "self_distillation", cls, CRITERION_DATACLASS_REGISTRY, parts)


register_flags()
LISTENERS.append(register_flags)

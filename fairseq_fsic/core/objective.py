"""One update of Algorithm 1: the loss of Eq. 1."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.core import distillation, losses
from fairseq_fsic.core.batches import Images, Packed, pack
from fairseq_fsic.core.bridge import Bridge
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.distillation import BY_AGREEMENT, DistillationSettings, PseudoCaptions
from fairseq_fsic.core.inversion import InversionSettings, refine
from fairseq_fsic.core.memory import any_of
from fairseq_fsic.core.model import CaptionModel
from fairseq_fsic.core.self_critical import self_critical_loss
from fairseq_fsic.core.sources import SourceSettings, build_source
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import setting

TERMS = ("warmup", "pairs", "images", "retrieved", "captions")


@dataclass
class ObjectiveSettings(DistillationSettings, InversionSettings, SourceSettings):
    lambda_pairs: float = setting(1.0, "weight of the paired loss", least=0)
    lambda_images: float = setting(0.1, "lambda_x, weight of distillation on images", least=0)
    lambda_captions: float = setting(1.0, "lambda_y, weight of the unpaired captions", least=0)
    lambda_retrieved: float = setting(0.0, "weight of images with a retrieved caption", least=0)
    retrieved_neighbours: int = setting(8, "that caption is one of this many nearest", least=1)
    lambda_ramp_updates: int = setting(2220, "updates in which the lambdas rise from 0", least=0)
    lambda_ramp_steps: int = setting(0, "stairs in that rise; 0 is a straight line", least=0)
    caption_warmup_updates: int = setting(0, "first updates, on unpaired captions alone", least=0)
    distill_after_updates: int = setting(0, "updates before distillation begins", least=0)
    distill_batch_size: int = setting(0, "distil on this many of the images; 0 is all", least=0)
    distill_alone: str = setting("off", "the other terms end when it begins", choices=("on", "off"))
    deal: str = setting("one", "who gets a batch's unpaired data", choices=("one", "blocks"))
    label_smoothing: float = setting(0.0, "of the cross entropy on real captions", least=0, most=1)


class Batch(NamedTuple):
    paired_images: Images
    paired_tokens: Tensor  # [C, T]
    owners: Tensor  # [C] the image of each paired caption
    images: Images | None = None
    tokens: Tensor | None = None  # the unpaired captions
    text: Tensor | None = None  # their embeddings


class Share(NamedTuple):
    student: int
    rows: slice
    factor: int


def draw_student(seed: int, update: int, size: int) -> int:
    """The same on every rank, in every micro-batch, and after a resume."""
    return random.Random(f"{seed} {update}").randrange(size)


class Objective(FullPrecision):
    def __init__(self, settings: ObjectiveSettings, bridge: Bridge, seed: int) -> None:
        super().__init__()
        critical = settings.distillation == "self-critical"
        if settings.confidence == "advantage" and settings.distillation != "hard":
            raise InputError("--confidence advantage needs --distillation hard")
        if critical and settings.confidence != "sum":
            raise InputError("--distillation self-critical has its own weights: drop --confidence")
        self.settings, self.seed = settings, seed
        self.source = build_source(settings, bridge)
        looks_up = settings.lambda_retrieved or critical or settings.confidence in BY_AGREEMENT
        self.memory = bridge.memory if looks_up else None

    def forward(
        self, model: CaptionModel, batch: Batch, update: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss for an update, counted from 0, and each of its terms before its lambda."""
        settings = self.settings
        regions = settings.pseudo_regions or batch.paired_images.features.size(1)
        shape = (regions, len(model.space.mean))
        warmup = 0 if batch.tokens is None else settings.caption_warmup_updates
        if batch.tokens is not None and update < warmup:
            blank = Images(model.space.mean.new_zeros(1, *shape))
            captions = pack(batch.tokens, torch.zeros_like(batch.tokens[:, 0]))
            loss = self._every_student(model, blank, captions)
            return loss, {"warmup": loss}

        ramp = self.ramp(update - warmup)
        distils = settings.lambda_images and update >= settings.distill_after_updates
        if batch.images is not None and distils and settings.distill_alone == "on":
            loss = self._distil(model, batch.images, update)
            return ramp * settings.lambda_images * loss, {"images": loss}

        pairs = pack(batch.paired_tokens, batch.owners)
        terms = {
            "pairs": self._every_student(
                model, model.space.for_training(batch.paired_images), pairs
            )
        }
        if batch.images is not None:
            if distils:
                terms["images"] = self._distil(model, batch.images, update)
            if settings.lambda_retrieved:
                terms["retrieved"] = self._retrieved(model, batch.images, update)
        if batch.tokens is not None and settings.lambda_captions:
            terms["captions"] = self._captions(model, batch.tokens, batch.text, shape, update)

        weights = {
            "pairs": settings.lambda_pairs,
            "images": ramp * settings.lambda_images,
            "retrieved": ramp * settings.lambda_retrieved,
            "captions": ramp * settings.lambda_captions,
        }
        return _total([weights[name] * term for name, term in terms.items()]), terms

    def ramp(self, joint_update: int) -> float:
        length = self.settings.lambda_ramp_updates
        stairs = self.settings.lambda_ramp_steps or length
        return min(1.0, math.ceil((joint_update + 1) * stairs / length) / stairs) if length else 1.0

    def _shares(self, model: CaptionModel, count: int, update: int) -> list[Share]:
        size = len(model.students)
        first = draw_student(self.seed, update, size)
        if self.settings.deal == "one":
            return [Share(first, slice(None), size)]
        return [Share((first + m) % size, slice(m, None, size), 1) for m in range(min(size, count))]

    def _likelihood(
        self, student: Decoder, images: Images, captions: Packed, projected: bool = False
    ) -> Tensor:
        rows = student.read(images, captions, projected)
        loss = losses.cross_entropy(captions.targets, smoothing=self.settings.label_smoothing)
        return losses.summed_loss(rows, student.head(), loss) / len(rows)

    def _every_student(self, model: CaptionModel, images: Images, captions: Packed) -> Tensor:
        """Eq. 2"""
        students = model.members(students=True)
        return _total([self._likelihood(student, images, captions) for student in students])

    def _distil(self, model: CaptionModel, images: Images, update: int) -> Tensor:
        """Eq. 4 and 5"""
        kind, terms = self.settings.distillation, []
        images = images.select(slice(self.settings.distill_batch_size or None))
        if kind == "self-critical":
            return self._criticise(model, images, update)
        tokens, gamma = distillation.pseudo_captions(model, images, self.settings, self.memory)
        for student, rows, factor in self._shares(model, len(tokens), update):
            packed = distillation.pack_pseudo(PseudoCaptions(tokens[rows], gamma[rows]), kind)
            loss = distillation.distillation_loss(
                model, student, images.select(rows), *packed, kind
            )
            terms.append(factor * loss)
        return _total(terms)

    def _criticise(self, model: CaptionModel, images: Images, update: int) -> Tensor:
        assert self.memory is not None
        beam, terms = self.settings.pseudo_beam, []
        for m, rows, factor in self._shares(model, len(images.features), update):
            own = images.select(rows)
            terms.append(
                factor * self_critical_loss(model, model.student(m), own, beam, self.memory)
            )
        return _total(terms)

    def _retrieved(self, model: CaptionModel, images: Images, update: int) -> Tensor:
        assert self.memory is not None
        rows = self.memory.nearest(
            model.space.directions(images), self.settings.retrieved_neighbours
        )
        shares = self._packed_shares(model, self.memory.tokens[any_of(rows)].long(), update)
        return self._teach(model, model.space.for_training(images), shares)

    def _captions(
        self,
        model: CaptionModel,
        tokens: Tensor,
        text: Tensor | None,
        shape: tuple[int, int],
        update: int,
    ) -> Tensor:
        """Eq. 6 to 8"""
        # Packing waits for the GPU, so it comes before the inner loop keeps that busy.
        shares, captions = self._packed_shares(model, tokens, update), pack(tokens)
        projected = self.settings.pseudo_space == "projected"
        if projected:
            shape = (shape[0], model.members()[0].project(model.space.mean[None, None]).size(2))
        start = self.source(tokens, text, model.space, shape)
        features = refine(model.teachers, start, captions, self.settings, projected)
        return self._teach(model, features, shares, projected)

    def _packed_shares(
        self, model: CaptionModel, tokens: Tensor, update: int
    ) -> list[tuple[Share, Packed]]:
        return [(s, pack(tokens[s.rows])) for s in self._shares(model, len(tokens), update)]

    def _teach(
        self,
        model: CaptionModel,
        images: Images,
        shares: list[tuple[Share, Packed]],
        projected: bool = False,
    ) -> Tensor:
        terms = [
            factor * self._likelihood(model.student(m), images.select(rows), captions, projected)
            for (m, rows, factor), captions in shares
        ]
        return _total(terms)


def _total(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum()

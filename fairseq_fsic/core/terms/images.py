"""A student imitates the teachers on unpaired images (Eq. 4 and 5), or a rival method does."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_fsic.common.settings import MOST_BEAM, setting
from fairseq_fsic.common.symbols import EOS, PAD
from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Images, Packed, pack_beams
from fairseq_fsic.core.ensemble import combine
from fairseq_fsic.core.members import Members
from fairseq_fsic.core.search import Hypotheses, Search, search
from fairseq_fsic.core.terms.term import Step, Term, TermSettings, total
from fairseq_fsic.core.uncertainty import member_agreement


@dataclass
class DistillationSettings:
    pseudo_beam: int = setting(
        5, "K, the pseudo captions for each unpaired image", least=1, most=MOST_BEAM
    )
    confidence: str = setting(
        "sum",
        "how pseudo captions are weighted; sum is Confidence Reweighting",
        choices=("sum", "mean", "uniform", "best"),
    )
    distillation: str = setting(
        "logits",
        "what the student imitates along the pseudo captions",
        choices=("logits", "probabilities", "soft", "hard", "mutual", "self-critical"),
    )


@dataclass
class ImageSettings(TermSettings, DistillationSettings):
    lambda_images: float = setting(0.1, "lambda_x, weight of distillation on images", least=0)
    distill_after_updates: int = setting(0, "updates before distillation begins", least=0)
    distill_batch_size: int = setting(
        0, "unpaired images of a batch that are distilled on; 0 is all", least=0
    )
    distill_alone: str = setting(
        "off", "the other terms end when distillation begins", choices=("on", "off")
    )


class UnpairedImages(Term):
    name = "images"
    Settings = ImageSettings

    def __init__(self, settings: ImageSettings) -> None:
        super().__init__(settings)
        self.alone = settings.distill_alone == "on"

    def active(self, step: Step) -> bool:
        begun = step.update >= self.settings.distill_after_updates
        return step.batch.images is not None and self.settings.lambda_images > 0 and begun

    def weight(self, step: Step) -> float:
        return self.ramp(step) * self.settings.lambda_images

    def loss(self, step: Step) -> Tensor:
        images, kind, parts = self.images(step), self.settings.distillation, []
        tokens, gamma = pseudo_captions(step.model, images, self.settings)
        _log(step, images, tokens, gamma)
        for student, rows, factor in self.shares(step, len(tokens)):
            packed = pack_pseudo(PseudoCaptions(tokens[rows], gamma[rows]), kind)
            loss = distillation_loss(step.model, student, images.select(rows), *packed, kind)
            parts.append(factor * loss)
        return total(parts)

    def images(self, step: Step) -> Images:
        assert step.batch.images is not None
        return step.batch.images.select(slice(self.settings.distill_batch_size or None))


def _log(step: Step, images: Images, tokens: Tensor, gamma: Tensor) -> None:
    lengths = tokens.ne(PAD).sum(2)
    top, which = gamma.max(1, keepdim=True)
    shortest = lengths.masked_fill(lengths == 0, tokens.size(2)).amin(1, keepdim=True)
    step.log("cr_top_weight", top)
    step.log("cr_entropy", torch.special.entr(gamma).sum(1))
    step.log("cr_top_is_shortest", lengths.gather(1, which) == shortest)
    step.log("pseudo_length", (lengths - 1).clamp_min(0).sum() / lengths.gt(0).sum())
    step.log("pseudo_length_weighted", (gamma * (lengths - 1)).sum(1))
    if step.is_inspected and len(members := step.model.members()) > 1:
        clean = step.model.for_decoding(images)
        step.log("teacher_agreement", member_agreement(members, clean, tokens[:, :1]))


class PseudoCaptions(NamedTuple):
    tokens: Tensor  # [B, K, T]
    weights: Tensor  # [B, K]


def confidence(found: Hypotheses, kind: str) -> Tensor:
    """gamma [B, K]. Eq. 4 is the kind "sum"."""
    summed = found.log_probs.sum(2)
    lengths = found.tokens.ne(PAD).sum(2)
    scores = {"sum": summed, "mean": summed / lengths}.get(kind, torch.zeros_like(summed))
    return scores.masked_fill(lengths == 0, -torch.inf).softmax(1)


@torch.no_grad()
def pseudo_captions(
    model: Members, images: Images, settings: DistillationSettings
) -> PseudoCaptions:
    options = Search(
        settings.pseudo_beam,
        model.settings.decode_max_len,
        lenpen=model.settings.decode_lenpen,
        banned=model.unwritten,
    )
    found = search(model.ensemble(), model.for_decoding(images), options)
    if settings.confidence == "best":
        found = found.best(1)
    return PseudoCaptions(found.tokens, confidence(found, settings.confidence))


def pack_pseudo(pseudo: PseudoCaptions, kind: str) -> tuple[Packed, Tensor]:
    """The captions, and gamma_k * K for each of their tokens."""
    tokens = pseudo.tokens
    if kind in ("logits", "probabilities"):  # the released code leaves the end token out
        tokens = tokens.masked_fill(tokens == EOS, PAD)
    captions = pack_beams(tokens)
    return captions, pseudo.weights.flatten()[captions.caption] * tokens.size(1)


def distillation_loss(
    model: Members, index: int, images: Images, captions: Packed, weights: Tensor, kind: str
) -> Tensor:
    """Eq. 5 for student `index`, without its factor M."""
    student = model.student(index)
    rows = student.read(model.for_training(images), captions)
    head = student.head()
    if kind == "hard":
        loss = losses.cross_entropy(captions.targets, weights)
        return losses.summed_loss(rows, head, loss) / len(rows)

    clean = model.for_decoding(images)
    peers = [peer for peer in model.members(students=True) if peer is not student]
    with torch.no_grad():
        members = peers if kind == "mutual" else model.members()
        read = [(member.read(clean, captions), member.head()) for member in members]
    geometric = model.settings.ensemble_mean == "logits"

    def target(sources: list[tuple[Tensor, nn.Module | None]]) -> losses.Target:
        return lambda chunk: combine(
            [losses.logits_of(own[chunk], out) for own, out in sources], geometric
        )

    if kind == "mutual":  # the mean divergence from each peer
        each = [losses.divergence(target([peer]), weights) for peer in read]
        return (
            total([losses.summed_loss(rows, head, loss) for loss in each]) / len(each) / len(rows)
        )
    measure, terms = {
        "logits": (losses.logit_distance, losses.vocabulary_size(rows, head)),
        "probabilities": (losses.probability_distance, 1),
        "soft": (losses.divergence, 1),
    }[kind]
    return losses.summed_loss(rows, head, measure(target(read), weights)) / (len(rows) * terms)

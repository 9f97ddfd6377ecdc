"""The criterion `self_distillation`: Algorithm 1 of Chen, Jiang and Zhao (WACV 2021).

M students learn, and each has a teacher that is its moving average. In one update:

1. Every student learns the captioned images (Eq. 2): `Pairs`.
2. One student, drawn by lot, imitates the teachers' captions of unpaired images, weighted by
   Confidence Reweighting (Eq. 4 and 5): `UnpairedImages`.
3. It learns unpaired captions from features that the teachers find for them by gradient descent
   (Eq. 6 to 8): `UnpairedCaptions`, and `inner_loop.py`.
4. The optimiser steps on the weighted sum of these terms (Eq. 1): `WeightedSum`.
5. The teachers move towards their students (Eq. 3): `models/ensemble.py`.

Before all that, the students learn the unpaired captions without images: `Warmup`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_fsic.common.settings import MOST_BEAM, setting
from fairseq_fsic.criterions import losses
from fairseq_fsic.criterions.inner_loop import InversionSettings, refine
from fairseq_fsic.criterions.term import Lesson, Step, Term, TermSettings, cross_entropies, total
from fairseq_fsic.data.batching import as_batch
from fairseq_fsic.models.batches import Batch, Images, Packed, pack, pack_beams
from fairseq_fsic.models.ensemble import Members, combine
from fairseq_fsic.models.search import Hypotheses, Search, search
from fairseq_fsic.models.uncertainty import member_agreement
from fairseq_fsic.text.symbols import EOS, PAD

_COUNTS = ("batches", "ntokens", "nsentences")


@register_criterion("self_distillation", dataclass=FairseqDataclass)
class SelfDistillationCriterion(FairseqCriterion):
    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        self.objective = WeightedSum(task.build_terms(cfg), task.cfg.seed)

    def forward(
        self, model: nn.Module, sample: dict[str, Any], update: int
    ) -> tuple[Tensor, int, dict[str, Any]]:
        batch = as_batch(sample)
        loss, terms = model(self.objective, batch, update)
        tokens = batch.tokens if batch.paired_tokens is None else batch.paired_tokens
        assert tokens is not None
        logs = {
            "loss": loss.detach(),
            "batches": 1,
            "ntokens": tokens.ne(PAD).sum(),
            "nsentences": len(tokens),
        }
        losses = {f"loss_{name}": term.detach() for name, term in terms.items()}
        # Each term is already a mean, so fairseq should average over batches and nothing else.
        return loss, 1, logs | losses | self.objective.logged

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        batches = sum(float(log["batches"]) for log in logging_outputs)
        names = dict.fromkeys(n for log in logging_outputs for n in log if n not in _COUNTS)
        totals = {
            name: torch.as_tensor(sum(log.get(name, 0) for log in logging_outputs)).double()
            for name in names
        }
        read = torch.stack(list(totals.values())).tolist()  # one wait for the GPU
        for key, value in zip(totals, read, strict=True):
            metrics.log_scalar(key, value / batches, batches, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True  # fairseq's other way to gather them needs a GPU


class WeightedSum:
    def __init__(self, terms: Iterable[Term], seed: int) -> None:
        self.terms, self.seed = list(terms), seed
        self.logged: dict[str, Tensor] = {}  # by the terms, in the latest update

    def forward(
        self, model: Members, batch: Batch, update: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Eq. 1 for an update, counted from 0, and each term before its weight."""
        self.logged = {}
        step = Step(model, batch, update, self.seed, self.logged)
        active = [term for term in self.terms if term.active(step)]
        active = [term for term in active if term.alone][:1] or active
        found = {term.name: term.loss(step) for term in active}
        lessons = {name: own for name, own in found.items() if isinstance(own, list)}
        learned = cross_entropies(lessons, active[0].settings.label_smoothing)
        losses = cast(dict[str, Tensor], found | learned)
        weighted = [term.weight(step) * losses[term.name] for term in active]
        return torch.stack(weighted).sum(), losses


class Warmup(Term):
    """Before the joint phase, every student learns the unpaired captions from features of zero."""

    name = "warmup"
    alone = True

    def active(self, step: Step) -> bool:
        return step.batch.tokens is not None and step.update < self.settings.caption_warmup_updates

    def weight(self, step: Step) -> float:
        return 1.0

    def loss(self, step: Step) -> list[Lesson]:
        tokens = step.batch.tokens
        assert tokens is not None
        blank = Images(blank_feature(step, self.settings)[None])
        owners = torch.zeros_like(tokens[:, 0])
        return [Lesson(student, blank, tokens, owners) for student in step.model.students]


@dataclass
class PairSettings(TermSettings):
    lambda_pairs: float = setting(1.0, "weight of the paired loss", least=0)


class Pairs(Term):
    """Eq. 2."""

    name = "pairs"
    Settings = PairSettings

    def active(self, step: Step) -> bool:
        return step.batch.paired_tokens is not None

    def weight(self, step: Step) -> float:
        return self.settings.lambda_pairs

    def loss(self, step: Step) -> list[Lesson]:
        images, tokens, owners, *_ = step.batch
        assert tokens is not None
        images = step.model.for_training(images)
        return [Lesson(student, images, tokens, owners) for student in step.model.students]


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
    """Eq. 4 and 5, or one of the methods that the paper compares them with."""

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
        _log_confidence(step, images, tokens, gamma)
        for student, rows, factor in self.shares(step, len(tokens)):
            packed = pack_pseudo(PseudoCaptions(tokens[rows], gamma[rows]), kind)
            loss = distillation_loss(step.model, student, images.select(rows), *packed, kind)
            parts.append(factor * loss)
        return total(parts)

    def images(self, step: Step) -> Images:
        assert step.batch.images is not None
        return step.batch.images.select(slice(self.settings.distill_batch_size or None))


def _log_confidence(step: Step, images: Images, tokens: Tensor, gamma: Tensor) -> None:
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
class UnpairedCaptionSettings(TermSettings, InversionSettings, NoiseSettings):
    lambda_captions: float = setting(1.0, "lambda_y, weight of the unpaired captions", least=0)


def blank_feature(step: Step, settings: NoiseSettings) -> Tensor:
    """Zeros in the shape of a pseudo feature, [R, D]."""
    blank = step.model.blank(step.batch)
    return blank.new_zeros(settings.pseudo_regions or len(blank), blank.size(1))


class UnpairedCaptions(Term):
    """Eq. 6 to 8."""

    name = "captions"
    Settings: ClassVar[type] = UnpairedCaptionSettings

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
            if step.is_inspected:
                step.log("inner_loss_before", _teachers_loss(step, start, tokens, projected))
                step.log("inner_loss_after", _teachers_loss(step, features, tokens, projected))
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

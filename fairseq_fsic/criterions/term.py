"""What a term of the loss is, and the cross entropy that most terms share."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import TERMS
from fairseq_fsic.common.settings import setting
from fairseq_fsic.criterions import losses
from fairseq_fsic.models.batches import Batch, Images, join_images, pack
from fairseq_fsic.models.decoder import Decoder
from fairseq_fsic.text.symbols import PAD

T = TypeVar("T", bound="type[Term]")
INSPECT_EVERY = 50  # updates
OWN_NAMES = ("warmup", "pairs", "labelled", "images", "retrieved", "captions")
# The fields of a batch that a term may need.
STREAMS = {"pairs": "paired_tokens", "images": "images", "captions": "tokens", "labels": "labelled"}


@dataclass
class TermSettings:
    caption_warmup_updates: int = setting(0, "first updates, on unpaired captions alone", least=0)
    lambda_ramp_updates: int = setting(
        2220, "updates in which the unpaired terms' weights rise from 0", least=0
    )
    lambda_ramp_steps: int = setting(
        0, "stairs in the rise of the unpaired terms' weights; 0 is a straight line", least=0
    )
    deal: str = setting(
        "one",
        "one student gets a batch's unpaired data, or each a block",
        choices=("one", "blocks"),
    )
    label_smoothing: float = setting(
        0.0, "label smoothing of the cross entropy on real captions", least=0, most=1
    )


class Step(NamedTuple):
    model: Any  # `Members`, or a subclass that has more for a term to use
    batch: Batch
    update: int
    seed: int
    logged: dict[str, Tensor] | None = None  # by name

    def log(self, name: str, value: Tensor) -> None:
        """Its mean goes into the log, TensorBoard and the report."""
        if self.logged is not None:
            self.logged[name] = value.detach().float().mean()

    @property
    def is_inspected(self) -> bool:
        """Whether to log also what costs a pass through a model."""
        return self.logged is not None and self.update % INSPECT_EVERY == 0


class Lesson(NamedTuple):
    """Captions that a student learns to write for some images."""

    student: Decoder
    images: Images
    tokens: Tensor  # [C, T]
    owners: Tensor | None = None  # [C] the image of each caption; by default, caption i has image i
    factor: int = 1
    projected: bool = False  # the features stand after the decoder's projection
    weights: Tensor | None = None  # [C] of the captions; by default they count equally


class Share(NamedTuple):
    """The rows of an unpaired batch that a student gets, and the factor on its loss."""

    student: int
    rows: slice
    factor: int


def draw_student(seed: int, update: int, size: int) -> int:
    """The same on every rank, in every micro-batch, and after a resume."""
    return random.Random(f"{seed} {update}").randrange(size)


def ramp(settings: TermSettings, joint_update: int) -> float:
    length = settings.lambda_ramp_updates
    stairs = settings.lambda_ramp_steps or length
    return min(1.0, math.ceil((joint_update + 1) * stairs / length) / stairs) if length else 1.0


def total(parts: list[Tensor]) -> Tensor:
    return torch.stack(parts).sum()


class Term:
    name: ClassVar[str]  # the log shows it as loss_NAME
    Settings: ClassVar[type] = TermSettings  # each field becomes a flag
    needs: ClassVar[tuple[str, ...]] = ()  # of "pairs", "images", "captions" and "labels"
    alone = False  # while it is active, the other terms rest

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def active(self, step: Step) -> bool:
        return not self.lacking(step) and self.weight(step) != 0

    def lacking(self, step: Step) -> list[str]:
        return [name for name in self.needs if getattr(step.batch, STREAMS[name]) is None]

    def weight(self, step: Step) -> float:
        raise NotImplementedError

    def loss(self, step: Step) -> Tensor | list[Lesson]:
        """The loss itself, or the lessons whose cross entropy it is."""
        raise NotImplementedError

    def ramp(self, step: Step) -> float:
        """The share of its weight that an unpaired term has by now."""
        warmup = 0 if step.batch.tokens is None else self.settings.caption_warmup_updates
        return ramp(self.settings, step.update - warmup)

    def shares(self, step: Step, count: int) -> list[Share]:
        size = len(step.model.students)
        first = draw_student(step.seed, step.update, size)
        if self.settings.deal == "one":
            return [Share(first, slice(None), size)]
        return [Share((first + m) % size, slice(m, None, size), 1) for m in range(min(size, count))]

    def deal(
        self, step: Step, images: Images, tokens: Tensor, projected: bool = False
    ) -> list[Lesson]:
        """Image i with caption i, for the students who have a share in them."""
        return [
            Lesson(
                step.model.student(m), images.select(rows), tokens[rows], None, factor, projected
            )
            for m, rows, factor in self.shares(step, len(tokens))
        ]


def cross_entropies(lessons: dict[str, list[Lesson]], smoothing: float) -> dict[str, Tensor]:
    """For each name, the sum of its lessons' mean cross entropies, each times its factor.

    A student reads its lessons in one pass, as a small batch costs nearly as much as a large one.
    """
    passes = defaultdict(list)
    for name, own in lessons.items():
        for one in own:
            passes[one.student, one.projected, one.images.features.shape[1:]].append((name, one))
    parts: dict[str, list[Tensor]] = {name: [] for name in lessons}
    for together in passes.values():
        names, alike = zip(*together, strict=True)
        for name, one, (rows, targets, caption) in zip(names, alike, _read(alike), strict=True):
            weights = None if one.weights is None else one.weights[caption]
            loss = losses.cross_entropy(targets, weights, smoothing)
            summed = losses.summed_loss(rows, one.student.head(), loss)
            parts[name].append(
                one.factor * summed / (len(rows) if weights is None else weights.sum())
            )
    return {name: torch.stack(own).sum() for name, own in parts.items()}


def _read(lessons: Sequence[Lesson]) -> list[tuple[Tensor, ...]]:
    """For each lesson, the student's rows, their target tokens, and the caption of each."""
    width, images = max(one.tokens.size(1) for one in lessons), 0
    tokens, owners, lesson, numbers = [], [], [], []
    for number, one in enumerate(lessons):
        tokens.append(F.pad(one.tokens, (0, width - one.tokens.size(1)), value=PAD))
        own = torch.arange(len(one.tokens), device=one.tokens.device)
        owners.append(images + (own if one.owners is None else one.owners))
        lesson.append(torch.full_like(own, number))
        numbers.append(own)
        images += len(one.images.features)
    on_host = torch.cat(tokens).cpu()
    sizes = [int(some.ne(PAD).sum()) for some in on_host.split([len(own) for own in tokens])]
    captions = pack(on_host, torch.cat(owners), tokens[0].device)
    student, projected = lessons[0].student, lessons[0].projected
    rows = student.read(join_images([one.images for one in lessons]), captions, projected)
    order = torch.cat(lesson)[captions.caption].argsort(stable=True)
    parts = (rows, captions.targets, torch.cat(numbers)[captions.caption])
    sorted_parts = (part.index_select(0, order).split(sizes) for part in parts)
    return list(zip(*sorted_parts, strict=True))


def register_term(cls: T) -> T:
    """Add a term to the loss, with a flag for each field of its `Settings`."""
    if not (issubclass(cls, Term) and issubclass(cls.Settings, TermSettings)):
        raise InputError(f"{cls.__name__} must extend Term, and its Settings TermSettings")
    if not hasattr(cls, "name") or cls.name in OWN_NAMES:
        raise InputError(f"{cls.__name__} needs a `name` of its own")
    if unknown := set(cls.needs) - set(STREAMS):
        raise InputError(f"{cls.__name__} needs {min(unknown)!r}: use {', '.join(STREAMS)}")
    return TERMS.add(cls.name, cls, cls.Settings)

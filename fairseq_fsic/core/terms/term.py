"""What a term of the loss is, and what the terms share."""

import math
import random
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.common.settings import setting
from fairseq_fsic.core.batches import Batch, Images
from fairseq_fsic.core.lessons import Lesson

INSPECT_EVERY = 50  # updates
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

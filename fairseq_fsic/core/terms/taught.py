"""A term of our own: every student learns which captions of an image a tutor prefers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.settings import setting
from fairseq_fsic.common.symbols import PAD
from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Packed, Tutored, pack
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.ensemble import widen
from fairseq_fsic.core.terms.term import Step, Term, TermSettings, total

LENGTH = 10  # tokens; captions are compared as if all had so many


@dataclass
class TaughtSettings(TermSettings):
    lesson_preference: float = setting(
        2.0, "beta, how far lessons push down what the tutor likes less; 0 imitates", least=0
    )


class Taught(Term):
    """Cross entropy with the weights gamma + beta (gamma - q).

    gamma is the tutor's share for a caption among its image's, and q the student's own. So a
    caption that the student likes better than the tutor does is pushed down.
    """

    name, Settings, alone = "taught", TaughtSettings, True

    def active(self, step: Step) -> bool:
        return step.batch.taught is not None

    def weight(self, step: Step) -> float:
        return 1.0

    def loss(self, step: Step) -> Tensor:
        assert step.batch.taught is not None
        lessons = step.batch.taught
        lessons = lessons._replace(images=step.model.for_training(lessons.images))
        beta = self.settings.lesson_preference
        return total([_loss(student, lessons, beta) for student in step.model.students])


def _loss(student: Decoder, lessons: Tutored, beta: float) -> Tensor:
    images, tokens, owners, gamma = lessons
    captions, lengths, head = pack(tokens, owners), tokens.ne(PAD).sum(1), student.head()
    rows, weights = student.read(images, captions), gamma
    if beta:
        scores = (-LENGTH * _summed(rows, head, captions) / lengths).expand(len(tokens), -1)
        q = scores.masked_fill(owners[:, None] != owners, -torch.inf).softmax(1).diagonal()
        weights = gamma + beta * (gamma - q)
    each = (weights / (gamma * lengths).sum())[captions.caption]
    return losses.summed_loss(rows, head, losses.cross_entropy(captions.targets, each))


@torch.no_grad()
def _summed(rows: Tensor, head: nn.Module | None, captions: Packed) -> Tensor:
    """Each caption's cross entropy."""
    each = [
        F.cross_entropy(
            widen(losses.logits_of(rows[part], head)), captions.targets[part], reduction="none"
        )
        for part in losses.chunks(rows, head)
    ]
    return each[0].new_zeros(len(captions.inputs)).index_add_(0, captions.caption, torch.cat(each))

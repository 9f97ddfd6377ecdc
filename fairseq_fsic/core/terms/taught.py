"""A term of our own: every student learns which captions of an image a tutor prefers."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import Tutored, pack
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.ensemble import widen
from fairseq_fsic.core.terms.term import Step, Term, total
from fairseq_fsic.values.symbols import PAD

PREFERENCE = 2  # beta
LENGTH = 10  # tokens; captions are compared as if all had so many


class Taught(Term):
    """Cross entropy with the weights gamma + beta (gamma - q).

    gamma is the tutor's share for a caption among its image's, and q the student's own. So a
    caption that the student likes better than the tutor does is pushed down.
    """

    name, alone = "taught", True

    def active(self, step: Step) -> bool:
        return step.batch.taught is not None

    def weight(self, step: Step) -> float:
        return 1.0

    def loss(self, step: Step) -> Tensor:
        assert step.batch.taught is not None
        lessons = step.batch.taught
        lessons = lessons._replace(images=step.model.for_training(lessons.images))
        return total([_loss(student, lessons) for student in step.model.students])


def _loss(student: Decoder, lessons: Tutored) -> Tensor:
    images, tokens, owners, gamma = lessons
    captions, lengths, head = pack(tokens, owners), tokens.ne(PAD).sum(1), student.head()
    rows = student.read(images, captions)
    with torch.no_grad():
        each = [
            F.cross_entropy(
                widen(losses.logits_of(rows[part], head)), captions.targets[part], reduction="none"
            )
            for part in losses.chunks(rows, head)
        ]
        summed = each[0].new_zeros(len(tokens)).index_add_(0, captions.caption, torch.cat(each))
        scores = (-LENGTH * summed / lengths).expand(len(tokens), -1)
        q = scores.masked_fill(owners[:, None] != owners, -torch.inf).softmax(1).diagonal()
    weights = (gamma + PREFERENCE * (gamma - q)) / (gamma * lengths).sum()
    return losses.summed_loss(
        rows, head, losses.cross_entropy(captions.targets, weights[captions.caption])
    )

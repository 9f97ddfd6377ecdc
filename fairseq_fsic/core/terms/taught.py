"""A term of our own: every student learns a finished tutor's best captions of unpaired images."""

from torch import Tensor

from fairseq_fsic.core import losses
from fairseq_fsic.core.batches import pack
from fairseq_fsic.core.terms.term import Step, Term, total


class Taught(Term):
    """As Eq. 5 with hard targets, where gamma comes from the tutor's reranker."""

    name, alone = "taught", True

    def active(self, step: Step) -> bool:
        return step.batch.taught is not None

    def weight(self, step: Step) -> float:
        return 1.0

    def loss(self, step: Step) -> Tensor:
        assert step.batch.taught is not None
        images, tokens, owners, gamma = step.batch.taught
        images, captions = step.model.for_training(images), pack(tokens, owners)
        weights = gamma[captions.caption]
        loss = losses.cross_entropy(captions.targets, weights / weights.sum())
        return total(
            [
                losses.summed_loss(student.read(images, captions), student.head(), loss)
                for student in step.model.students
            ]
        )

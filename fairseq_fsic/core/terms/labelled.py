"""A term of our own: every student learns the captions that a model gave to unpaired images."""

from dataclasses import dataclass

from fairseq_fsic.common.settings import setting
from fairseq_fsic.core.lessons import Lesson
from fairseq_fsic.core.terms.term import Step, Term, TermSettings


@dataclass
class LabelledSettings(TermSettings):
    lambda_labelled: float = setting(1.0, "weight of the loss on --labels", least=0)


class LabelledImages(Term):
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

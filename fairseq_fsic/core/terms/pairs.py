"""Every student learns the captioned images (Eq. 2)."""

from dataclasses import dataclass

from fairseq_fsic.common.settings import setting
from fairseq_fsic.core.lessons import Lesson
from fairseq_fsic.core.terms.term import Step, Term, TermSettings


@dataclass
class PairSettings(TermSettings):
    lambda_pairs: float = setting(1.0, "weight of the paired loss", least=0)


class Pairs(Term):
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

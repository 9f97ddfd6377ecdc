"""A term of our own: a student learns each unpaired image with one of its nearest captions."""

from dataclasses import dataclass

from fairseq_fsic.common.settings import setting
from fairseq_fsic.core.lessons import Lesson
from fairseq_fsic.core.terms.term import Step, Term, TermSettings
from fairseq_fsic.retrieval.memory import any_of


@dataclass
class RetrievedSettings(TermSettings):
    lambda_retrieved: float = setting(0.0, "weight of images with a retrieved caption", least=0)
    retrieved_neighbours: int = setting(
        8, "an unpaired image is learned with one of this many nearest captions", least=1
    )


class RetrievedCaptions(Term):
    name = "retrieved"
    Settings = RetrievedSettings

    def active(self, step: Step) -> bool:
        return step.batch.images is not None and self.settings.lambda_retrieved > 0

    def weight(self, step: Step) -> float:
        return self.ramp(step) * self.settings.lambda_retrieved

    def loss(self, step: Step) -> list[Lesson]:
        model, images = step.model, step.batch.images
        memory = model.training_memory()
        rows = memory.nearest(model.space.directions(images), self.settings.retrieved_neighbours)
        tokens = memory.tokens[any_of(rows)].long()
        return self.deal(step, model.for_training(images), tokens)

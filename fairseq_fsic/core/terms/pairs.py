"""Every student learns the captioned images (Eq. 2)."""

from dataclasses import dataclass

from torch import Tensor

from fairseq_fsic.core.batches import pack
from fairseq_fsic.core.terms.term import Step, Term, TermSettings
from fairseq_fsic.settings import setting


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

    def loss(self, step: Step) -> Tensor:
        images, tokens, owners, *_ = step.batch
        assert tokens is not None
        return self.cross_entropy_of_all(
            step, step.model.for_training(images), pack(tokens, owners)
        )

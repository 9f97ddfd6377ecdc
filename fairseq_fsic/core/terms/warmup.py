"""Before the joint phase, every student learns the unpaired captions from features of zero."""

import torch

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.lessons import Lesson
from fairseq_fsic.core.terms.captions import blank_feature
from fairseq_fsic.core.terms.term import Step, Term


class Warmup(Term):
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

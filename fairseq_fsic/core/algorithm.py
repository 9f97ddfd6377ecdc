"""Algorithm 1 of Chen, Jiang and Zhao (WACV 2021).

M students learn, and each has a teacher that is its moving average. In one update:

1. Every student learns the captioned images (Eq. 2): `terms/pairs.py`.
2. One student is drawn: `terms/term.py`.
3. It imitates the teachers' captions of unpaired images (Eq. 4 and 5): `terms/images.py`.
4. It learns unpaired captions from features that the teachers find for them by gradient descent
   (Eq. 6 to 8): `terms/captions.py`.
5. The optimiser steps on the weighted sum of these terms (Eq. 1): below.
6. The teachers move towards their students (Eq. 3): `teachers.py`.

Before all that, the students learn the unpaired captions without images: `terms/warmup.py`.
"""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor

from fairseq_fsic.core.batches import Batch
from fairseq_fsic.core.lessons import cross_entropies
from fairseq_fsic.core.members import Members
from fairseq_fsic.core.terms.term import Step, Term


class WeightedSum:
    def __init__(self, terms: Iterable[Term], seed: int) -> None:
        self.terms, self.seed = list(terms), seed
        self.logged: dict[str, Tensor] = {}  # by the terms, in the latest update

    def forward(
        self, model: Members, batch: Batch, update: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Eq. 1 for an update, counted from 0, and each term before its weight."""
        self.logged = {}
        step = Step(model, batch, update, self.seed, self.logged)
        active = [term for term in self.terms if term.active(step)]
        active = [term for term in active if term.alone][:1] or active
        found = {term.name: term.loss(step) for term in active}
        lessons = {name: own for name, own in found.items() if isinstance(own, list)}
        learned = cross_entropies(lessons, active[0].settings.label_smoothing)
        losses = cast(dict[str, Tensor], found | learned)
        weighted = [term.weight(step) * losses[term.name] for term in active]
        return torch.stack(weighted).sum(), losses

"""A proposer: the captions that a search through some decoders finds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fairseq_fsic.common.symbols import PAD
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.search import Hypotheses
from fairseq_fsic.ranking.ranker import Candidate, Candidates


@dataclass(frozen=True)
class Searched:
    search: Callable[[Images], Hypotheses]
    vocabulary: Vocabulary

    def __call__(self, images: Images) -> Candidates:
        return [
            [
                Candidate(
                    self.vocabulary.decode(ids),
                    tuple(log_probs[: len(ids) - ids.count(PAD)]),
                    score,
                )
                for ids, log_probs, score in zip(*image, strict=True)
                if score > -math.inf
            ]
            for image in zip(*(part.tolist() for part in self.search(images)), strict=True)
        ]

"""A scorer for texts of any length: Word F1 against the other candidates."""

import math
from dataclasses import dataclass

from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.values.words import content_words, word_f1, words

LENGTH_SPREAD = 1.0  # in natural logarithms: twice the usual length costs a fifth of the score


@dataclass(frozen=True)
class WordConsensus:
    length: float  # of the examples, in words

    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        return list(map(self._of_image, candidates))

    def _of_image(self, candidates: list[Candidate]) -> list[float]:
        bags, scores = [content_words(one.text) for one in candidates], []
        for i, one in enumerate(candidates):
            others = [(other.vote, bags[j]) for j, other in enumerate(candidates) if j != i]
            agreement = sum(vote * word_f1(bags[i], bag) for vote, bag in others)
            gap = math.log((1 + len(words(one.text))) / (1 + self.length)) / LENGTH_SPREAD
            scores.append(agreement / (sum(v for v, _ in others) or 1) * math.exp(-(gap**2) / 2))
        return scores

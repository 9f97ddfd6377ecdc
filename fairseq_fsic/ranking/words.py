"""A scorer for texts of any length: the Word F1 that a person's caption would give them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from fairseq_fsic.common.form import Form
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.common.words import content_words, words
from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.grounded import Grounded
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.retrieval.memory import CiderWeights
from fairseq_fsic.retrieval.space import FeatureSpace

LEAST_SPREAD = 0.15  # of the examples' lengths, as a few can be alike by chance
RETRIEVED = 1 / 3  # of a word's chance comes from the nearest training captions, if they are asked
SUREST = 0.9  # a word that all candidates have can still be wrong
Chances = dict[str, float]  # that a person's caption of an image has each content word


@dataclass(frozen=True)
class Expectation:
    """Of one image's caption."""

    chances: Chances
    size: float  # in content words

    def f1(self, bag: frozenset[str]) -> float:
        hits = math.fsum(self.chances.get(word, 0) for word in bag)
        return 2 * hits / (len(bag) + self.size or 1)


@dataclass(frozen=True)
class RetrievedWords:
    captions: CiderWeights
    vocabulary: Vocabulary
    space: FeatureSpace
    count: int

    def __call__(self, images: Images, candidates: Candidates) -> list[Chances]:
        """For the candidates' words. Captions are kept as tokens, so a word's rarest one counts."""
        shares = self.captions.token_shares(self.space.directions(images), self.count).cpu()
        folded, found = self.captions.folded.cpu(), []
        for own, image in zip(shares, candidates, strict=True):
            spelled, chances = sorted({w for one in image for w in words(one.text)}), Chances()
            for word, ids in zip(spelled, self.vocabulary.encode_all(spelled), strict=True):
                for part in content_words(word) if ids else ():
                    chances[part] = max(chances.get(part, 0), float(own[folded[ids]].min()))
            found.append(chances)
        return found


@dataclass(frozen=True)
class ExpectedWords:
    form: Form
    retrieved: Callable[[Images, Candidates], list[Chances]] | None = None
    check: Grounded | None = None
    trust: float = 1.0  # in the check

    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        return [
            [expected.f1(content_words(one.text)) * self._fits(one.text) for one in image]
            for image, expected in zip(candidates, self.of(images, candidates), strict=True)
        ]

    def of(self, images: Images, candidates: Candidates) -> list[Expectation]:
        found = list(map(_voted, candidates))
        for own, near in zip(
            found, self.retrieved(images, candidates) if self.retrieved else (), strict=False
        ):
            for word, chance in own.chances.items():
                own.chances[word] = (1 - RETRIEVED) * chance + RETRIEVED * near.get(word, 0)
        supports = self.check.support(images, candidates) if self.check else ()
        for own, support in zip(found, supports, strict=False):
            by_part = {part: z for word, z in support.items() for part in content_words(word)}
            for word, chance in own.chances.items():
                # The support multiplies the word's odds.
                yes = SUREST * chance * math.exp(min(self.trust * by_part.get(word, 0), 50))
                own.chances[word] = yes / (yes + 1 - SUREST * chance)
        return found

    def _fits(self, text: str) -> float:
        """1 at the examples' mean length, and 0.6 two of their standard deviations away."""
        gap = math.log((1 + len(words(text))) / (1 + self.form.length))
        gap /= 2 * max(self.form.spread, LEAST_SPREAD)
        return math.exp(-(gap**2) / 2)


def _voted(candidates: list[Candidate]) -> Expectation:
    chances, total = defaultdict[str, float](float), sum(one.vote for one in candidates)
    for one in candidates:
        for word in content_words(one.text):
            chances[word] += one.vote / total
    return Expectation(dict(chances), math.fsum(chances.values()))

"""What proposers and scorers are, and how their results become one order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.doubts import Support
from fairseq_fsic.ranking.rules import Rules


@dataclass(frozen=True)
class Candidate:
    text: str
    log_probs: tuple[float, ...] = (0.0,)  # of its tokens under its proposer, the end token too
    score: float = 0.0  # in its proposer's search
    vote: float = 1.0  # its weight as a reference for the other candidates
    mended: bool = False  # its text broke a rule, and was changed
    verdict: float | None = None  # of the scorers
    confidence: float | None = None
    doubtful: tuple[str, ...] = ()


Candidates = list[list[Candidate]]  # for each image


class Proposer(Protocol):
    def __call__(self, images: Images) -> Candidates:
        """The best first. A text may be given several times, and then has as many votes."""


class Composer(Protocol):
    def __call__(self, images: Images, candidates: Candidates) -> Candidates:
        """Further candidates, made of parts of these."""


class Scorer(Protocol):
    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        """Higher is better, and 1 is a good caption."""


@dataclass(frozen=True)
class Ranker:
    proposers: Sequence[Proposer]
    scorers: Sequence[tuple[float, Scorer]] = ()  # with their weights
    rules: Rules = Rules()  # noqa: RUF009 (it is frozen)
    composer: Composer | None = None

    def __call__(
        self, images: Images, first: Candidates | None = None, facts: Sequence[str] = ()
    ) -> Candidates:
        """The best first. With no scorer, the proposers' order stays, and so do repeats.

        `first` is what the first proposer gives, if that is known already.
        Given the `facts` of each image, it also finds the confidence and the doubtful words.
        """
        each = [first or self.proposers[0](images), *(p(images) for p in self.proposers[1:])]
        found = [
            [self._mended(one) for own in image for one in own] for image in zip(*each, strict=True)
        ]
        if self.composer:
            more = zip(found, self.composer(images, found), strict=True)
            found = [[*image, *map(self._mended, composed)] for image, composed in more]
        if facts:
            found = list(map(self._with_doubts, found, facts))
        if not self.scorers:
            return [sorted(image, key=lambda one: one.mended) for image in found]
        weights = [weight / sum(w for w, _ in self.scorers) for weight, _ in self.scorers]
        scores = [score(images, found) for _, score in self.scorers]
        ranked = []
        for candidates, *own in zip(found, *scores, strict=True):
            distinct: dict[str, Candidate] = {}
            for one, *values in zip(candidates, *own, strict=True):
                verdict = sum(weight * value for weight, value in zip(weights, values, strict=True))
                distinct.setdefault(one.text, replace(one, verdict=verdict))
            ranked.append(
                sorted(distinct.values(), key=lambda one: (one.mended, -(one.verdict or 0)))
            )
        return ranked

    def _mended(self, one: Candidate) -> Candidate:
        if self.rules.holds(one.text):
            return one
        # A list of tags loses nothing by being sorted, but prose that was cut is second best.
        text = self.rules.mend(one.text)
        return replace(one, text=text, mended=self.rules.form.kind != "tags" or not text)

    def _with_doubts(self, found: list[Candidate], facts: str) -> list[Candidate]:
        texts, votes = [one.text for one in found], [one.vote for one in found]
        support = Support(texts, votes, self.rules.form, facts)
        return [
            replace(one, confidence=support.confidence(text), doubtful=support.doubtful(text))
            for one, text in zip(found, texts, strict=True)
        ]

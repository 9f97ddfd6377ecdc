"""What proposers and scorers are, and how their results become one order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import mul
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


class Scorer(Protocol):
    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        """Higher is better, and 1 is a good caption."""


@dataclass(frozen=True)
class Ranker:
    proposers: Sequence[Proposer]
    scorers: Sequence[tuple[float, Scorer]] = ()  # with their weights
    rules: Rules = Rules()  # noqa: RUF009 (it is frozen)
    shortens: bool = False  # drop the sentences or tags that few candidates agree with

    def __call__(
        self, images: Images, first: Candidates | None = None, facts: Sequence[str] = ()
    ) -> Candidates:
        """The best first. With no scorer, the proposers' order stays, and so do repeats.

        `first` is what the first proposer gives, if that is known already. `facts` is the text of
        each image's context.
        """
        each = [first or self.proposers[0](images), *(p(images) for p in self.proposers[1:])]
        found = [
            [self._mended(one) for own in image for one in own] for image in zip(*each, strict=True)
        ]
        supports = [
            Support([one.text for one in own], [one.vote for one in own], self.rules.form, text)
            for own, text in zip(found, facts or [""] * len(found), strict=True)
        ]
        found = self._scored(images, found) if self.scorers else found
        return [
            self._checked(sorted(own, key=lambda one: (one.mended, -(one.verdict or 0))), support)
            for own, support in zip(found, supports, strict=True)
        ]

    def _mended(self, one: Candidate) -> Candidate:
        if self.rules.holds(one.text):
            return one
        # Tags lose nothing by being sorted, nor a paragraph by ending sooner. A cut sentence does.
        text = self.rules.mend(one.text)
        whole = self.rules.form.kind == "tags" or (self.shortens and self.rules.holds(text))
        return replace(one, text=text, mended=not (whole and text))

    def _scored(self, images: Images, found: Candidates) -> Candidates:
        weights = [weight / sum(w for w, _ in self.scorers) for weight, _ in self.scorers]
        scores = [score(images, found) for _, score in self.scorers]
        return [
            [
                replace(one, verdict=sum(map(mul, weights, values)))
                for one, *values in zip(candidates, *own, strict=True)
            ]
            for candidates, *own in zip(found, *scores, strict=True)
        ]

    def _checked(self, ranked: list[Candidate], support: Support) -> list[Candidate]:
        kept: dict[object, Candidate] = {}
        for place, one in enumerate(ranked):
            text = support.without_unsupported(one.text) if self.shortens else one.text
            if (key := text if self.scorers or self.shortens else place) not in kept:
                doubts, confidence = support.doubtful(text), support.confidence(text)
                kept[key] = replace(one, text=text, doubtful=doubts, confidence=confidence)
        return list(kept.values())

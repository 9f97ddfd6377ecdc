"""From an image's candidate captions to one order, the best first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import mul
from typing import Protocol

from torch import Tensor

from fairseq_fsic.models.batches import Images
from fairseq_fsic.rerank.likeness import Likeness, phrases_to_check
from fairseq_fsic.rerank.support import AGREEMENT, Contrast, Support
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.words import content_words, words

WORDS = 10  # in a usual sentence
NEUTRAL = 0.5  # a word that is less like the image costs its caption something


@dataclass(frozen=True)
class Candidate:
    text: str
    log_probs: tuple[float, ...] = (0.0,)  # of its tokens under its proposer, the end token too
    score: float = 0.0  # in its proposer's search
    vote: float = 1.0  # its weight as a reference for the other candidates
    faults: int = 0  # ways in which it is unlike the examples in shape, or is unfinished
    grounding: float = 0.0  # the likeness of its words to the image
    verdict: float | None = None  # of the scorers
    confidence: float | None = None
    doubtful: tuple[str, ...] = ()


Candidates = list[list[Candidate]]  # for each image


class Scorer(Protocol):
    def __call__(self, images: Images, candidates: Candidates) -> list[list[float]]:
        """Higher is better, and 1 is a good caption."""


@dataclass(frozen=True)
class Ranker:
    rules: Rules = field(default_factory=Rules)
    scorers: Sequence[tuple[float, Scorer]] = ()  # with their weights
    likeness: Likeness | None = None
    directions: Callable[[Images], Tensor] | None = None  # of images, for `likeness`
    composes: bool = False  # tags and sentences are chosen from all the candidates
    agreement: float = AGREEMENT  # see `Support.tags`

    def __call__(self, images: Images, proposed: Candidates, facts: Sequence[str]) -> Candidates:
        """Those that keep the user's limits. With no scorer, their order stays, and so do repeats.

        `facts` is the text of each image's context.
        """
        found = [list(map(self._formed, own)) for own in proposed]
        likenesses: list[dict[str, float]] = [{}] * len(found)
        contrasts: list[Contrast | None] = [None] * len(found)
        if self.likeness and self.directions:
            directions = self.directions(images).cpu()
            phrases = [phrases_to_check([c.text for c in own], self.rules.form) for own in found]
            likenesses = self.likeness.of(directions, phrases)
            contrasts = [partial(self.likeness.contrast, one) for one in directions]
        supports = [
            Support(
                [one.text for one in own],
                [one.vote for one in own],
                self.rules,
                facts[i],
                likenesses[i],
                contrasts[i],
            )
            for i, own in enumerate(found)
        ]
        if self.scorers:
            found = self._scored(images, found, likenesses)
        return list(map(self._finished, found, supports))

    def _formed(self, one: Candidate) -> Candidate:
        form, text = self.rules.form, self.rules.formed(one.text)
        # A list loses nothing by being sorted, nor a paragraph by ending sooner.
        was_mended = text != one.text and form.kind in ("sentence", "json") and not form.tail
        loops = not form.is_even and form.is_repetitive(text)
        return replace(one, text=text, faults=one.faults + form.faults(text) + was_mended + loops)

    def _scored(
        self, images: Images, found: Candidates, likenesses: list[dict[str, float]]
    ) -> Candidates:
        """A list of tags at the end is composed later, so only the text before it counts."""
        tail = self.rules.form.tail
        heads = [
            [_grounded(one, tail.split(one.text)[0] if tail else one.text, likeness) for one in own]
            for own, likeness in zip(found, likenesses, strict=True)
        ]
        weights = [weight / sum(w for w, _ in self.scorers) for weight, _ in self.scorers]
        scores = [score(images, heads) for _, score in self.scorers]
        return [
            [
                replace(one, verdict=sum(map(mul, weights, values)))
                for one, *values in zip(candidates, *own, strict=True)
            ]
            for candidates, *own in zip(found, *scores, strict=True)
        ]

    def _finished(self, own: list[Candidate], support: Support) -> list[Candidate]:
        ranked = sorted(own, key=lambda one: (one.faults, -(one.verdict or 0)))
        composes = self.composes and support.can_tell
        kept: dict[object, Candidate] = {}
        for place, one in enumerate(self._composed(ranked, support) if composes else ranked):
            text = self.rules.shortened(one.text)
            key = text if self.scorers or composes else place
            if text and not self.rules.broken(text) and key not in kept:
                doubtful, confidence = support.doubtful(text), support.confidence(text)
                kept[key] = replace(one, text=text, doubtful=doubtful, confidence=confidence)
        return list(kept.values())

    def _composed(self, ranked: list[Candidate], support: Support) -> list[Candidate]:
        """The best parts of all the candidates, and then each with its own best parts."""
        form, texts = self.rules.form, [one.text for one in ranked if one.text]
        if not texts or not (form.tail or form.kind in ("tags", "paragraph")):
            return ranked

        def compose(some: list[str]) -> str:
            head = form.tail.split(some[0])[0] if form.tail else some[0]
            if form.kind == "tags":
                return self.rules.list_of(support.tags(some, self.agreement))
            if form.kind == "paragraph":
                heads = [form.tail.split(text)[0] for text in some] if form.tail else some
                head = self.rules.formed(support.paragraph([one for one in heads if one] or some))
            if form.tail:
                return form.tail.join(head, support.tags(texts, self.agreement)[: form.tail.most])
            return head

        composed = [(ranked[0], compose(texts))]
        composed += [(one, compose([one.text])) for one in ranked if one.text]
        return [replace(one, text=text, faults=form.faults(text)) for one, text in composed]


def _grounded(one: Candidate, text: str, likeness: dict[str, float]) -> Candidate:
    checked = (word for word in set(words(text)) if word in likeness and content_words(word))
    grounding = math.fsum(likeness[word] - NEUTRAL for word in checked) / WORDS
    return replace(one, text=text, grounding=grounding)

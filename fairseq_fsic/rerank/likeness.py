"""How like an image a word is, by the text side of the encoder.

A whole caption's embedding hardly notices one wrong noun. Words also recur, so they cost less.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from fairseq_fsic.retrieval.space import unit
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.words import content_words, words

RECURRING = 3  # candidates, or a tenth of them if that is fewer


@dataclass(frozen=True)
class Likeness:
    """Its values are in standard deviations of an unrelated image's."""

    embed: Callable[[list[str]], Tensor]  # phrases as unit vectors [N, D]

    def of(self, directions: Tensor, phrases: Sequence[list[str]]) -> list[dict[str, float]]:
        """For each image's direction and its own phrases."""
        if distinct := sorted(set().union(*phrases)):
            self.embed(distinct)  # in large batches, after which each is remembered
        return [
            dict(zip(own, _deviations(self.embed(own), direction), strict=True)) if own else {}
            for direction, own in zip(directions, phrases, strict=True)
        ]

    def contrast(self, direction: Tensor, phrases: Iterable[str]) -> list[float]:
        """By what sets each phrase apart from the others."""
        vectors = self.embed([phrase.lower() for phrase in phrases])
        return _deviations(unit(vectors - vectors.mean(0)), direction)


def phrases_to_check(texts: Sequence[str], form: Form) -> list[str]:
    """The words and tags that recur. The others are most of the work, and seldom chosen."""
    counts, own_words = Counter[str](), form.own_words
    for text in texts:
        tags = form.split(text) if form.kind == "tags" else []
        counts.update({*words(text), *(form.tail.split(text)[1] if form.tail else tags)})
    least = min(RECURRING, math.ceil(len(texts) / 10))
    return sorted(one for one, n in counts.items() if n >= least and content_words(one) - own_words)


def _deviations(vectors: Tensor, direction: Tensor) -> list[float]:
    return (vectors.mul(direction).sum(1) * math.sqrt(len(direction))).tolist()

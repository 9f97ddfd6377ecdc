"""How well an image supports each word, tag and sentence of its candidate captions.

There are two kinds of evidence. A model invents other things each time that it is asked, so a true
word recurs among its candidates. And an image-text encoder finds a true word like the image.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import regex

from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.words import content_words, sentences, words

LEAST_TEXTS = 4
# Evidence is a word's likeness to the image, in deviations, plus a multiple of the share of the
# candidates that have it. By a logistic fit on COCO's objects, its odds of truth are about
# exp(SLOPE * evidence).
AGREEMENT, SLOPE = 3.0, 0.7
UNKNOWN_LIKENESS = 1.0
DOUBTFUL, FOR_A_TAG, FOR_A_SENTENCE = 1.5, 2.0, 2.3  # the evidence that each needs
WEIGHT_OF_CONTRAST = 0.5  # beside the logarithm of a sentence's chance of truth
SHARE_FOR_FACTS = 0.5  # numbers, materials and names, which a reader takes for facts
_FACTS = frozenset(
    """two three four five six seven eight nine ten eleven twelve dozen twenty hundred thousand
    acrylic aluminium aluminum bamboo brass bronze ceramic chrome copper cotton granite iron leather
    linen mahogany marble nylon oak pine plastic polyester porcelain rattan silk steel suede teak
    velvet walnut wool""".split()
)
_NAME = regex.compile(r"(?<=(?<!\p{Lu}[\w-]*)[\p{L},] )\p{Lu}\p{Ll}[\w-]*")

# How like the image each of several texts is, by what sets it apart from the others.
Contrast = Callable[[list[str]], list[float]]


class Support:
    def __init__(
        self,
        texts: Sequence[str],
        votes: Sequence[float],
        rules: Rules,
        facts: str = "",
        likeness: Mapping[str, float] | None = None,
        contrast: Contrast | None = None,
    ) -> None:
        """`facts` is the image's context, whose words are never doubted."""
        self.texts, self.rules, self.form = texts, rules, rules.form
        self.likeness, self.contrast = likeness or {}, contrast
        self.can_tell = len(texts) >= LEAST_TEXTS
        self.given = content_words(f"{facts} {rules.opening}") | self.form.own_words
        self.shares = defaultdict[str, float](float)
        for text, vote in zip(texts, votes, strict=True):
            for word in content_words(text):
                self.shares[word] += vote / sum(votes)

    def doubtful(self, text: str) -> tuple[str, ...]:
        """In lower case."""
        names = words(" ".join(_NAME.findall(text)))

        def is_doubtful(word: str) -> bool:
            is_fact = word in _FACTS or word in names or word[0].isdigit()
            if is_fact and self._share(word) < SHARE_FOR_FACTS:
                return True
            return self._evidence(word) < DOUBTFUL

        return tuple(filter(is_doubtful, self._claims(text))) if self.can_tell else ()

    def confidence(self, text: str) -> float | None:
        """From 0 to 1, by its three least supported words: one false word spoils a caption."""
        if not self.can_tell:
            return None
        weakest = sorted(map(self._evidence, self._claims(text)))[:3] or [0.0]
        return round(fmean(1 / (1 + math.exp(-SLOPE * (one - 1))) for one in weakest), 4)

    def paragraph(self, texts: Sequence[str]) -> str:
        """Of these texts' sentences: the truest first one, and those that are well supported.

        A sentence that every example has in some form, such as a closing one, always stays.
        """
        split = [[part.strip() for part in sentences(text)] for text in texts]
        first = max((parts[0] for parts in split), key=self._chance_of_truth)
        later = list(dict.fromkeys(part for parts in split for part in parts[1:]))
        chosen, said = [first], content_words(first)
        for sentence in sorted(later, key=self._chance_of_truth, reverse=True):
            weakest = min(map(self._evidence, self._claims(sentence)), default=0)
            is_new = len(content_words(sentence) - said) >= 2
            has_room = len(words(" ".join([*chosen, sentence]))) <= 1.2 * self.form.length
            is_free = not self.rules.due_in(sentence)
            if weakest >= FOR_A_SENTENCE and is_new and has_room and is_free:
                chosen.append(sentence)
                said |= content_words(sentence)
        chosen += self._best_closing(first, [self._due(first, parts[1:]) for parts in split])
        return (" " if any(" " in text for text in texts) else "").join(chosen)

    def tags(self, texts: Sequence[str], agreement: float) -> list[str]:
        """Those of these texts' tags that are supported, the best first. It is at least one.

        `agreement` is the evidence that a tag gets from being in every candidate.
        """
        heads, lists = zip(*map(self._head_and_tags, self.texts), strict=True)

        def evidence(tag: str) -> float:
            share = fmean(tag in own for own in lists)
            in_text = fmean(content_words(tag) <= content_words(head) for head in heads)
            if content_words(tag) <= self.given:
                return FOR_A_TAG + AGREEMENT * (share - 0.5)
            found = self.likeness.get(tag, UNKNOWN_LIKENESS) + agreement * share + 2 * in_text
            is_stray = share * len(lists) <= 1 and not in_text  # often no word at all
            return min(found, FOR_A_TAG - 1) if is_stray else found

        offered = dict.fromkeys(tag for text in texts for tag in self._head_and_tags(text)[1])
        kept: list[str] = []
        for tag in sorted(offered, key=evidence, reverse=True):
            if not kept or (evidence(tag) >= FOR_A_TAG and not self._repeats(tag, kept)):
                kept.append(tag)
        return kept

    def _head_and_tags(self, text: str) -> tuple[str, list[str]]:
        return self.form.tail.split(text) if self.form.tail else ("", self.form.split(text))

    def _repeats(self, tag: str, kept: list[str]) -> bool:
        """As "dog" and "dog dog" do, unless the examples have that very tag."""
        own = content_words(tag)
        nested = any(own <= other or other <= own for other in map(content_words, kept))
        return nested and bool(own) and tag not in self.form.tags

    def _due(self, first: str, parts: list[str]) -> tuple[str, ...]:
        """The sentences that every example has in some form. Of two that are alike, the later."""
        kept, said = list[str](), self.rules.due_in(first)
        for part in reversed(parts):
            if new := self.rules.due_in(part) - said:
                kept.insert(0, part)
                said |= new
        return tuple(kept)

    def _best_closing(self, first: str, closings: list[tuple[str, ...]]) -> tuple[str, ...]:
        """They share most of their words, so the image is also asked what sets each one apart."""

        def completeness(parts: tuple[str, ...]) -> int:
            return len(self.rules.due_in(" ".join([first, *parts])))

        most = max(map(completeness, closings))
        whole = [parts for parts in dict.fromkeys(closings) if completeness(parts) == most]
        texts = [" ".join(parts) for parts in whole]
        merits = [self._chance_of_truth(text) for text in texts]
        if self.contrast and len(texts) > 1:
            for i, likeness in enumerate(self.contrast(texts)):
                merits[i] *= math.exp(WEIGHT_OF_CONTRAST * likeness)
        return whole[merits.index(max(merits))]

    def _chance_of_truth(self, text: str) -> float:
        """Of all its words at once, so that saying more earns nothing."""
        each = (self._evidence(word) for word in self._claims(text))
        return math.prod(1 / (1 + math.exp(-SLOPE * one)) for one in each)

    def _claims(self, text: str) -> list[str]:
        return [word for word in dict.fromkeys(words(text)) if content_words(word) - self.given]

    def _share(self, word: str) -> float:
        return min(self.shares[part] for part in content_words(word))

    def _evidence(self, word: str) -> float:
        return self.likeness.get(word, UNKNOWN_LIKENESS) + AGREEMENT * self._share(word)

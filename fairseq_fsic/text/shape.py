"""The shape of a caption: its punctuation, letter case, articles, numbers and spelling.

Training teaches a model the examples' shape. This file only tells whether a caption has it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from fairseq_fsic.text.words import content_words, words

LEAST_EXAMPLES, LEAST_FOR_PHRASES = 3, 5  # fewer may have anything in common by chance
LONGEST_OPENING = 8  # tokens
_TOKEN = regex.compile(r" ?(?:[\p{L}\p{N}][\w'’-]*|\X)")
_ARTICLES = regex.compile(r"(?i)\b(an?|the)\b")
_NUMBER_WORDS = regex.compile(r"(?i)\b(two|three|four|five|six|seven|eight|nine|ten|twelve)\b")
_BRITISH = regex.compile(
    r"(?i)\b(grey|\w*(colour|flavour|favour|harbour|neighbour|armour|parlour|centre|theatre|metre"
    r"|fibre|jewellery|tyre|pyjama|aeroplane|aluminium|moustache|cosy|doughnut|travelling|kerb))"
)
_AMERICAN = regex.compile(
    r"(?i)\b(gray|\w*(color|flavor|favor|harbor|neighbor|armor|parlor|center|theater"
    r"|fiber|jewelry|pajama|airplane|aluminum|mustache|cozy|donut|traveling))"
)
HABITS = {
    "articles": _ARTICLES,
    "numbers in words": _NUMBER_WORDS,
    "British spelling": _BRITISH,
    "American spelling": _AMERICAN,
}


@dataclass(frozen=True)
class Shape:
    """The default is that of too few examples to tell, which any caption has."""

    steps: tuple[tuple[str, str], ...] = ()  # the kinds of token that follow each other
    marks: dict[str, tuple[int, int]] = field(default_factory=dict)  # how often each may occur
    phrases: tuple[str, ...] = ()  # three tokens in a row that every example has
    avoided: tuple[str, ...] = ()  # of `HABITS`
    openings: dict[str, int] = field(default_factory=dict)  # if there are a few, with their counts

    @classmethod
    def of(cls, examples: Sequence[str]) -> "Shape":
        if len(set(examples)) < LEAST_EXAMPLES:
            return cls()
        counts = list(map(_marks, examples))
        marks = {
            mark: (min(1, *(own[mark] for own in counts)), max(own[mark] for own in counts))
            for mark in sorted(set().union(*counts))
        }
        phrases = set.intersection(*map(_phrases, examples))
        return cls(
            tuple(sorted(set().union(*map(_steps, examples)))),
            marks,
            tuple(sorted(phrases)) if len(examples) >= LEAST_FOR_PHRASES else (),
            _avoided_habits(examples),
            _openings(examples) if len(examples) >= LEAST_FOR_PHRASES else {},
        )

    @classmethod
    def of_lists(cls, examples: Sequence[str]) -> "Shape":
        """A list may have any number of tags, and begin with any."""
        whole = cls.of(examples)
        kinds = {kind.strip() for step in whole.steps for kind in step} & {"x", "Xx", "XX", "9"}
        single = [step for kind in sorted(kinds) for step in (("", kind), (kind, ""))]
        return cls(tuple(sorted({*whole.steps, *single})) if whole.steps else ())

    def faults(self, text: str) -> int:
        """In how many ways it differs from all the examples."""
        if not self.steps:
            return 0
        counts = _marks(text)
        return (
            len(_steps(text) - set(self.steps))
            + sum(not least <= counts[mark] <= most for mark, (least, most) in self.marks.items())
            + (not _phrases(text).issuperset(self.phrases))
            + sum(bool(HABITS[habit].search(text)) for habit in self.avoided)
            + (bool(self.openings) and not self.opening_of(text))
        )

    def opening_of(self, text: str) -> str:
        return max((one for one in self.openings if text.startswith(one)), key=len, default="")

    @property
    def own_words(self) -> frozenset[str]:
        """They belong to the style, and say nothing of one image."""
        return content_words(" ".join([*self.phrases, *self.openings]))


def _kind(token: str) -> str:
    """A mark stands for itself, and a word for its letter case. Both keep the space before them."""
    body = token.lstrip(" ")
    space = token[: len(token) - len(body)]
    if not body[:1].isalnum():
        return token
    if body[0].isdigit():
        return f"{space}9"
    if body.isupper() and len(body) > 1:
        return f"{space}XX"
    return f"{space}Xx" if body[0].isupper() else f"{space}x"


def _steps(text: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *map(_kind, _TOKEN.findall(text)), ""]))


def _marks(text: str) -> Counter[str]:
    tokens = (token.lstrip(" ") for token in _TOKEN.findall(text))
    return Counter(token for token in tokens if token and not token[0].isalnum())


def _phrases(text: str) -> set[str]:
    tokens = _TOKEN.findall(text)
    runs = ("".join(tokens[i : i + 3]).strip() for i in range(len(tokens) - 2))
    return {run for run in runs if content_words(run) and not regex.search(r" an?$", run)}


def _avoided_habits(examples: Sequence[str]) -> tuple[str, ...]:
    """That no example has a habit means something only if one had occasion for it."""
    text = "\n".join(examples)
    had_occasion = {
        "articles": len(words(text)) >= 20,
        "numbers in words": regex.search(r"\b([2-9]|10|12)\b", text),
        "British spelling": _AMERICAN.search(text),
        "American spelling": _BRITISH.search(text),
    }
    return tuple(name for name in HABITS if had_occasion[name] and not HABITS[name].search(text))


def _openings(examples: Sequence[str]) -> dict[str, int]:
    """Such as "Colour photograph" and "Sepia photograph": a few starts that end in one token."""
    starts = [_TOKEN.findall(text)[:LONGEST_OPENING] for text in examples]
    found: dict[str, int] = {}
    for token in starts[0]:
        is_telling = content_words(token) or not token.strip().isalnum()
        if is_telling and all(token in start for start in starts):
            counts = Counter("".join(start[: start.index(token) + 1]) for start in starts)
            if 1 < len(counts) <= max(2, len(examples) // 3):
                found = dict(counts)
    return found

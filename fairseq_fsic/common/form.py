"""What all of a user's captions have in common, which every new caption must have too."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, pstdev
from typing import Any

from fairseq_fsic.common.words import content_words, repeats, sentences, words

LEAST_IMAGES = 3  # that share something, for it to be a rule and not chance or one caption's text
LONG = 25  # words
UNEVEN = 0.55  # a `spread`; sentences that people write to one brief have 0.3 to 0.4
# The share of all tags that were seen only once estimates how often the next one will be new.
FEW_NEW_TAGS, NO_NEW_TAGS = 0.15, 0.03
SEPARATORS = ",;、\n"  # between tags
ENDS = tuple(".!?؟।。！？\"')")


@dataclass(frozen=True)
class Form:
    kind: str = "sentence"  # or "paragraph", "tags" or "json"
    length: float = 0.0  # in words, on average
    opening: str = ""
    ending: str = ""
    last_opening: str = ""  # of the last sentence, where that is not always the same
    last_phrase: str = ""  # words that all those sentences have further on
    punctuated: bool = False  # a caption ends as a sentence does
    separator: str = ", "  # between tags
    sorted_tags: bool = False
    tags: tuple[str, ...] = ()  # those of the examples, if they seldom bring a new one
    closed: bool = False  # no other tag may be used
    common_tags: tuple[str, ...] = ()  # those of them that an export may hold
    spread: float = 0.0  # the standard deviation of the logarithm of the length
    alike: int = 0  # the most `repeats` of nearly all examples; 0 if they are too few to tell

    @classmethod
    def of(cls, images: Sequence[Sequence[str]], kind: str) -> "Form":
        """From the captions of each image."""
        texts = list(dict.fromkeys(text for captions in images for text in captions))
        lengths = [len(words(text)) for text in texts] or [0]
        form = cls(kind, fmean(lengths), spread=pstdev(map(math.log1p, lengths)))
        if min(len(images), len(texts)) < LEAST_IMAGES or kind == "json":
            return form
        opening = _shared_start(texts)
        ending = _shared_start([text[::-1] for text in texts])[::-1].lstrip("".join(ENDS)).lstrip()
        if kind == "tags":
            ending = ending if ending[:1] in SEPARATORS else ""
            return replace(form, opening=opening, ending=ending)._with_tags(images, texts)
        lasts = [parts[-1] for parts in map(sentences, texts) if parts[1:]]
        last_opening = _shared_start(lasts) if len(lasts) == len(texts) else ""
        last_opening = "" if last_opening in ending else last_opening
        form = replace(form, opening=opening, ending=ending, last_opening=last_opening)
        if last_opening:
            form = replace(form, last_phrase=_shared_words([t[len(last_opening) :] for t in lasts]))
        return replace(form, punctuated=are_punctuated(texts), alike=usual_repeats(texts))

    def _with_tags(self, images: Sequence[Sequence[str]], texts: Sequence[str]) -> "Form":
        counts = Counter(tag for captions in images for tag in {*split_tags(",".join(captions))})
        new = sum(count == 1 for count in counts.values()) / counts.total()
        known = tuple(sorted(counts)) if new < FEW_NEW_TAGS else ()
        first, last = len(split_tags(self.opening)), len(split_tags(self.ending))
        lists = [split_tags(text)[first : -last or None] for text in texts]
        return replace(
            self,
            separator=_separator(texts),
            sorted_tags=all(tags == sorted(tags) for tags in lists),
            tags=known,
            closed=new < NO_NEW_TAGS,
            common_tags=tuple(tag for tag in known if counts[tag] >= LEAST_IMAGES),
        )

    @classmethod
    def parse(cls, record: dict[str, Any] | None) -> "Form | None":
        if record is None:
            return None
        form = cls(**record)
        return replace(form, tags=tuple(form.tags), common_tags=tuple(form.common_tags))

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"tags": [*self.tags], "common_tags": [*self.common_tags]}

    def without_rare_tags(self) -> "Form":
        """They may be names. The model can still write them, as it can any new tag."""
        return replace(
            self, tags=self.common_tags, closed=self.closed and self.tags == self.common_tags
        )

    def can_close(self, sentence: str) -> bool:
        spelled = f" {' '.join(words(sentence))} "
        has_phrase = not self.last_phrase or f" {self.last_phrase} " in spelled
        return sentence.startswith(self.last_opening) and has_phrase

    def is_repetitive(self, text: str) -> bool:
        return 0 < self.alike < repeats(text)

    @property
    def is_even(self) -> bool:
        """Sentences of about one length, which CIDEr is made for."""
        return self.kind == "sentence" and self.spread < UNEVEN

    @property
    def is_plain(self) -> bool:
        """One sentence, as any model writes it."""
        return self.kind == "sentence" and not (self.opening or self.ending)


def kind_of(texts: Sequence[str]) -> str:
    if not texts:
        return "sentence"
    if all(map(is_json, texts)):
        return "json"
    lists = [split_tags(text) for text in texts if not text.endswith(ENDS[:-1])]
    tags = [tag for some in lists for tag in some]
    if (
        len(lists) >= 0.9 * len(texts)
        and len(tags) >= 2 * len(lists)
        and fmean(len(t.split()) for t in tags) <= 2.5
    ):
        return "tags"
    several = fmean(len(sentences(text)) > 1 for text in texts) > 0.5
    return "paragraph" if several or fmean(len(words(t)) for t in texts) > LONG else "sentence"


def are_punctuated(texts: Sequence[str]) -> bool:
    return fmean(text.endswith(ENDS) for text in texts) >= 0.7


def usual_repeats(texts: Sequence[str]) -> int:
    """People repeat "there is a" in a paragraph, but hardly in a sentence."""
    return max(1, sorted(map(repeats, texts))[math.ceil(0.95 * (len(texts) - 1))])


def is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def split_tags(text: str) -> list[str]:
    return [tag for part in re.split(f"[{SEPARATORS}]", text) if (tag := part.strip())]


def _separator(texts: Sequence[str]) -> str:
    return Counter(re.findall(f"[{SEPARATORS}] ?", "".join(texts)) or [", "]).most_common(1)[0][0]


def _shared_start(texts: Sequence[str]) -> str:
    """Whole words. A lone "A" or "The" is shared by chance."""
    start = os.path.commonprefix(list(texts))  # noqa: RUF071 (they are no paths)
    if any(text[len(start) : len(start) + 1].isalnum() for text in texts):
        start = re.sub(r"[A-Za-zÀ-ӿ\d]+$", "", start)
    start = start.rstrip()
    marked = start.endswith((",", ";", ":")) and bool(words(start))  # as a trigger word is
    return (
        start if marked or len(words(start)) > 1 or len("".join(content_words(start))) > 1 else ""
    )


def _shared_words(texts: Sequence[str]) -> str:
    """The longest run that all have, if it is more than a word or a stock phrase like "in the"."""
    first, *others = (words(text) for text in texts)
    spelled = [f" {' '.join(other)} " for other in others]
    for size in range(min(len(first), LONG), 1, -1):
        for run in (" ".join(first[i : i + size]) for i in range(len(first) - size + 1)):
            if content_words(run) and all(f" {run} " in other for other in spelled):
                return run
    return ""

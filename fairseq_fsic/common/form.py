"""What all of a user's captions have in common, which every new caption must have too."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from statistics import fmean, median, pstdev
from typing import Any

from fairseq_fsic.common.words import content_words, repeats, sentences, words

# Images that must share some words for that to be a rule, and no chance. Few are enough for words
# that stand apart, as a trigger word or a whole sentence does, and more are needed for any others.
LEAST_IMAGES, LEAST_FOR_LONG, LEAST_FOR_ANY = 3, 5, 12
LONG = 25  # words
UNEVEN = 0.55  # a `spread`; sentences that people write to one brief have 0.3 to 0.4
# The share of all tags that were seen only once estimates how often the next one will be new.
FEW_NEW_TAGS, NO_NEW_TAGS = 0.15, 0.03
# Of these kinds, a pretrained model's greedy caption is truer than any that ranking chooses.
GREEDY_KINDS = ("paragraph", "tags", "json")
SEPARATORS = ",;、\n"  # between tags
_COINED = re.compile(
    r"\b(?!(?i:tv|pc|cd|dvd|dj|mrs?|dr|st|ct|mri)\b)"
    r"([bcdfghj-np-tvwxz]{2,}|\w*[hjqvwxz]{3}\w*|[A-Z]{3,}|[a-zA-Z]+[\d_]\w*)\b"
)
ENDS = tuple(".!?؟।。！？\"')")


@dataclass(frozen=True)
class Form:
    kind: str = "sentence"  # or "paragraph", "tags" or "json"
    length: float = 0.0  # in words, on average
    opening: str = ""
    ending: str = ""
    last_opening: str = ""  # of a sentence that all have, usually the last before any ending
    last_phrase: str = ""  # words that all those sentences have further on
    last_phrase_text: str = ""  # as they spell it, with a comma if all have one before it
    punctuated: bool = False  # a caption ends as a sentence does
    separator: str = ", "  # between tags
    sorted_tags: bool = False
    tags: tuple[str, ...] = ()  # those of the examples, if they seldom bring a new one
    closed: bool = False  # no other tag may be used
    common_tags: tuple[str, ...] = ()  # those of them that an export may hold
    spread: float = 0.0  # the standard deviation of the logarithm of the length
    alike: int = 0  # the most `repeats` of nearly all examples; 0 if they are too few to tell
    after_last: int = 0  # sentences that usually follow the one with `last_opening`
    before_last: int = 0  # and those that usually come before it
    fixed: tuple[tuple[int, str], ...] = ()  # whole sentences further inside, with their places

    @classmethod
    def of(cls, images: Sequence[Sequence[str]], kind: str) -> "Form":
        """From the captions of each image."""
        texts = list(dict.fromkeys(text for captions in images for text in captions))
        lengths = [len(words(text)) for text in texts] or [0]
        form = cls(kind, fmean(lengths), spread=pstdev(map(math.log1p, lengths)))
        if min(len(images), len(texts)) < LEAST_IMAGES or kind == "json":
            return form
        count = min(len(images), len(texts))
        if kind == "tags":
            return replace(form, separator=separator_of(texts))._with_tags(images, texts, count)
        opening, ending = _shared_opening(texts, count), _shared_ending(texts, count)
        form = replace(form, opening=opening, ending=ending, alike=usual_repeats(texts))
        whole = bool(ending) and not joins(ending)
        bodies = [text.removesuffix(ending) if whole else text for text in texts]
        inner = [[part.strip() for part in sentences(body.strip())] for body in bodies]
        return replace(form, punctuated=are_punctuated(texts))._with_sentences(inner, count)

    def _with_sentences(self, texts: list[list[str]], count: int) -> "Form":
        """What all have after their first sentence."""
        shared = [s for s in texts[0][1:] if all(s in other[1:] for other in texts)]
        shared = [s for s in shared if len(words(s)) > 2 and s not in self.opening]
        fixed = tuple((round(median(t.index(s) for t in texts)), s) for s in shared)
        rest = [
            [s for s in parts[1:] if s not in shared and s not in self.opening] for parts in texts
        ]
        for sentence in reversed(rest[0]):
            places = [
                max(
                    range(len(own)),
                    key=lambda i: (len(_shared_start([sentence, own[i]])), i),
                    default=None,
                )
                for own in rest
            ]
            if None in places:
                break
            alike = [own[place or 0] for own, place in zip(rest, places, strict=True)]
            after = round(
                median(len(own) - 1 - (p or 0) for own, p in zip(rest, places, strict=True))
            )
            start = _without_article(_shared_start(alike))
            # People begin many a sentence with "There is a", and then it is no part of a form.
            if content_words(start) and count >= (LEAST_FOR_LONG if after else LEAST_IMAGES):
                phrase = _without_article(_shared_words([text[len(start) :] for text in alike]))
                before = round(median(t.index(s) for t, s in zip(texts, alike, strict=True)))
                own = replace(self, fixed=fixed, last_opening=start, last_phrase=phrase)
                own = replace(own, last_phrase_text=_as_spelled(phrase, alike))
                return replace(own, before_last=before, after_last=after)
        return replace(self, fixed=fixed)

    def _with_tags(
        self, images: Sequence[Sequence[str]], texts: Sequence[str], count: int
    ) -> "Form":
        counts = Counter(tag for own in images for tag in {t for c in own for t in self.split(c)})
        new = sum(count == 1 for count in counts.values()) / counts.total()
        known = tuple(sorted(counts)) if new < FEW_NEW_TAGS else ()
        lists = list(map(self.split, texts))
        # A few lists may all begin with "dog", by chance.
        first, last = (
            tags
            if count >= LEAST_FOR_ANY
            or _is_coined(" ".join(tags))
            or len(words(" ".join(tags))) > 2
            else []
            for tags in (_shared_tags(lists), _shared_tags([own[::-1] for own in lists])[::-1])
        )
        lists = [tags[len(first) : -len(last) or None] for tags in lists]
        start = _shared_start(texts)  # a trigger word may also be part of the first tag
        return replace(
            self,
            opening=self.separator.join(first) + self.separator.strip(" ")
            if first
            else start * _is_coined(start),
            ending="".join(self.separator + tag for tag in last),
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
        return replace(
            form,
            tags=tuple(form.tags),
            common_tags=tuple(form.common_tags),
            fixed=tuple((place, text) for place, text in form.fixed),
        )

    def record(self) -> dict[str, Any]:
        return asdict(self) | {
            "tags": [*self.tags],
            "common_tags": [*self.common_tags],
            "fixed": list(map(list, self.fixed)),
        }

    def split(self, text: str) -> list[str]:
        return split_tags(text, self.separator)

    @property
    def fixed_parts(self) -> list[str]:
        own = (self.opening, self.last_opening, self.last_phrase, self.ending)
        return [*own, *(sentence for _, sentence in self.fixed)]

    def rules(self) -> list[str]:
        """What every caption will be made to have, in words."""
        found = {
            f"starts with {self.opening!r}": self.opening,
            f"has a sentence that starts with {self.last_opening!r}": self.last_opening,
            f"goes on in it with {self.last_phrase!r}": self.last_phrase_text,
            **{f"has the sentence {text!r}": text for _, text in self.fixed},
            f"ends with {self.ending!r}": self.ending,
            "has its tags in alphabetical order": self.sorted_tags,
            f"has only your {len(self.tags)} tags": self.closed,
            "is valid JSON": self.kind == "json",
        }
        return [rule for rule, holds in found.items() if holds]

    def without_rare_tags(self) -> "Form":
        """They may be names. The model can still write them, as it can any new tag."""
        return replace(
            self, tags=self.common_tags, closed=self.closed and self.tags == self.common_tags
        )

    def can_close(self, sentence: str) -> bool:
        spelled = f" {' '.join(words(sentence))} "
        has_phrase = not self.last_phrase or f" {self.last_phrase} " in spelled
        return sentence.startswith(self.last_opening) and has_phrase

    def has_its_sentence(self, text: str) -> bool:
        return not self.last_opening or any(map(self.can_close, sentences(text)))

    def is_repetitive(self, text: str) -> bool:
        return 0 < self.alike < repeats(text)

    @property
    def is_even(self) -> bool:
        """Sentences of about one length, which CIDEr is made for."""
        return self.kind == "sentence" and self.spread < UNEVEN

    @property
    def is_plain(self) -> bool:
        """One sentence, as any model writes it."""
        return self.kind == "sentence" and not (self.opening or self.ending or self.fixed)


def kind_of(texts: Sequence[str]) -> str:
    if not texts:
        return "sentence"
    if all(map(is_json, texts)):
        return "json"
    separator = separator_of(texts)
    lists = [split_tags(text, separator) for text in texts if not text.endswith(ENDS[:-1])]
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


def split_tags(text: str, separator: str = "") -> list[str]:
    """Where commas separate the tags, a semicolon is part of one, as in the emoticon ";d"."""
    mark = (separator or separator_of([text]))[0]
    return [tag for part in re.split(f"[{mark}\n]", text) if (tag := part.strip())]


def separator_of(texts: Sequence[str]) -> str:
    """The one that most of the texts have, with any space after it."""
    counts = {mark: sum(bool(re.search(f"{mark}.", t, re.S)) for t in texts) for mark in SEPARATORS}
    mark = max(counts, key=counts.__getitem__)
    return Counter(re.findall(f"{mark} ?", "".join(texts)) or [", "]).most_common(1)[0][0]


def _shared_start(texts: Sequence[str]) -> str:
    """Whole words."""
    start = os.path.commonprefix(list(texts))  # noqa: RUF071 (they are no paths)
    if any(text[len(start) : len(start) + 1].isalnum() for text in texts):
        start = re.sub(r"[A-Za-zÀ-ӿ\d]+$", "", start)
    return start.rstrip()


def _without_article(shared: str) -> str:
    """Between "a" and "an", the next word decides."""
    return re.sub(r" an?$", "", shared)


def _is_evident(shared: str, count: int) -> bool:
    """For words that do not stand apart. A lone "A" or "The" is shared by chance, however often."""
    long = len(words(shared)) > 3 and len(content_words(shared)) > 1
    telling = len(words(shared)) > 1 or len("".join(content_words(shared))) > 1
    return telling and (_is_coined(shared) or count >= (LEAST_FOR_LONG if long else LEAST_FOR_ANY))


def _is_coined(shared: str) -> bool:
    """Has it a word that was made up as a trigger, such as "sks", "ohwx", "TOK" or "xq7"?"""
    return bool(_COINED.search(shared))


def _is_marker(shared: str) -> bool:
    """ "ohwx style" is one, and "In the snow" is how a sentence may begin."""
    spelled = words(shared)
    return len(spelled) > 3 or (bool(spelled) and bool(content_words(spelled[0])))


def _shared_opening(texts: Sequence[str], count: int) -> str:
    start = _shared_start(texts)
    apart = re.match(r"(?s).*[,;:.!?，：。](?=\s|$|[^\x00-\x7f])", start)
    marker = apart[0] if apart and _is_marker(apart[0]) else ""
    return _without_article(start) if _is_evident(start.removeprefix(marker), count) else marker


def _shared_ending(texts: Sequence[str], count: int) -> str:
    end = _shared_start([text[::-1] for text in texts])[::-1]
    marked = re.search(r"(?s)[,;:，].*|(?<=[.!?。\n]).*\w.*", end)
    whole, apart = end.lstrip("".join(ENDS)).lstrip(), marked[0].lstrip() if marked else ""
    if apart and not joins(apart):  # whole sentences, whatever the one before happens to end in
        return apart
    return whole if _is_evident(whole, count) else apart if _is_marker(apart) else ""


def joins(ending: str) -> bool:
    """Does it belong to the last sentence?"""
    return ending[0].islower() or ending[0] in ",;:，"


def _shared_tags(lists: list[list[str]]) -> list[str]:
    same = takewhile(lambda tags: len(set(tags)) == 1, zip(*lists, strict=False))
    return [tags[0] for tags in same]


def _shared_words(texts: Sequence[str]) -> str:
    """The longest run that all have, if it is more than a word or a stock phrase like "in the"."""
    first, *others = (words(text) for text in texts)
    spelled = [f" {' '.join(other)} " for other in others]
    for size in range(min(len(first), LONG), 1, -1):
        for run in (" ".join(first[i : i + size]) for i in range(len(first) - size + 1)):
            if content_words(run) and all(f" {run} " in other for other in spelled):
                return run
    return ""


def _as_spelled(phrase: str, texts: Sequence[str]) -> str:
    """Empty if the texts differ in that."""
    pattern = r"(?i),? " + r"\W+".join(map(re.escape, phrase.split()))
    found = [match[0] for text in texts if (match := re.search(pattern, text))]
    spellings = set(found) if len(set(found)) == 1 else {one.lstrip(",") for one in found}
    return spellings.pop() if phrase and len(spellings) == 1 else ""

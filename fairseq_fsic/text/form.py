"""What all of a user's captions have in common, which every new caption must have too."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from statistics import fmean, pstdev

from fairseq_fsic.text.shape import Shape
from fairseq_fsic.text.tag_tail import TagTail
from fairseq_fsic.text.words import content_words, repeats, sentences, words

# Images that must share some words for that to be a rule, and no chance. Few are enough for words
# that stand apart, as a trigger word or a whole sentence does, and more are needed for any others.
LEAST_IMAGES, LEAST_FOR_LONG, LEAST_FOR_ANY = 3, 5, 12
LONG = 25  # words
UNEVEN = 0.55  # a `spread`; sentences that people write to one brief have 0.3 to 0.4
# The share of all tags that were seen only once estimates how often the next one will be new.
FEW_NEW_TAGS, NO_NEW_TAGS = 0.15, 0.03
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
    punctuated: bool = False  # a caption ends as a sentence does
    separator: str = ", "  # between tags
    sorted_tags: bool = False
    tags: tuple[str, ...] = ()  # those of the examples, if they seldom bring a new one
    closed: bool = False  # no other tag may be used
    common_tags: tuple[str, ...] = ()  # that an export may hold; in a tail, those that all have
    spread: float = 0.0  # the standard deviation of the logarithm of the length
    alike: int = 0  # the most `repeats` of nearly all examples; 0 if they are too few to tell
    shape: Shape = field(default_factory=Shape)  # of the text before any tail
    tail: TagTail | None = None
    keys: tuple[tuple[str, ...], ...] = ()  # each set of them that an example in JSON has

    @classmethod
    def of(cls, images: Sequence[Sequence[str]], kind: str) -> "Form":
        """From the captions of each image."""
        texts = list(dict.fromkeys(text for captions in images for text in captions))
        lengths = [len(words(text)) for text in texts] or [0]
        form = cls(kind, fmean(lengths), spread=pstdev(map(math.log1p, lengths)))
        count = min(len(images), len(texts))
        if kind == "json":
            return replace(form, keys=tuple(sorted({_keys_of(text) for text in texts})))
        if count < LEAST_IMAGES:
            return form
        if kind == "tags":
            form = replace(form, separator=separator_of(texts), shape=Shape.of_lists(texts))
            return form._with_tags(images, texts, count)
        if tail := TagTail.of(texts):
            form = replace(form, tail=tail, common_tags=_in_every_tail(tail, texts, count))
            texts = [tail.split(text)[0] for text in texts]
        return replace(
            form,
            opening=_shared_opening(texts, count),
            ending=_shared_ending(texts, count),
            alike=usual_repeats(texts),
            punctuated=are_punctuated(texts),
            shape=Shape.of(texts),
        )

    def faults(self, caption: str) -> int:
        """In how many ways its shape differs from that of all the examples."""
        if self.keys:
            keys, known = set(_keys_of(caption)), list(map(set, self.keys))
            return int(not set.intersection(*known) <= keys <= set.union(*known))
        if not self.tail:
            return self.shape.faults(caption)
        head, tags = self.tail.split(caption)
        return self.shape.faults(head) + (not tags or self.tail.join(head, tags) != caption)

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
        if first:
            opening = self.separator.join(first) + self.separator.strip(" ")
        else:  # a trigger word may also be part of the first tag
            opening = start if _is_coined(start := _shared_start(texts)) else ""
        return replace(
            self,
            opening=opening,
            ending="".join(self.separator + tag for tag in last),
            sorted_tags=all(tags == sorted(tags) for tags in lists),
            tags=known,
            closed=new < NO_NEW_TAGS,
            common_tags=tuple(tag for tag in known if counts[tag] >= LEAST_IMAGES),
        )

    def split(self, text: str) -> list[str]:
        return split_tags(text, self.separator)

    @property
    def own_words(self) -> frozenset[str]:
        """They belong to the style, and say nothing of one image."""
        in_every_tail = self.common_tags if self.tail else ()
        fixed = " ".join([self.opening, self.ending, *in_every_tail])
        return content_words(fixed) | self.shape.own_words

    def rules(self) -> list[str]:
        """What every caption will be made to have, in words."""
        found = {
            f"starts with {self.opening!r}": self.opening,
            f"ends with {self.ending!r}": self.ending,
            "has its tags in alphabetical order": self.sorted_tags,
            f"has only your {len(self.tags)} tags": self.closed,
            "is valid JSON": self.kind == "json",
        }
        return [rule for rule, holds in found.items() if holds]

    def without_rare_words(self) -> "Form":
        """For an export. They may be names, which the model can still write, as any new word."""
        shape = self.shape
        if min(shape.openings.values(), default=LEAST_IMAGES) < LEAST_IMAGES:
            shape = replace(shape, openings={})
        if self.kind != "tags":
            return replace(self, shape=shape)
        closed = self.closed and self.tags == self.common_tags
        return replace(self, shape=shape, tags=self.common_tags, closed=closed)

    def is_repetitive(self, text: str) -> bool:
        return 0 < self.alike < repeats(text)

    @property
    def is_even(self) -> bool:
        """Sentences of about one length, which CIDEr is made for."""
        return self.kind == "sentence" and self.spread < UNEVEN

    @property
    def is_plain(self) -> bool:
        """One sentence, as any model writes it."""
        return self.kind == "sentence" and not (self.opening or self.ending or self.tail)


def kind_of(texts: Sequence[str]) -> str:
    if not texts:
        return "sentence"
    if all(map(is_json, texts)):
        return "json"
    if tail := TagTail.of(texts):
        texts = [tail.split(text)[0] for text in texts]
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


def _keys_of(text: str) -> tuple[str, ...]:
    value = json.loads(text) if is_json(text) else None
    return tuple(sorted(value)) if isinstance(value, dict) else ()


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


def _in_every_tail(tail: TagTail, texts: Sequence[str], count: int) -> tuple[str, ...]:
    """Such as a shop's own hashtag."""
    first, *others = (tail.split(text)[1] for text in texts)
    shared = tuple(tag for tag in first if all(tag in own for own in others))
    return shared if count >= LEAST_FOR_LONG else ()


def notes_on_forms(forms: Mapping[str, Form]) -> list[str]:
    """What a plan tells the user of the rules that new captions are held to."""
    names = {field: f"the field {field!r} always" if field else "every caption" for field in forms}
    return [
        f"Like yours, {names[field]} {'; '.join(rules)}. --keep-form off drops that."
        for field, form in forms.items()
        if (rules := form.rules())
    ]

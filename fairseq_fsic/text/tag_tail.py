"""A list of tags at the end of a caption, as in "A cat on a bed. #cat #bed"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import regex

# A model that learns few lists in capitals or as hashtags only repeats them. In this plain
# spelling, it names what it sees.
PLAIN = "\nTags:"
LEAST_EXAMPLES, MOST_WORDS = 3, 3
_MARKS = regex.compile(r" ?[^\w ’'.-]+(?: (?=\w))?| -+ |(?<=\w)\. (?=\w)")
_END = regex.compile(r"[^\w\s]*$")
_LABEL = regex.compile(r"(?:(?<=[.!?])\s+|\s*[|\n]\s*)\w[\w ]*$")  # as in "A cat. Keywords"
_TAG = regex.compile(r"\w[\w'’-]*( \w[\w'’-]*)*")
_CASES = {"lower": str.lower, "upper": str.upper, "title": str.title}


@dataclass(frozen=True)
class TagTail:
    lead: str  # between the text and the first tag
    separator: str
    case: str = ""  # one of `_CASES`, if all tags have it
    spaceless: bool = False
    most: int = 1  # tags in a caption
    end: str = ""  # after the last tag, such as a bracket

    @classmethod
    def of(cls, examples: Sequence[str]) -> "TagTail | None":
        ends = {end[0] for end in map(_END.search, examples) if end}
        if len(set(examples)) < LEAST_EXAMPLES or len(ends) > 1:
            return None
        (end,) = ends
        marks = [_MARKS.findall(text.removesuffix(end)) for text in examples]
        leads = [mark for mark in dict.fromkeys(marks[0]) if all(mark in own for own in marks)]
        separators = dict.fromkeys(own[-1] for own in marks if own)
        tails = (cls(*both, end=end) for both in product(reversed(leads), separators))
        fitting = [tail for tail in tails if tail._fits(examples)]
        if not fitting:
            return None
        # In "A cat | CAT; BED", a list that began at the semicolon would leave out its first tag.
        tail = max(fitting, key=lambda one: sum(len(one._as_spelled(text)[1]) for text in examples))
        heads, lists = zip(*map(tail._as_spelled, examples), strict=True)
        labels = {label[0] if (label := _LABEL.search(head)) else "" for head in heads}
        return replace(
            tail,
            lead=labels.pop() + tail.lead if len(labels) == 1 else tail.lead,
            case=_case_of([tag for own in lists for tag in own]),
            spaceless=tail.separator.endswith(("#", "@")),
            most=max(map(len, lists)),
        )

    def split(self, caption: str) -> tuple[str, list[str]]:
        """The text, and the tags in plain spelling. The caption may have either spelling."""
        if PLAIN in caption:
            head, _, rest = caption.partition(PLAIN)
            tags = rest.partition("\n")[0].split(",")
        else:
            head, tags = self._as_spelled(caption)
        spaced = (regex.sub(r"(?<=\p{Ll})(?=\p{Lu})", " ", tag.strip(" .")) for tag in tags)
        plain = (tag.lower() if self.case else tag for tag in spaced if _TAG.fullmatch(tag))
        return head.rstrip(), list(dict.fromkeys(plain))

    def join(self, head: str, tags: Sequence[str]) -> str:
        spelled = [_CASES[self.case](tag) if self.case else tag for tag in tags]
        if self.spaceless:
            spelled = [tag.replace(" ", "") for tag in spelled]
        if not spelled:
            return head
        head = head.removesuffix(self.lead.strip())
        return head + self.lead + self.separator.join(spelled) + self.end

    def plain(self, caption: str) -> str:
        head, tags = self.split(caption)
        return f"{head}{PLAIN} {', '.join(tags)}"

    def _as_spelled(self, caption: str) -> tuple[str, list[str]]:
        cut = caption.partition if self.lead == self.separator else caption.rpartition
        head, lead, rest = cut(self.lead)
        rest = rest.removesuffix(self.end)
        if not lead:
            return caption, []
        if lead == ". ":
            head += "."
        return head, [tag.strip() for tag in rest.split(self.separator.strip(" "))]

    def _fits(self, examples: Sequence[str]) -> bool:
        heads, lists = zip(*map(self._as_spelled, examples), strict=True)
        tags = [tag for own in lists for tag in own]
        is_prose = self.lead == self.separator and self.lead in (", ", ". ")
        return (
            not is_prose
            and all(_TAG.fullmatch(tag) and len(tag.split()) <= MOST_WORDS for tag in tags)
            and fmean(map(len, lists)) >= 1.5
            and len(set(map(tuple, lists))) > 1  # or it is a fixed ending
            and fmean(len(head.split()) for head in heads) > MOST_WORDS
        )


def _case_of(tags: Sequence[str]) -> str:
    if all(tag[0].isupper() and not tag.isupper() for tag in tags):
        return "title"
    return next((c for c in ("lower", "upper") if all(_CASES[c](tag) == tag for tag in tags)), "")

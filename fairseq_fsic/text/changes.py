"""Changes that a person makes to many captions at once: of a phrase, or of a tag."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import regex

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.form import SEPARATORS, separator_of, split_tags
from fairseq_fsic.text.words import clean

Change = Callable[[str], str]
Match = Literal["words", "text", "pattern"]
PATTERN_SECONDS = 1
LEAST_PAIRS, MOST_DISORDER = 3, 0.1  # of neighbouring tags, for lists to count as sorted
_SPACED_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"  # those scripts have no spaces
_GAP = "\0"  # stands where a phrase was deleted
_ENDS, _PAUSES = ".!?。！？", ",;:，、；"
_MARK = rf"[{_ENDS}{_PAUSES}]+| *[–—]| +-(?= )"
_AROUND_GAP = regex.compile(rf"({_MARK})?([ \t]*)\0(?:[ \t{_PAUSES}]*\0)*({_MARK})?([ \t]*)")
_BRACKETED_GAP = regex.compile(r"""[(\["“«] *\0 *[)\]"”»]""")
_CONJUNCTION = "(?:and|or|but|&)"
# A conjunction goes with the phrase if that was all that it joined.
_JOINED_GAP = regex.compile(
    rf"(?<!\w){_CONJUNCTION} +\0(?= *(?:[{_ENDS}{_PAUSES})]|$))"
    rf"|(?<=(?:^|[{_ENDS}{_PAUSES}(]) *)\0 +{_CONJUNCTION}(?!\w)",
    regex.MULTILINE,
)


def replacing_text(find: str, by: str, match: Match, case: bool) -> Change:
    """With `case`, letter case must match. Without, a capital at the start stays one."""
    pattern = _pattern_of(unicodedata.normalize("NFC", find), match, case)

    def replacement(found: regex.Match[str]) -> str:
        new = found.expand(by) if match == "pattern" else by
        if not new.strip():
            return _GAP if _is_phrase(found) else new
        gains_capital = not case and found[0][:1].isupper() and not find[:1].isupper()
        return _capitalised(new) if gains_capital else new

    def change(caption: str) -> str:
        try:
            changed = pattern.sub(replacement, caption, timeout=PATTERN_SECONDS)
        except TimeoutError:
            raise InputError("the pattern takes too long") from None
        except (regex.error, IndexError) as error:
            raise InputError(f"the replacement is not valid: {error}") from None
        return _closed_up(changed, caption[:1].isupper()) if _GAP in changed else changed

    return change


def _pattern_of(find: str, match: Match, case: bool) -> regex.Pattern[str]:
    if not find:
        raise InputError("there is nothing to find")
    text = find
    if match != "pattern":
        text = regex.sub("['’]", "['’]", regex.escape(find))
    if match == "words" and regex.match(_SPACED_LETTER, find[0], regex.V1):
        text = f"(?<!{_SPACED_LETTER}){text}"
    if match == "words" and regex.match(_SPACED_LETTER, find[-1], regex.V1):
        text = f"{text}(?!{_SPACED_LETTER})"
    try:
        return regex.compile(text, regex.V1 if case else regex.V1 | regex.IGNORECASE)
    except regex.error as error:
        raise InputError(f"the pattern is not valid: {error}") from None


def _is_phrase(found: regex.Match[str]) -> bool:
    """Or is it only part of a word, or punctuation, which leaves nothing to mend?"""
    edges = (found.string[max(0, at - 1) : at + 1] for at in found.span())
    cuts_word = any(regex.fullmatch(_SPACED_LETTER * 2, edge, regex.V1) for edge in edges)
    return not cuts_word and any(map(str.isalnum, found[0]))


def _closed_up(text: str, has_capitals: bool) -> str:
    """Where a phrase was deleted, with only the punctuation that the rest still needs."""
    text = _JOINED_GAP.sub(_GAP, _BRACKETED_GAP.sub(_GAP, text))
    while found := _AROUND_GAP.search(text):
        head, rest = text[: found.start()], text[found.end() :]
        before, space_before, after, space_after = found.groups("")
        starts_line, ends_line = head[-1:] in ("", "\n"), rest[:1] in ("", "\n")
        starts_sentence = starts_line or before.endswith(tuple(_ENDS))
        if starts_line or head.endswith("("):
            mark = ""
        elif starts_sentence:
            mark = before
        elif ends_line or rest.startswith(")"):
            mark = after if after.endswith(tuple(_ENDS)) else ""
        else:
            mark = after or before
        if starts_line or ends_line or head.endswith("(") or rest.startswith(")"):
            space = ""
        else:
            space = space_after or space_before
        if starts_sentence and has_capitals:
            rest = _capitalised(rest)
        text = head + mark + space + rest
    return text


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class TagStyle:
    """How a field's lists of tags are written."""

    separator: str = ", "
    is_sorted: bool = False
    triggers: frozenset[str] = frozenset()  # that stand before the sorted tags

    @classmethod
    def of(cls, drafts: Sequence[str], captions: Sequence[str]) -> "TagStyle":
        """By the person's captions, and by the drafts as far as those are too few."""
        lists_of_own = [text for text in captions if any(mark in text for mark in SEPARATORS)]
        separator = separator_of(lists_of_own or drafts)
        texts = captions if len(lists_of_own) >= LEAST_PAIRS else [*captions, *drafts]
        lists = [split_tags(text.casefold(), separator) for text in texts]
        triggers = _triggers(lists)
        pairs = [pair for tags in lists for pair in pairwise(tags[_head(tags, triggers) :])]
        disorder = sum(first > second for first, second in pairs)
        is_sorted = len(pairs) >= LEAST_PAIRS and disorder <= MOST_DISORDER * len(pairs)
        return cls(separator, is_sorted, triggers if is_sorted else frozenset())

    def split(self, text: str) -> list[str]:
        return split_tags(text, self.separator)

    def typed(self, text: str) -> list[str]:
        """People type commas between tags, whatever separates them in their captions."""
        tags = [own for tag in self.split(clean(text)) for own in split_tags(tag, ",")]
        return list({tag.casefold(): tag for tag in tags}.values())

    def place_for(self, tag: str, tags: list[str], usual: int) -> int:
        """Its place in a sorted list, or else the `usual` one."""
        keys = [one.casefold() for one in tags]
        start = _head(keys, self.triggers)
        if not self.is_sorted or usual < start:
            return usual
        return next((i for i in range(start, len(keys)) if keys[i] > tag.casefold()), len(keys))


def _triggers(lists: list[list[str]]) -> frozenset[str]:
    """Tags that keep one place in several lists, even where the alphabet would have them later."""
    places = defaultdict(list)
    for tags in lists:
        for place, tag in enumerate(tags):
            places[tag].append(place)
    early = {first for tags in lists for first, second in pairwise(tags) if first > second}
    return frozenset(tag for tag in early if places[tag][1:] and len(set(places[tag])) == 1)


def _head(tags: list[str], triggers: frozenset[str]) -> int:
    """How many tags come before the sorted ones."""
    return max((place for place, tag in enumerate(tags, 1) if tag in triggers), default=0)


def retagging(remove: str, add: str, style: TagStyle, first: bool = False) -> Change:
    """Each may name several tags. With both, it renames. `first` puts the new ones at the start."""
    unwanted, wanted = {tag.casefold() for tag in style.typed(remove)}, style.typed(add)
    if not unwanted and not wanted:
        raise InputError("name a tag")
    if remove:
        unwanted.add(clean(remove).casefold())  # a comma may be part of it, as in "Paris, France"
    moved = {tag.casefold() for tag in wanted} if first else set()

    def change(caption: str) -> str:
        tags = style.split(caption)
        places = [i for i, tag in enumerate(tags) if tag.casefold() in unwanted]
        if unwanted and not places:
            return caption
        new = [tag for tag in tags if tag.casefold() not in unwanted | moved]
        place = 0 if first else min(places, default=len(new))
        is_trigger = first or any(tags[i].casefold() in style.triggers for i in places)
        for tag in wanted:
            if tag.casefold() not in map(str.casefold, new):
                new.insert(place if is_trigger else style.place_for(tag, new, place), tag)
                place += 1
        return caption if new == tags else _joined(new, caption, style)

    return change


def _joined(tags: list[str], caption: str, style: TagStyle) -> str:
    """Those that were neighbours in the caption keep what stood between them, as a line break."""
    parts = regex.split(rf"((?:\s*[{style.separator[0]}\n])+\s*)", caption)
    gaps = {(parts[i - 1], parts[i + 1]): parts[i] for i in range(1, len(parts), 2)}
    rest = (gaps.get(pair, style.separator) + pair[1] for pair in pairwise(tags))
    return "".join([*tags[:1], *rest])

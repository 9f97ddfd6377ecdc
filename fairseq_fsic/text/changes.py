"""Changes that a person makes to many captions at once: of a phrase, or of a tag."""

from collections.abc import Callable
from typing import Literal

import regex

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.text.form import Form

Change = Callable[[str], str]
Match = Literal["words", "text", "pattern"]
PATTERN_SECONDS = 1
_GAP = "\0"  # stands where a phrase was deleted
_AROUND_GAP = regex.compile(r"([,;:.!?]*)[ \t]*\0[\0 \t]*([,;:.!?]*)[ \t]*")


def replacing_text(find: str, by: str, match: Match, case: bool) -> Change:
    if not find:
        raise InputError("there is nothing to find")
    text = find if match == "pattern" else regex.escape(find)
    if match == "words":
        letter = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"  # those scripts have no spaces
        start, end = (regex.match(letter, edge, regex.V1) for edge in (find[0], find[-1]))
        text = (f"(?<!{letter})" if start else "") + text + (f"(?!{letter})" if end else "")
    try:
        pattern = regex.compile(text, regex.V1 if case else regex.V1 | regex.IGNORECASE)
    except regex.error as error:
        raise InputError(f"the pattern is not valid: {error}") from None

    def replacement(found: regex.Match[str]) -> str:
        new = found.expand(by) if match == "pattern" else by
        if not new.strip():
            before, after = found.string[: found.start()][-1:], found.string[found.end() :][:1]
            return (
                new
                if before.isalnum()
                and found[0][:1].isalnum()
                or after.isalnum()
                and found[0][-1:].isalnum()
                or not found[0].strip()
                else _GAP
            )
        is_capital = not case and found[0][:1].isupper() and not find[:1].isupper()
        return new[:1].upper() + new[1:] if is_capital else new

    def change(caption: str) -> str:
        try:
            changed = pattern.sub(replacement, caption, timeout=PATTERN_SECONDS)
        except TimeoutError:
            raise InputError("the pattern takes too long") from None
        except (regex.error, IndexError) as error:
            raise InputError(f"the replacement is not valid: {error}") from None
        return _closed_up(changed, caption[:1].isupper())

    return change


def retagging(remove: str, add: str, form: Form, first: bool = False) -> Change:
    """Each may name several tags. With both, it renames a tag where that stands."""
    unwanted, wanted = (
        [t for p in form.split(text) for t in _typed(p, form)] for text in (remove, add)
    )
    if not unwanted and not wanted:
        raise InputError("name a tag")

    def change(caption: str) -> str:
        tags, gone = form.split(caption), {tag.casefold() for tag in unwanted}
        if gone:
            new = [own for tag in tags for own in (wanted if tag.casefold() in gone else [tag])]
        else:
            new = [*wanted, *tags] if first else [*tags, *wanted]
        new = _each_once(new)
        if new == tags:
            return caption
        if form.sorted_tags and not first:
            # What stood before the sorted tags, such as a trigger, stays there.
            start = next(i for i in range(len(tags) + 1) if tags[i:] == sorted(tags[i:]))
            lead = [tag for tag in new if tag in tags[:start] or tag in form.split(form.opening)]
            new = lead + sorted(tag for tag in new if tag not in lead)
        return form.separator.join(new)

    return change


def _typed(text: str, form: Form) -> list[str]:
    """People type commas between tags, whatever separates them in their captions."""
    return (
        [text]
        if form.separator[0] == ","
        else [tag.strip() for tag in text.split(",") if tag.strip()]
    )


def _each_once(tags: list[str]) -> list[str]:
    found: dict[str, str] = {}
    for tag in tags:
        found.setdefault(tag.casefold(), tag)
    return list(found.values())


def _closed_up(text: str, has_capitals: bool) -> str:
    """Where a phrase was deleted, with only the punctuation that the rest still needs."""
    while found := _AROUND_GAP.search(text):
        head, rest = text[: found.start()], text[found.end() :]
        before, after = found[1], found[2]
        starts = not head.strip() or head.endswith("\n") or before[-1:] in (".", "!", "?")
        if starts:
            mark = before if head.strip() else ""
            rest = rest[:1].upper() + rest[1:] if has_capitals else rest
        elif not rest.strip() or rest.startswith("\n"):
            mark = after.lstrip(",;:")
        else:
            mark = after or before
        space = (
            " " if head.strip() and not head.endswith("\n") and rest[:1] not in ("", "\n") else ""
        )
        text = head + mark + space + rest
    return text

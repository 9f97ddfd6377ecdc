"""A person's changes to the captions: one at a time, or many at once."""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

import regex

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.form import separator_of, split_tags
from fairseq_fsic.common.words import tidy
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import Item
from fairseq_fsic.readers.cells import MAX_CAPTION

Change = Callable[[str], str]
Match = Literal["words", "text", "pattern"]
PATTERN_SECONDS, KEPT_UNDOS = 1, 20


def save_edit(
    project: Project, item: Item, caption: str | None, skipped: bool, seen: int, continues: bool
) -> str | None:
    """The latest edit wins. It returns any text that it replaces and its writer had not seen."""
    old, version = item.caption, item.version
    item.caption, item.skipped = (
        tidy((caption or "").encode(errors="replace").decode()) or None,
        skipped,
    )
    identify([item] * (item.caption != old or skipped), project.photos)
    project.store.save([item])
    if continues and version == seen != item.version:  # a pause in typing is no earlier version
        project.store.query("DELETE FROM edits WHERE id = ?", version)
    return old if version > seen and old != item.caption else None


def replacing(find: str, by: str, match: Match, case: bool) -> Change:
    if not find:
        raise InputError("there is nothing to find")
    text = find if match == "pattern" else regex.escape(find)
    letter = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"  # others have no spaces
    try:
        pattern = regex.compile(
            f"(?<!{letter}){text}(?!{letter})" if match == "words" else text,
            regex.V1 | regex.IGNORECASE * (not case),
        )
    except regex.error as error:
        raise InputError(f"the pattern is not valid: {error}") from None

    def replacement(found: regex.Match[str]) -> str:
        new = found.expand(by) if match == "pattern" else by
        capital = not case and found[0][:1].isupper() and not find[:1].isupper()
        return new[:1].upper() + new[1:] if capital else new

    def change(caption: str) -> str:
        try:
            changed = pattern.sub(replacement, caption, timeout=PATTERN_SECONDS)
        except TimeoutError:
            raise InputError("the pattern takes too long") from None
        except (regex.error, IndexError) as error:
            raise InputError(f"the replacement is not valid: {error}") from None
        return regex.sub(r" +([,.])", r"\1", changed) if changed != caption and not by else changed

    return change


def retagging(remove: str, add: str, separator: str) -> Change:
    """With both, it renames a tag where that stands."""
    remove, add = remove.strip(), add.strip()
    if not (remove or add):
        raise InputError("name a tag")

    def change(caption: str) -> str:
        tags = split_tags(caption, separator)
        new = [add if tag == remove else tag for tag in tags] + [add] * (not remove)
        return separator.join(dict.fromkeys(filter(None, new))) if {*new} != {*tags} else caption

    return change


def tag_counts(items: Sequence[Item]) -> tuple[Counter[str], str]:
    """With the separator that the captions use."""
    texts = [text for item in items if (text := item.caption or item.draft)]
    separator = separator_of(texts)
    return Counter(tag for text in texts for tag in {*split_tags(text, separator)}), separator


def changes(items: Sequence[Item], change: Change) -> list[tuple[Item, str, str]]:
    """Each item that it changes, with the text before and after."""
    found = []
    for item in (item for item in items if not item.skipped):
        before = item.caption or item.draft
        if before and (after := change(before)) != before:
            if len(after) > MAX_CAPTION:
                raise InputError(f"a caption would have more than {MAX_CAPTION:,} characters")
            found.append((item, before, tidy(after)))
    return found


def apply(project: Project, changed: Sequence[tuple[Item, str]], accept: bool = False) -> str:
    """A draft stays a draft, unless it is to be accepted. `undo` takes the result."""
    states = {}
    for item, text in changed:
        before = _state(item)
        if item.caption or accept:
            item.caption = text or None
        else:
            doubtful = [word for word in item.drafts[0]["doubtful"] if word in text.casefold()]
            item.drafts = [{"text": text, "doubtful": doubtful}] * bool(text) + item.drafts[
                1:
            ] * bool(text)
        states[item.id] = (before, _state(item))
    items, token = [item for item, _ in changed], secrets.token_hex(8)
    identify(items, project.photos)
    project.store.record(f"undo {token}", states)
    project.store.save(items)
    project.store.query(
        "DELETE FROM facts WHERE name LIKE 'undo %' AND rowid NOT IN "
        f"(SELECT rowid FROM facts WHERE name LIKE 'undo %' ORDER BY rowid DESC LIMIT {KEPT_UNDOS})"
    )
    return token


def undo(project: Project, token: str) -> tuple[int, int]:
    """How many items are as before, and how many have changed again since, and stay so."""
    if (states := project.store.fact(f"undo {token}")) is None:
        raise InputError("that change is too old to undo")
    items = project.store.with_ids(map(int, states))
    same = [item for item in items if _state(item) == states[str(item.id)][1]]
    for item in same:
        item.caption, item.drafts = states[str(item.id)][0]
    project.store.save(same)
    return len(same), len(items) - len(same)


def _state(item: Item) -> list[Any]:
    return [item.caption, item.drafts]

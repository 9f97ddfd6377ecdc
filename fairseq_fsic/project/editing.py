"""A person's changes on the page, each of which is one step of Undo and Redo in their tab."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.items import Draft, Item
from fairseq_fsic.project.photos import join
from fairseq_fsic.project.store import OWNED, Store
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.text.changes import Change
from fairseq_fsic.text.words import tidy

KEPT_STEPS = 200  # for each tab, and ten times as many for all
ABSORBED = "absorbed"  # a part of a step: copies of the items that gave way to an attached caption
# What a person can change of some items: by the item's number, and then by `_parts`' names.
Parts = dict[str, dict[str, Any]]


class Changed(NamedTuple):
    item: Item
    field: str
    before: list[str]
    after: list[str]
    is_draft: bool


@contextmanager
def step(store: Store, ids: Sequence[int], tab: str, name: str = "") -> Iterator[list[Item]]:
    """The items, to be changed in the block. Changes under one `name` in a row are one step."""
    with store.transaction():
        items = store.with_ids(ids)
        before = {str(item.id): _parts(store, item) for item in items}
        yield items
        store.save(items)
        after = {str(item.id): _parts(store, item) for item in items}
        if before == after:
            return
        store.query("DELETE FROM changes WHERE tab = ? AND undone", tab)
        _join_last_step(store, tab, name, before)
        before, after = _differing(before, after), _differing(after, before)
        if after:
            row = (tab, name, json.dumps(before), json.dumps(after))
            store.query("INSERT INTO changes (tab, step, before, after) VALUES (?, ?, ?, ?)", *row)
        for among, count in (("tab = ?1", KEPT_STEPS), ("?1 NOT NULL", 10 * KEPT_STEPS)):
            old = f"SELECT id FROM changes WHERE {among} ORDER BY id DESC LIMIT -1 OFFSET {count}"
            store.query(f"DELETE FROM changes WHERE id IN ({old})", tab)


def write(store: Store, item: Item, field: str, texts: list[str], continues: bool) -> None:
    """`continues` says that the person had only paused in typing, which makes no version."""
    cell, texts = item.cells[field], [own for text in texts if (own := tidy(text))]
    for old, new in zip(cell.texts, texts, strict=False):
        if continues and new != old and new.startswith(old):
            last = "SELECT MAX(id) FROM history WHERE item = ? AND field = ?"
            store.query(
                f"DELETE FROM history WHERE id = ({last}) AND text = ?", item.id, field, old
            )
    cell.write(texts)


def accept_all(items: list[Item], fields: list[str]) -> list[Changed]:
    changed = []
    for item in items:
        for field in fields:
            cell = item.cells[field]
            if cell.draft and not (cell.texts or item.skipped or item.photo.missing):
                cell.write([cell.draft])
                changed.append(Changed(item, field, cell.texts, cell.texts, is_draft=True))
    return changed


def change_all(items: list[Item], fields: list[str], change: Change, fills: bool) -> list[Changed]:
    """A draft stays a draft. With `fills`, a field that is still empty is changed too."""
    changed = []
    for item in items:
        for field in fields:
            cell = item.cells[field]
            before, is_draft = cell.texts or [cell.draft], not cell.texts
            after = [_applied(change, text) if text or fills else "" for text in before]
            if after == before:
                continue
            changed.append(Changed(item, field, before, after, is_draft))
            if is_draft:
                if not cell.drafts:  # a model that has failed here is still to write it
                    cell.author = None
                cell.mend(after[0])
                continue
            cell.write([text for text in after if text])
            # The draft under an emptied caption shows again, and must not bring the words back.
            if not cell.texts and (draft := _applied(change, cell.draft)) != cell.draft:
                cell.mend(draft)
    return changed


def attach(store: Store, aside: int, target: int, tab: str, is_same: bool = True) -> None:
    """Give the rows of a photograph that is gone to the one that another item has.

    If it is not the same, the page only stops asking.
    """
    with store.transaction():
        found = store.with_ids([aside, target])
        if len(found) < 2 or not found[0].photo.missing or found[1].photo.missing:
            raise InputError("only a caption whose image is gone can go to an image that is there")
        old, new = (item.photo for item in found)
        others = store.items("photo = ?", new.id)
        copies = [_copy_of(store, other) for other in others]
        with step(store, [item.id for item in store.items("photo = ?", old.id)], tab) as items:
            store.query("UPDATE photos SET maybe = NULL WHERE id = ?", new.id)
            if is_same:
                store.query("UPDATE photos SET maybe = NULL WHERE maybe = ?", old.id)
                for item in items:
                    item.listed = None
                join(store, items, others, new)
        if absorbed := [one for one in copies if not store.count("id = ?", one["row"]["id"])]:
            place, last = f'$."{items[0].id}".{ABSORBED}', "SELECT MAX(id) FROM changes"
            update = f"UPDATE changes SET before = json_set(before, ?, json(?)) WHERE id = ({last})"
            store.query(update, place, json.dumps(absorbed))
        store.touch()


def undo(store: Store, tab: str, again: bool = False) -> tuple[list[int], int]:
    """The tab's last step, or `again` the last one that it undid.

    It returns the items that it has changed, and how many it left as they were changed since.
    """
    order = "ASC" if again else "DESC"
    with store.transaction():
        last = f"SELECT * FROM changes WHERE tab = ? AND undone = ? ORDER BY id {order} LIMIT 1"
        if not (rows := store.query(last, tab, again)):
            return [], 0
        before, after = json.loads(rows[0]["before"]), json.loads(rows[0]["after"])
        expected, wanted = (before, after) if again else (after, before)
        theirs, restored = _changed_by_other_tabs(store, tab, rows[0]["id"]), []
        for item in store.with_ids(map(int, wanted)):
            key, now = str(item.id), _parts(store, item)
            if all(
                (key, part) not in theirs and _by_hand(now.get(part)) == _by_hand(value)
                for part, value in expected[key].items()
                if part != ABSORBED
            ):
                _restore(store, item, wanted[key])
                restored.append(item)
        store.save(restored)
        store.query("UPDATE changes SET undone = ? WHERE id = ?", not again, rows[0]["id"])
        store.touch()
    return [item.id for item in restored], len(wanted) - len(restored)


def steps_left(store: Store, tab: str) -> dict[str, bool]:
    any_step = "SELECT 1 FROM changes WHERE tab = ? AND undone = ? LIMIT 1"
    return {
        "undo": bool(store.value(any_step, tab, False)),
        "redo": bool(store.value(any_step, tab, True)),
    }


def _applied(change: Change, text: str) -> str:
    if (changed := change(text)) == text:
        return text
    if len(changed) > MAX_CAPTION:
        raise InputError(f"a caption would have more than {MAX_CAPTION:,} characters")
    return tidy(changed)


def _parts(store: Store, item: Item) -> dict[str, Any]:
    """All that a person can change, as JSON has it. A blank cell is absent."""
    parts: dict[str, Any] = {"photo": item.photo.id, "skipped": bool(item.skipped)}
    if item.photo.missing:
        doubted = store.query("SELECT id FROM photos WHERE maybe = ? ORDER BY id", item.photo.id)
        parts["may be"] = [row["id"] for row in doubted]
    for name, cell in item.cells.items():
        if cell.texts or cell.other_versions or cell.drafts or cell.mended:
            parts[f"cell {name}"] = {
                "texts": [*cell.texts],
                "other_versions": [*cell.other_versions],
                "mended": cell.mended,
                "drafts": [[*draft] for draft in cell.drafts],
                "out_of_shape": cell.out_of_shape,
                "judged": cell.judged,
                "marks": [*cell.marks],
            }
    return parts


def _differing(parts: Parts, other: Parts) -> Parts:
    """Only what is not the same in the other."""
    found = {}
    for key, own in parts.items():
        if own != other[key]:
            names = own.keys() | other[key].keys()
            found[key] = {n: own.get(n) for n in names if own.get(n) != other[key].get(n)}
    return found


def _join_last_step(store: Store, tab: str, name: str, before: Parts) -> None:
    """If this step continues the tab's last one, that is deleted, and `before` goes back to it."""
    last = "SELECT MAX(id) FROM changes WHERE tab = ?"
    for row in store.query(f"SELECT * FROM changes WHERE id = ({last}) AND step = ?", tab, name):
        left = json.loads(row["after"]) if name else {}
        if left.keys() == before.keys() and all(
            _by_hand(value) == _by_hand(before[key].get(part))
            for key, parts in left.items()
            for part, value in parts.items()
        ):
            for key, parts in json.loads(row["before"]).items():
                before[key] |= parts
            store.query("DELETE FROM changes WHERE id = ?", row["id"])


def _changed_by_other_tabs(store: Store, tab: str, since: int) -> set[tuple[str, str]]:
    """Even if they wrote the same words, those are theirs now."""
    later = "SELECT after FROM changes WHERE id > ? AND tab != ? AND NOT undone"
    steps = (json.loads(row["after"]) for row in store.query(later, since, tab))
    return {(key, part) for one in steps for key, parts in one.items() for part in parts}


def _by_hand(part: Any) -> Any:
    """A model's newer drafts, and a judge's newer marks, are no change by anyone."""
    if not isinstance(part, dict):
        return part or None
    own: list[Any] = [
        part["texts"],
        part["other_versions"],
        part["drafts"] if part["mended"] else [],
    ]
    return own if any(own) or part["mended"] else None


def _copy_of(store: Store, item: Item) -> dict[str, Any]:
    """With the numbers of its rows in the other tables, such as its rows of the catalogue."""
    (row,) = store.query("SELECT * FROM items WHERE id = ?", item.id)
    owned = {
        table: [one[0] for one in store.query(f"SELECT rowid FROM {table} WHERE item = ?", item.id)]
        for table in OWNED
    }
    return {"row": dict(row), "owned": owned}


def _bring_back(store: Store, copy: dict[str, Any], heir: Item) -> None:
    """Or a correction in the catalogue would follow the caption back to the image that is gone."""
    row = copy["row"]
    marks = ", ".join("?" * len(row))
    store.query(f"INSERT OR IGNORE INTO items ({', '.join(row)}) VALUES ({marks})", *row.values())
    for table, numbers in copy["owned"].items():
        where = "item = ? AND rowid IN (SELECT value FROM json_each(?))"
        update = f"UPDATE {table} SET item = ? WHERE {where}"
        store.query(update, row["id"], heir.id, json.dumps(numbers))


def _restore(store: Store, item: Item, wanted: dict[str, Any]) -> None:
    item.skipped = wanted.get("skipped", item.skipped)
    for part, value in wanted.items():
        if not part.startswith("cell "):
            continue
        cell, value = item.cells[part.removeprefix("cell ")], value or {}
        cell.texts, cell.other_versions = value.get("texts", []), value.get("other_versions", [])
        if cell.mended or value.get("mended") or "photo" in wanted:
            cell.drafts = [Draft(*draft) for draft in value.get("drafts", [])]
            cell.mended = value.get("mended", False)
            cell.out_of_shape = value.get("out_of_shape", False)
        if value.get("judged"):
            cell.judged, cell.marks = value["judged"], value["marks"]
    if "photo" in wanted:
        left, others = item.photo, store.items("photo = ? AND id != ?", wanted["photo"], item.id)
        join(store, [item], others, store.photo(wanted["photo"]))
        for copy in wanted.get(ABSORBED, []):
            _bring_back(store, copy, item)
        if not left.missing and not store.count("photo = ?", left.id):
            store.save([Item.of(left)])
    if "may be" in wanted:
        store.query("UPDATE photos SET maybe = NULL WHERE maybe NOT IN (SELECT photo FROM items)")
        store.query("UPDATE photos SET maybe = NULL WHERE maybe = ?", item.photo.id)
        for photo in wanted["may be"] or []:
            store.query("UPDATE photos SET maybe = ? WHERE id = ?", item.photo.id, photo)

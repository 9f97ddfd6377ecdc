"""A person's changes on the page, each of which is one step of Undo and Redo in their tab."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.items import Cell, Item
from fairseq_fsic.project.photos import join
from fairseq_fsic.project.store import Store
from fairseq_fsic.text.words import tidy

KEPT_STEPS = 200


@contextmanager
def step(store: Store, ids: Sequence[int], tab: str, name: str = "") -> Iterator[list[Item]]:
    """The items, to be changed in the block. Changes under one `name` in a row are one step."""
    with store.transaction():
        items = store.with_ids(ids)
        before = {str(item.id): _state(item) for item in items}
        yield items
        store.save(items)
        after = {
            str(item.id): _state(item) for item in items if _state(item) != before[str(item.id)]
        }
        if not after:
            return
        store.query("DELETE FROM changes WHERE tab = ? AND undone", tab)
        before = {number: before[number] for number in after}
        for last in store.query(
            "SELECT * FROM changes WHERE tab = ? ORDER BY id DESC LIMIT 1", tab
        ):
            if name and last["step"] == name and json.loads(last["after"]) == before:
                before = json.loads(last["before"])
                store.query("DELETE FROM changes WHERE id = ?", last["id"])
        row = (tab, name, json.dumps(before), json.dumps(after))
        store.query("INSERT INTO changes (tab, step, before, after) VALUES (?, ?, ?, ?)", *row)
        store.query("DELETE FROM changes WHERE id <= (SELECT MAX(id) FROM changes) - ?", KEPT_STEPS)


def write(store: Store, item: Item, field: str, texts: list[str], continues: bool) -> None:
    """`continues` says that the person has only paused in typing."""
    cell = item.cells[field]
    texts = [own for text in texts if (own := tidy(text.encode(errors="replace").decode()))]
    if (
        continues
        and cell.texts
        and texts
        and texts[0] != cell.text
        and texts[0].startswith(cell.text)
    ):
        last = "SELECT MAX(id) FROM history WHERE item = ? AND field = ?"
        store.query(
            f"DELETE FROM history WHERE id = ({last}) AND text = ?", item.id, field, cell.text
        )
    cell.write(texts)


def attach(store: Store, aside: int, target: int, tab: str) -> None:
    """Give the rows of a photograph that is gone to the one that another item has."""
    with store.transaction():
        found = store.with_ids([aside, target])
        if len(found) < 2 or not found[0].photo.missing or found[1].photo.missing:
            raise InputError("only a caption whose image is gone can go to an image that is there")
        old, new = (item.photo for item in found)
        ids = [item.id for item in store.items("photo = ?", old.id)]
        with step(store, ids, tab) as items:
            for item in items:
                item.listed = None
            join(store, items, store.items("photo = ?", new.id), new)
        store.query("UPDATE photos SET maybe = NULL WHERE maybe = ? OR id = ?", old.id, new.id)


def undo(store: Store, tab: str, again: bool = False) -> tuple[list[int], int]:
    """The tab's last step, or `again` the last one that it undid.

    It returns the items that it has changed, and how many it left as they were changed since.
    """
    order, (now, wanted) = ("ASC", ("before", "after")) if again else ("DESC", ("after", "before"))
    with store.transaction():
        last = f"SELECT * FROM changes WHERE tab = ? AND undone = ? ORDER BY id {order} LIMIT 1"
        for row in store.query(last, tab, again):
            expected, states = json.loads(row[now]), json.loads(row[wanted])
            items = store.with_ids(map(int, states))
            same = [i for i in items if _restore(store, i, expected[str(i.id)], states[str(i.id)])]
            store.query("UPDATE changes SET undone = ? WHERE id = ?", not again, row["id"])
            return [item.id for item in same], len(states) - len(same)
    raise InputError(f"there is nothing to {'redo' if again else 'undo'}")


def steps_left(store: Store, tab: str) -> dict[str, bool]:
    kinds = {
        row[0] for row in store.query("SELECT DISTINCT undone FROM changes WHERE tab = ?", tab)
    }
    return {"undo": 0 in kinds, "redo": 1 in kinds}


def _state(item: Item) -> dict[str, Any]:
    """All that a person can change, as JSON has it."""
    state: dict[str, Any] = {"photo": item.photo.id, "skipped": bool(item.skipped)}
    for name, cell in item.cells.items():
        if cell.texts or cell.other_versions or cell.drafts or cell.mended:
            state[f"cell {name}"] = [cell.texts, cell.other_versions, cell.mended, cell.drafts]
    return json.loads(json.dumps(state))


def _by_hand(state: Any) -> Any:
    """A model's newer drafts are no change by anyone."""
    if not isinstance(state, list | None):
        return state
    texts, others, mended, drafts = state or ([], [], False, [])
    return [texts, others, drafts if mended else None]


def _restore(store: Store, item: Item, expected: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """False if what the step changed has been changed again."""
    now = _state(item)
    parts = [k for k in expected | wanted if _by_hand(expected.get(k)) != _by_hand(wanted.get(k))]
    if any(_by_hand(now.get(part)) != _by_hand(expected.get(part)) for part in parts):
        return False
    for part in (part for part in parts if part.startswith("cell ")):
        cell = item.cells[part.removeprefix("cell ")]
        cell.texts, cell.other_versions, mended, drafts = wanted.get(part, ([], [], False, []))
        if mended or cell.mended:
            cell.mended, cell.drafts = mended, Cell.of({"drafts": drafts}).drafts
    if "skipped" in parts:
        item.skipped = wanted["skipped"]
    if "photo" in parts:
        left, others = item.photo, store.items("photo = ? AND id != ?", wanted["photo"], item.id)
        join(store, [item], others, store.photo(wanted["photo"]))
        if not left.missing and not store.count("photo = ?", left.id):
            store.save([Item.of(left)])
    store.save([item])
    return True

"""Taking in what a table or a folder of sidecars says now, given what it said last time.

Only what has changed in the file counts. If the project's caption has changed too, both are kept.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fairseq_fsic.common.words import clean
from fairseq_fsic.project.store import Item
from fairseq_fsic.readers.columns import OWN_COLUMNS
from fairseq_fsic.readers.listings import Record


class Seen(NamedTuple):
    """What a source says of an item."""

    listed: str
    captions: list[str]
    cells: dict[str, str]

    @classmethod
    def of(cls, record: Record) -> "Seen":
        return cls(record.listed, record.entry.captions, record.cells)


class Merge:
    """Of one source. Afterwards `links` has the item of each record, and `added` the new ones."""

    def __init__(
        self,
        items: list[Item],
        before: dict[int, Seen],
        elsewhere: dict[int, list[list[str]]],
        is_catalogue: bool = False,
    ) -> None:
        """`elsewhere` has the captions that the other sources gave to each item."""
        self.items, self.elsewhere, self.is_catalogue = (
            {i.id: i for i in items},
            elsewhere,
            is_catalogue,
        )
        self.before = {number: seen for number, seen in before.items() if number in self.items}
        self.links: list[tuple[Item, Seen]] = []
        self.added: list[Item] = []
        self.emptied: list[Item] = []  # their captions have gone to another row
        self._taken: set[int] = set()
        self._by_name, self._by_listed = defaultdict(list), defaultdict(list)
        for item in (item for item in items if not (item.missing and item.digest)):
            self._by_name[item.name].append(item)
        for number, seen in self.before.items():
            self._by_listed[seen.listed].append(self.items[number])

    def take(self, records: list[tuple[str, Record]], new_item: Callable[[str], Item]) -> None:
        """Each record comes with the name that its image's file has now."""
        unchanged = defaultdict(list)
        for number, seen in reversed(self.before.items()):
            unchanged[_key(seen)].append(self.items[number])
        found: dict[int, Item] = {}
        for i, (_, record) in enumerate(records):
            if same := unchanged[_key(Seen.of(record))]:
                found[i] = same.pop()
                self._taken.add(found[i].id)
        changed = [i for i in range(len(records)) if i not in found]
        exactly, loosely = (partial(self._item_for, exactly=value) for value in (True, False))
        for match in (exactly, partial(self._regrouped, new_item=new_item), loosely):
            for i in (i for i in changed if i not in found):
                if item := match(*records[i]):
                    found[i] = item
                    self._taken.add(item.id)
        for i in changed:
            name, record = records[i]
            if (
                i not in found
                and self._by_name[name]
                and not (record.entry.captions or record.cells)
            ):
                continue  # it only names an image that has its row
            if i not in found:
                self.added.append(found.setdefault(i, new_item(records[i][0])))
            self._apply(found[i], records[i][1])
        self.links = [
            (found[i], Seen.of(record)) for i, (_, record) in enumerate(records) if i in found
        ]

    def dropped(self) -> Iterator[tuple[Item, Seen]]:
        """The items of which the source no longer speaks."""
        return ((self.items[n], seen) for n, seen in self.before.items() if n not in self._taken)

    def _item_for(self, name: str, record: Record, exactly: bool) -> Item | None:
        named, listed = self._by_name[name], self._by_listed[record.listed]
        # The catalogue has the names of when it was written. The user's own files have today's.
        choices = (
            listed or named if self.is_catalogue else named or listed * (not record.entry.path)
        )
        free = [item for item in choices if item.id not in self._taken]
        if exactly:
            return next((item for item in free if self._agrees(item, record)), None)
        captions = record.entry.captions
        # Another file's caption of the same image is one more caption, and no correction.
        free = [
            item
            for item in free
            if item.id in self.before or not (captions and any(self.elsewhere.get(item.id, ())))
        ]
        return max(
            free,
            key=lambda item: (
                item.id in self.before,
                len(item.cells.items() & record.cells.items()),
            ),
            default=None,
        )

    def _regrouped(self, name: str, record: Record, new_item: Callable[[str], Item]) -> Item | None:
        """Captions that came from no known file may be in more or fewer rows than in this one."""
        wanted, spoken = record.entry.captions, (self._taken, self.before, self.elsewhere)
        holders = [
            item
            for item in self._by_name[name]
            if {*wanted} & {*item.captions} and not any(item.id in ids for ids in spoken)
        ]
        if not wanted or {*wanted} - {text for item in holders for text in item.captions}:
            return None
        for item in holders:
            item.set_captions([text for text in item.captions if text not in wanted])
        self.emptied += [item for item in holders[1:] if not item.captions]
        if (first := holders[0]).captions:
            self.added.append(first := new_item(name))
        first.set_captions(wanted)
        return first

    def _agrees(self, item: Item, record: Record) -> bool:
        before = self.before.get(item.id)
        known = [item.captions, *self.elsewhere.get(item.id, ())]
        known += [before.captions] if before else [[]]
        cells = all(item.cells.get(name, text) == text for name, text in record.cells.items())
        return cells and any(_same(record.entry.captions, captions) for captions in known)

    def _apply(self, item: Item, record: Record) -> None:
        entry, before = record.entry, self.before.get(item.id)
        now, base = entry.captions, before.captions if before else []
        if not before and now in self.elsewhere.get(
            item.id, ()
        ):  # the same table, under a new name
            base = now
        drafts = [clean(one["text"]) for one in item.drafts]
        # Its column `draft` may have been deleted, or Excel may have saved an earlier state.
        untouched = self.is_catalogue and (
            clean(now[0]) in drafts and not (item.caption or record.cells.get("accepted"))
            if now
            else bool(record.draft)
        )
        if not (untouched or _same(now, base) or _same(now, item.captions)):
            if _same(item.captions, base) or not item.caption:
                item.set_captions(now)
            elif now:
                item.other_version = "\n".join(now)
        earlier = before.cells if before else {}
        if "other_version" in earlier.keys() - record.cells.keys():
            item.other_version = None
        own = OWN_COLUMNS if "draft" in record.header.columns or self.is_catalogue else ()
        for name in (name for name in earlier | record.cells if name not in own):
            text = record.cells.get(name, "")
            if name in record.header.columns and not _same_cell(earlier.get(name, ""), text):
                _set_cell(item, name, text, name in entry.context)
        item.split = entry.split or (item.split if self.is_catalogue or not before else None)
        if record.header.image and not self.is_catalogue:
            item.listed = record.listed
        item.given_id = item.given_id if entry.id == record.listed else entry.id
        if record.draft and not item.drafts:
            item.drafts = [{"text": record.draft, "doubtful": []}]


def _set_cell(item: Item, name: str, text: str, is_context: bool) -> None:
    context = item.context
    item.cells = {k: v for k, v in (item.cells | {name: text}).items() if v}
    item.context = {k: v for k, v in (context | {name: text * is_context}).items() if v}
    if item.context != context:
        item.author = None


def _key(seen: Seen) -> str:
    return json.dumps(seen, sort_keys=True)


def _same(first: list[str], second: list[str]) -> bool:
    """A sidecar's lines may be read as several captions or as one."""
    return first == second or (len(first) != len(second) and _flat(first) == _flat(second))


def _flat(captions: list[str]) -> str:
    return clean(" ".join(captions))


def _same_cell(first: str, second: str) -> bool:
    """A spreadsheet saves 007 as 7, and a long number rounded. That is no correction."""
    try:
        rounded = "e+" in second.lower() and math.isclose(float(first), float(second), rel_tol=0.01)
        return rounded or float(first) == float(second)
    except ValueError:
        return first == second

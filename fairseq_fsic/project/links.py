"""Which item each row of the user's own table means, and each sidecar.

They have no keys, so we remember it. A row keeps meaning the photograph that it first meant, even
when another file has since got that name, unless the table has been given the new names too.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairseq_fsic.project.catalogue import bare
from fairseq_fsic.project.items import Draft, Item, Photo, same_texts
from fairseq_fsic.project.merging import NOTHING_SAID, Snapshot, merge_columns, merge_texts
from fairseq_fsic.project.photos import become, stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.project.store import Store
from fairseq_fsic.readers.columns import own_columns_in
from fairseq_fsic.readers.folders import name_in
from fairseq_fsic.readers.listings import Record

ALIKE = 0.5  # the likeness from which a row is an edit of another, and not a new text


@dataclass(eq=False)
class Link:
    item: Item
    said: Snapshot  # when the source was last read
    gone: bool = False  # the source then lacked this row


@dataclass(eq=False)
class Line:
    """A row as the source has it now."""

    record: Record
    said: Snapshot
    photo: Photo | None  # whose file has that name today
    link: Link | None = None


class Linking:
    def __init__(self, project: Project, source: str, is_table: bool) -> None:
        self.store, self.source, self.is_table = project.store, source, is_table
        self.root, self.fields = project.photos, project.fields
        self.spellings = {bare(name): name for name in (*project.header.columns, *self.fields)}
        self.items = {item.id: item for item in self.store.items()}
        self.of_photo: dict[int, list[Item]] = defaultdict(list)
        for item in self.items.values():
            self.of_photo[id(item.photo)].append(item)
        self.links: dict[str, list[Link]] = defaultdict(list)
        for row in self.store.query("SELECT * FROM links ORDER BY rowid"):
            said = Snapshot.parse(row["snapshot"])
            self.links[row["source"]].append(Link(self.items[row["item"]], said, row["gone"]))
        self._real = cache(os.path.realpath)
        photos = [own[0].photo for own in self.of_photo.values()]
        self.files = {self._file(self.root / p.name): p for p in photos if not p.missing}
        self.awaited = {one.name: one for one in photos if not one.stamp and not one.digest}

    def take(self, records: list[Record]) -> None:
        lines = [line for line in map(self._line, records) if self.is_table or line.said.content]
        self.free = self.links.pop(self.source, []) or self._of_same_table(lines)
        self._match(lines)
        claimed = {id(line.link.item) for line in lines if line.link}
        captioned = (link for own in self.links.values() for link in own if not link.gone)
        self.from_elsewhere = {id(link.item) for link in captioned if any(link.said.texts.values())}
        position = 1 + max((item.position or 0 for item in self.items.values()), default=0)
        for number, line in enumerate(lines, position):
            link = line.link = line.link or self._new_link(line, claimed)
            claimed.add(id(link.item))
            self._apply(line, link)
            if link.item.position is None and line.record.header.columns:
                link.item.position = number
        self.store.save(item for own in self.of_photo.values() for item in own)
        rows = [(line.link, line.said, False) for line in lines if line.link]
        rows += [(link, link.said, True) for link in self.free]
        self.store.query("DELETE FROM links WHERE source = ?", self.source)
        with self.store.transaction() as db:
            values = [
                (self.source, link.item.id, said.serialized(), gone) for link, said, gone in rows
            ]
            db.executemany("INSERT INTO links VALUES (?, ?, ?, ?)", values)
        found = {id(line.link.item.photo): line.photo for line in lines if line.link and line.photo}
        for photo in self.awaited.values():
            if id(photo) in found:  # its row names it loosely
                become(self.store, photo, found[id(photo)])

    def _file(self, path: Path) -> str:
        return os.path.join(self._real(path.parent), path.name)

    def _line(self, record: Record) -> Line:
        def known(name: str) -> str:
            return self.spellings.get(bare(name), name)

        def by_field(values: dict) -> dict:
            return {known(name) if name else self.fields[0]: own for name, own in values.items()}

        header, photo = record.header, None
        others = [c for c in header.columns if c not in (header.image, *header.captions)]
        ours = own_columns_in(header.columns)
        columns = {known(name): record.cells.get(name, "") for name in others if name not in ours}
        if record.entry.path:
            file = self._file(Path(record.entry.path))
            if not (photo := self.files.get(file)):  # it lies outside the project's folders
                photo = self.files[file] = Photo(name_in(self.root, file), stamp_of(file))
        said = Snapshot(record.listed, by_field(record.texts), by_field(record.drafts), columns, {})
        return Line(record, said, photo)

    def _of_same_table(self, lines: list[Line]) -> list[Link]:
        """The links of an earlier source, if this is that table under another name."""
        rows = {(line.said.image, line.said.content) for line in lines if line.said.content}
        for links in self.links.values():
            if 2 * len(rows & {(one.said.image, one.said.content) for one in links}) > len(rows):
                return [Link(one.item, one.said, one.gone) for one in links]
        return []

    def _match(self, lines: list[Line]) -> None:
        """Give each row its link of last time. The surest evidence comes first."""

        def by_name(one: Line | Link) -> Hashable:
            return one.said.image

        def by_photo(one: Line | Link) -> Hashable:
            return id(one.item.photo if isinstance(one, Link) else one.photo)

        first, second = (by_photo, by_name) if self._has_new_names(lines) else (by_name, by_photo)
        self._pair(
            lines, lambda one: (first(one), one.said.content, *one.said.columns.items()), True
        )
        self._pair(lines, lambda one: one.said.content and (first(one), one.said.content), True)
        self._pair(lines, lambda one: one.said.content and (second(one), one.said.content), True)
        # Such a row says what the project has for that file, so it is no edit of another row.
        rest = [line for line in lines if not line.link and not self._is_news_of_nothing(line)]
        self._pair(rest, first, False)
        self._pair([line for line in lines if not line.photo], by_name, False)
        self._pair(lines, by_photo, False)

    def _pair(
        self, lines: list[Line], key: Callable[[Line | Link], Hashable], also_gone: bool
    ) -> None:
        waiting, taken = defaultdict(list), set()
        for link in sorted(self.free, key=lambda one: one.gone):
            if also_gone or not link.gone:
                waiting[key(link)].append(link)
        for line in lines:
            if (
                not line.link
                and (found := key(line)) is not None
                and found != ()
                and waiting[found]
            ):
                rivals = waiting[found]
                line.link = (
                    rivals[0]
                    if also_gone
                    else max(rivals, key=lambda o: o.said.likeness(line.said))
                )
                rivals.remove(line.link)
                taken.add(line.link)
        self.free = [link for link in self.free if link not in taken]

    def _has_new_names(self, lines: list[Line]) -> bool:
        """By the rows whose name has two meanings: which of the two does each resemble?"""
        by_name, by_photo, votes = defaultdict(list), defaultdict(list), Counter[bool]()
        for link in (link for link in self.free if not link.gone):
            by_name[link.said.image].append(link)
            by_photo[id(link.item.photo)].append(link)
        for line in lines:
            then, now = by_name[line.said.image], by_photo[id(line.photo)]
            if then != now:
                old, new = (
                    max((o.said.likeness(line.said) for o in own), default=0) for own in (then, now)
                )
                if max(old, new) >= ALIKE and old != new:
                    votes[new > old] += 1
        return votes[True] > votes[False]

    def _is_news_of_nothing(self, line: Line) -> bool:
        return any(line.said.texts.values()) and bool(self._holder(line))

    def _holder(self, line: Line) -> Item | None:
        """The item of that file that has these texts already, alone or with the file's others."""
        items = self.of_photo[id(line.photo)] if line.photo else []
        for name, texts in line.said.texts.items():
            together = [text for item in items for text in item.cells[name].texts]
            if not {*texts} <= {*together} and not same_texts(texts, together):
                return None
        wanted = {*line.said.content}
        return max(
            items, key=lambda item: len(wanted & {*item.texts(self.fields).values()}), default=None
        )

    def _new_link(self, line: Line, claimed: set[int]) -> Link:
        name = line.record.entry.name
        photo = line.photo or self.awaited.setdefault(name, Photo(name, missing=True))
        items, has_texts = self.of_photo[id(photo)], any(line.said.texts.values())
        holder = self._holder(line) if has_texts else None
        if holder and (
            not self.is_table or id(holder) not in claimed or len(holder.captions(self.fields)) > 1
        ):
            return Link(holder, line.said._replace(columns={}))
        # Another table's caption of the same image is one more caption, and no correction.
        free = [
            item
            for item in items
            if not self.is_table
            or (id(item) not in claimed and not (has_texts and id(item) in self.from_elsewhere))
        ]
        if not free and items and not has_texts and not any(line.said.columns.values()):
            free = items  # it only names an image that has its row
        if not free:
            items.append(Item.of(photo))
        return Link((free or items[-1:])[0], NOTHING_SAID)

    def _apply(self, line: Line, link: Link) -> None:
        item, base, entry = link.item, link.said, line.record.entry
        # A sidecar that was left behind by a renumbering may be about either picture.
        is_unclear = not self.is_table and line.photo is not item.photo
        for name, texts in line.said.texts.items():
            before = base.texts.get(name, [])
            theirs = [corrected(old, new) for old, new in zip(before, texts, strict=False)] + texts[
                len(before) :
            ]
            if same_texts(theirs, before) or (not theirs and line.said.drafts.get(name)):
                continue
            if not is_unclear:
                merge_texts(item.cells[name], theirs, before)
            elif base.likeness(line.said) >= ALIKE or not self.of_photo[id(line.photo)]:
                item.cells[name].dispute(theirs)
            else:
                self.of_photo[id(line.photo)][0].cells[name].dispute(theirs)
        context = {bare(name) for name in entry.context}
        merge_columns(
            item,
            line.said.columns,
            base.columns,
            [c for c in line.said.columns if bare(c) not in context],
        )
        if not self.is_table:
            item.split = entry.split or item.split
            return
        for name, draft in line.said.drafts.items():
            if not item.cells[name].drafts and not item.cells[name].mended:
                item.cells[name].drafts = [Draft(draft, [])]
        if entry.split or base.image:
            item.split = entry.split or (item.split if not line.said.texts else None)
        if line.record.header.image and (line.photo is item.photo or not item.photo.stamp):
            item.listed = line.said.image
        if entry.id != line.said.image:
            item.given_id = entry.id
        # What this table no longer has a column for, it says nothing of.
        line.said = line.said._replace(
            texts=base.texts | line.said.texts, columns=base.columns | line.said.columns
        )


def drop_captions(store: Store, sources: list[str]) -> None:
    """Remove the captions that only other sources gave, or rows that these no longer have."""
    with store.transaction():
        live = "NOT gone AND source IN (SELECT value FROM json_each(?1))"
        for row in store.query(
            f"SELECT * FROM links WHERE item NOT IN (SELECT item FROM links WHERE {live} "
            "AND json_extract(snapshot, '$[1]') != '{}')",
            json.dumps(sources),
        ):
            for item in store.with_ids([row["item"]]):
                for name, texts in Snapshot.parse(row["snapshot"]).texts.items():
                    if item.cells[name].texts == texts:
                        item.cells[name].write([])
                store.save([item])
                others = store.items("photo = ? AND id != ?", item.photo.id, item.id)
                if others and not item.has_text:  # or it would come back with a draft
                    store.absorb(others[0], item)
        store.query(f"DELETE FROM links WHERE NOT ({live})", json.dumps(sources))
        store.query(
            "DELETE FROM sources WHERE name NOT IN (SELECT value FROM json_each(?))",
            json.dumps(sources),
        )

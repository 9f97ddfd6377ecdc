"""Merging the user's own tables and sidecars, by what we remember of each row: its link."""

import json
import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import TypeVar

from fairseq_fsic.project.catalogue import bare, spelling_in
from fairseq_fsic.project.items import Draft, Item, Photo, same_texts
from fairseq_fsic.project.merging import NOTHING_SAID, Snapshot, merge_columns, merge_texts
from fairseq_fsic.project.photos import become, stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.recognition import ALIKE, Line, Link, Recognition
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.project.store import Store
from fairseq_fsic.readers.columns import own_columns_in
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import name_in, stem_of
from fairseq_fsic.readers.listings import Record
from fairseq_fsic.readers.sidecars import TEXT
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.words import words

T = TypeVar("T")
OLD_NAMES = "rows and sidecars under a name that has changed hands, kept with their first image"


class Linking:
    def __init__(
        self, project: Project, source: str, is_table: bool, accept_drafts: bool = False
    ) -> None:
        self.store, self.source, self.is_table = project.store, source, is_table
        self.root, self.fields, self.accept_drafts = project.photos, project.fields, accept_drafts
        self.header = project.header._replace(columns=(*project.header.columns, *self.fields))
        self.items = {item.id: item for item in self.store.items()}
        self.of_photo: dict[int, list[Item]] = defaultdict(list)
        for item in self.items.values():
            self.of_photo[id(item.photo)].append(item)
        self.links: dict[str, list[Link]] = defaultdict(list)
        for name, number, said, *state in self.store.query("SELECT * FROM links ORDER BY rowid"):
            self.links[name].append(Link.to(self.items[number], Snapshot.parse(said), *state))
        self._real = cache(os.path.realpath)
        photos = [own[0].photo for own in self.of_photo.values()]
        self.files = {self._file(self.root / p.name): p for p in photos if not p.missing}
        self.awaited = {one.name: one for one in photos if not one.stamp and not one.digest}

    def take(self, records: list[Record], findings: Findings) -> None:
        lines = [line for line in map(self._line, records) if self.is_table or line.said.content]
        earlier = self.links.pop(self.source, []) or self._of_same_table(lines)
        orphans = self._orphans(lines, earlier)
        earlier = [link for link in earlier if link not in orphans]
        left = Recognition(lines, earlier, self.is_table).run(self._is_known)
        claimed = {id(line.link.item) for line in lines if line.link}
        others = (link for own in self.links.values() for link in own if not link.gone)
        captioned_elsewhere = {id(link.item) for link in others if any(link.said.texts.values())}
        position = 1 + max((item.position or 0 for item in self.items.values()), default=0)
        links, named = [], {}
        for number, line in enumerate(lines, position):
            link = line.link or self._new_link(line, claimed, captioned_elsewhere)
            item = link.item
            claimed.add(id(item))
            said = self._apply_row(line, link) if self.is_table else self._apply_sidecar(line, link)
            links.append(Link.to(item, said, astray=line.photo is not item.photo))
            if item.position is None and line.record.header.columns:
                item.position = number
            if line.photo and line.photo is not item.photo:
                if item.photo.stamp or item.photo.digest:
                    findings.remark(OLD_NAMES, f"{line.said.image} = {item.name}")
                else:  # the image that its row was waiting for
                    named[item.photo.id] = (item.photo, line.photo)
        self.store.save(item for own in self.of_photo.values() for item in own)
        # A row that is gone is remembered in case it returns, unless another has taken its place.
        places = {(id(link.item), link.said.image) for link in links}
        gone = (link for link in left if (id(link.item), link.said.image) not in places)
        links += [Link.to(link.item, link.said, True, link.astray) for link in gone]
        links += [Link.to(link.item, link.said, True, astray=True) for link in orphans]
        self.store.query("DELETE FROM links WHERE source = ?", self.source)
        save_links(self.store, self.source, links)
        for awaited, photo in named.values():
            become(self.store, awaited, photo)

    def _orphans(self, lines: list[Line], links: list[Link]) -> dict[Link, None]:
        """The sidecars that are still there as they were, though no image has their name."""

        def is_there(link: Link) -> bool:
            files = (self.root / f"{stem_of(link.said.image)}{suffix}" for suffix in TEXT)
            texts = (file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
            return any(sorted(words(text)) == [*link.wording] for text in texts)

        stems = {stem_of(line.said.image) for line in lines}
        unread = (link for link in links if stem_of(link.said.image) not in stems)
        return {} if self.is_table else dict.fromkeys(filter(is_there, unread))

    def _file(self, path: Path) -> str:
        return os.path.join(self._real(path.parent), path.name)

    def _line(self, record: Record) -> Line:
        def known(name: str) -> str:
            return spelling_in(self.header, name)

        def by_field(values: dict[str, T]) -> dict[str, T]:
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
        return Line(said, photo, record)

    def _of_same_table(self, lines: list[Line]) -> list[Link]:
        """The links of an earlier source, if this is that table under another name."""
        if not self.is_table:
            return []
        rows = {(line.said.image, line.said.content) for line in lines if line.said.content}
        for links in self.links.values():
            if 2 * len(rows & {(one.said.image, one.said.content) for one in links}) > len(rows):
                return [Link.to(one.item, one.said, one.gone, one.astray) for one in links]
        return []

    def _is_known(self, line: Line) -> bool:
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

    def _new_link(self, line: Line, claimed: set[int], captioned_elsewhere: set[int]) -> Link:
        name = line.record.entry.name
        photo = line.photo or self.awaited.setdefault(name, Photo(name, missing=True))
        items, has_texts = self.of_photo[id(photo)], any(line.said.texts.values())
        if holder := self._holder(line) if has_texts else None:
            has_several = len(holder.captions(self.fields)) > 1
            if not self.is_table or id(holder) not in claimed or has_several:
                return Link.to(holder, line.said._replace(columns={}))
        free = items
        if self.is_table and (has_texts or any(line.said.columns.values())):
            free = [item for item in items if id(item) not in claimed]
            if has_texts:  # another table's caption of the same image is no rival of this one
                free = [item for item in free if id(item) not in captioned_elsewhere]
        if not free:
            items.append(Item.of(photo))
            return Link.to(items[-1], NOTHING_SAID)
        return Link.to(min(free, key=lambda item: id(item) in claimed), NOTHING_SAID)

    def _apply_sidecar(self, line: Line, link: Link) -> Snapshot:
        """It returns what to remember of it."""
        item, base, said = link.item, link.said, line.said
        for name, texts in line.said.texts.items():
            draft, saved = base.drafts.get(name), item.cells[name].texts[:1]
            if draft and same_texts(texts, [draft]) and not self.accept_drafts:
                drafts = said.drafts | {name: draft}  # whatever its file is now called
                said = said._replace(texts=said.texts | {name: []}, drafts=drafts)
            elif not texts or same_texts(texts, base.texts.get(name, [])):
                continue
            elif line.record.header.captions and _as_keywords(texts) == _as_keywords(saved):
                continue  # XMP has only a field's first text, and no separator of its own
            elif line.photo is item.photo:
                merge_texts(item.cells[name], texts, base.texts.get(name, []))
            # One that a renumbering has left behind may be about either picture.
            elif base.likeness(said) >= ALIKE or not self.of_photo[id(line.photo)]:
                item.cells[name].dispute(texts)
            else:
                self.of_photo[id(line.photo)][0].cells[name].dispute(texts)
        item.split = line.record.entry.split or item.split
        return said

    def _apply_row(self, line: Line, link: Link) -> Snapshot:
        item, base, said, entry = link.item, link.said, line.said, line.record.entry
        remembered = dict(base.texts)
        for name, texts in said.texts.items():
            before = base.texts.get(name, [])
            theirs = [*map(corrected, before, texts), *texts[len(before) :]]
            theirs += self._in_lost_columns(line, before, theirs)
            remembered[name] = [*texts, *theirs[len(texts) :]]
            if theirs or not said.drafts.get(name):
                merge_texts(item.cells[name], theirs, before)
        for name, draft in said.drafts.items():
            if not item.cells[name].drafts and not item.cells[name].mended:
                item.cells[name].drafts = [Draft(draft, [])]
        context = {bare(name) for name in entry.context}
        unread = [name for name in said.columns if bare(name) not in context]
        merge_columns(item, said.columns, base.columns, unread)
        if entry.split or (base.image and said.texts):
            item.split = entry.split
        if line.record.header.image and (line.photo is item.photo or not item.photo.stamp):
            item.listed = said.image
        if entry.id != said.image:
            item.given_id = entry.id
        # What this table no longer has a column for, it says nothing of.
        return said._replace(texts=remembered, columns=base.columns | said.columns)

    def _in_lost_columns(self, line: Line, before: list[str], now: list[str]) -> list[str]:
        """The captions that stood in a column such as `caption 2`, which the table now lacks."""
        columns = line.record.header.captions
        lost = len(self.header.captions) - len(columns) if columns and self.fields == [ONLY] else 0
        count = min(lost, len(before) - len(now))
        return [text for text in before if text not in now][-count:] if count > 0 else []


def _as_keywords(texts: list[str]) -> list[list[str]]:
    return [re.split(r"\s*[,;|、\n]\s*", text) for text in texts]


def save_links(store: Store, source: str, links: list[Link]) -> None:
    rows = [(source, one.item.id, one.said.serialized(), one.gone, one.astray) for one in links]
    with store.transaction() as db:
        db.executemany("INSERT INTO links VALUES (?, ?, ?, ?, ?)", dict.fromkeys(rows))


def drop_captions(store: Store, sources: list[str]) -> None:
    """Remove the captions that only other sources gave, or rows that these no longer have."""
    named = "IN (SELECT value FROM json_each(?1))"
    present = f"NOT gone AND source {named}"
    with_texts = f"{present} AND json_extract(snapshot, '$[1]') != '{{}}'"
    others = f"SELECT * FROM links WHERE item NOT IN (SELECT item FROM links WHERE {with_texts})"
    with store.transaction():
        for row in store.query(others, json.dumps(sources)):
            for item in store.with_ids([row["item"]]):
                _drop(store, item, Snapshot.parse(row["snapshot"]))
        store.query(f"DELETE FROM links WHERE NOT ({present})", json.dumps(sources))
        store.query(f"DELETE FROM sources WHERE name NOT {named}", json.dumps(sources))


def _drop(store: Store, item: Item, said: Snapshot) -> None:
    for name, texts in said.texts.items():
        if item.cells[name].texts == texts:
            item.cells[name].write([])
    store.save([item])
    others = store.items("photo = ? AND id != ?", item.photo.id, item.id)
    if others and not item.has_text:  # or it would come back with a draft
        store.absorb(others[0], item)

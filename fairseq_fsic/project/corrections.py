"""Taking in what a person has changed in a catalogue, or in any earlier copy of it."""

import json
import os
import re
from collections import Counter
from typing import NamedTuple

from fairseq_fsic.common.entries import file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.catalogue import FILE, KEY, Layout, bare
from fairseq_fsic.project.items import Cell, Item, Photo
from fairseq_fsic.project.merging import Snapshot, Texts, merge_columns, merge_texts
from fairseq_fsic.project.photos import join, stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.readers.columns import says_yes
from fairseq_fsic.readers.folders import name_in
from fairseq_fsic.readers.matching import Finder
from fairseq_fsic.readers.parquet import is_parquet
from fairseq_fsic.readers.tables import read_cells
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.readers.workbooks import is_workbook, sheets_of, workbook_cells
from fairseq_fsic.text.words import tidy

Row = dict[str, str]  # by bare heading


class Revision(NamedTuple):
    """A row as it was written."""

    key: str
    item: int
    said: Snapshot
    taken: dict[str, list[Texts]]  # what copies of it have brought so far, by column

    def fit(self, row: Row) -> tuple[int, float]:
        """How many of its texts and other cells the row has, and how alike the two are."""
        values = {tidy(text) for text in row.values()}
        taken = (text for versions in self.taken.values() for own in versions for text in own)
        same = values & {*self.said.content, *self.said.columns.values(), *taken}
        return len(same), round(self.said.likeness(Snapshot("", {"": [*values]}, {}, {}, {})), 1)


def is_catalogue(project: Project, file: UserFile) -> bool:
    """Is it a copy of this project's?"""
    if is_workbook(file):
        start = str([rows[:100] for rows in sheets_of(file).values()])
    elif is_parquet(file) or file.is_json:
        return False
    else:
        start = file.text[:100_000]
    keys = re.findall(r"\br\d{15}\b", start)[:20]
    return any(project.store.value("SELECT 1 FROM revisions WHERE key = ?", key) for key in keys)


def merge_catalogue(project: Project, file: UserFile) -> None:
    names = {bare(Layout(project).image), bare(KEY)}

    def is_header(cells: list[str]) -> bool:
        return not names.isdisjoint(map(bare, cells))

    if is_workbook(file):
        headings, rows = workbook_cells(file, is_header)
    else:
        headings, rows, separator = read_cells(file, is_header)
        if file.path.name == FILE and separator in ",;":
            project.store["separator"] = separator
    keys = [bare(name) for name in headings]
    if twice := [name for name in headings if bare(name) and keys.count(bare(name)) > 1]:
        raise InputError(f"{file.path}: has two columns {twice[0]!r}")
    Corrections(project, headings).take([dict(zip(keys, row, strict=False)) for row in rows])


class Corrections:
    def __init__(self, project: Project, headings: list[str]) -> None:
        self.project, self.store, layout = project, project.store, Layout(project)
        self.claimed = set[int]()  # the items that a row has been merged with
        ours = layout.our_headings(len(headings)) | {*map(bare, layout.given.values())}
        added = [name.strip() for name in headings if bare(name) and bare(name) not in ours]
        needed = (layout.text_column(field, 0) for field in layout.fields)
        lacking = [name for name in needed if bare(name) not in map(bare, headings)]
        if added and lacking:  # or corrections would pass for notes
            raise InputError(f"{FILE}: has a new column {added[0]!r}, and no {lacking[0]!r}")
        self.store["header"] = layout.header._replace(columns=(*layout.header.columns, *added))
        self.layout, self.finder = Layout(project), Finder([project.photos])

    def take(self, rows: list[Row]) -> None:
        counts, without_key = Counter(row.get(bare(KEY)) for row in rows), []
        for row in rows:
            key = row.get(bare(KEY), "")
            revision = next(iter(self._revisions("key", key.strip())), None)
            # A row that was copied to make a new one has the key of its original.
            is_copied = counts[key] > 1
            if not revision or (is_copied and revision.item in self.claimed):
                without_key.append(row)
            elif corrected(revision.said.image, self._image(row)) in ("", revision.said.image):
                self._merge(row, revision)
            elif is_copied or not self._merge_renamed(row, revision):
                without_key.append(row)
        for row in without_key:
            self._merge(row, *self._likeliest(row))

    def _revisions(self, column: str, value: str) -> list[Revision]:
        query = f"SELECT key, item, snapshot, taken FROM revisions WHERE {column} = ?"
        return [
            Revision(key, item, Snapshot.parse(said), json.loads(taken))
            for key, item, said, taken in self.store.query(f"{query} ORDER BY rowid DESC", value)
        ]

    def _image(self, row: Row) -> str:
        return row.get(bare(self.layout.image), "").strip()

    def _items_named(self, image: str) -> tuple[list[Item], Photo]:
        """Those of the file that has this name today, and a photograph for it if there are none."""
        path = self.finder.file_of(image)
        name = name_in(self.project.photos, path) if path else image and file_key(image)
        items = self.store.items("name = ? AND (NOT missing OR stamp IS NULL)", os.fsencode(name))
        stamp = stamp_of(path) if path else None
        return items, items[0].photo if items else Photo(name, stamp, missing=not stamp)

    def _merge_renamed(self, row: Row, revision: Revision) -> bool:
        """Its key and its image disagree. False if the key is another row's.

        That happens when only some columns are sorted or pasted.
        """
        (item,) = self.store.with_ids([revision.item])
        others, photo = self._items_named(self._image(row))
        if photo.missing or photo.id == item.photo.id:
            self._merge(row, revision)
            return True
        texts = {c: text for c, text in row.items() if not c.endswith(("draft", "otherversion"))}
        rivals = (one.fit(texts) for one in self._revisions("image", self._image(row)))
        own, best = revision.fit(texts), max(rivals, default=(0, 0.0))
        if own < best:
            return False
        if item.photo.missing and own > best:  # the person has said where its image is
            item.listed = self._image(row)
            join(self.store, [item], others, photo)
            self.store.query("UPDATE photos SET maybe = NULL WHERE id = ?", photo.id)
        self._merge(row, revision, is_sure=own > best)
        return True

    def _likeliest(self, row: Row) -> tuple[Revision, bool]:
        """For a row without a key, the revision most like it, and whether that is beyond doubt."""
        named = self._revisions("image", self._image(row))
        fits = [(one.fit(row), one) for one in named if one.item not in self.claimed]
        if not fits:
            return self._new_revision(row), True
        most = max(fit for fit, _ in fits)
        best = [one for fit, one in fits if fit == most]
        photos = {item.photo.id for item in self.store.with_ids(one.item for one in best)}
        return best[0], len(photos) == 1

    def _new_revision(self, row: Row) -> Revision:
        """For a row that the person has added."""
        image, fields = self._image(row), self.layout.fields
        items, photo = self._items_named(image)
        values = {tidy(text) for text in row.values()}
        same = [item for item in items if values & {*item.texts(fields).values()}]
        if not (item := next(iter(same or [i for i in items if i.id not in self.claimed]), None)):
            self.store.save([item := Item.of(photo)])
        drafts = {f: tidy(row.get(bare(self.layout.own(f, "draft")), "")) for f in fields}
        return Revision("", item.id, Snapshot(image, {}, drafts, {}, {}), {})

    def _merge(self, row: Row, revision: Revision, is_sure: bool = True) -> None:
        self.claimed.add(revision.item)
        said, taken = revision.said, revision.taken
        before = json.dumps(taken)
        (item,) = self.store.with_ids([revision.item])
        for field in self.layout.fields:
            self._merge_field(row, field, item.cells[field], revision, is_sure)
        for name, heading in self.layout.given.items():
            written = said.columns.get(name, "")
            text = row.get(bare(heading), written)
            if text != written and [text] not in taken.get(name, []):
                merge_columns(item, {name: text}, said.columns)
                taken.setdefault(name, []).append([text])
        self.store.save([item])
        if (after := json.dumps(taken)) != before:
            self.store.query("UPDATE revisions SET taken = ? WHERE key = ?", after, revision.key)

    def _merge_field(
        self, row: Row, field: str, cell: Cell, revision: Revision, is_sure: bool
    ) -> None:
        def own(name: str) -> str | None:
            return row.get(bare(self.layout.own(field, name)))

        base, draft = revision.said.texts.get(field, []), revision.said.drafts.get(field, "")
        theirs = self._texts(row, field, base or [draft])
        if draft and not says_yes(own("accepted")):
            if theirs[0] == draft:
                theirs[0] = ""
            elif theirs[0] and theirs[0] == tidy(corrected(draft, own("draft") or "")):
                # Replace All has changed both columns. The person has not read each draft.
                mendings = revision.taken.setdefault(self.layout.own(field, "draft"), [])
                if theirs[:1] not in mendings:
                    mendings.append(theirs[:1])
                    if is_sure:
                        cell.mend(theirs[0])
                    else:
                        cell.dispute(theirs[:1])
                theirs[0] = ""
        theirs = [text for text in theirs if text]
        taken = revision.taken.get(f"{field} texts", [])
        if theirs != base and theirs not in taken:
            if is_sure:
                merge_texts(cell, theirs, base, taken)
            else:
                cell.dispute(theirs)
            revision.taken[f"{field} texts"] = [*taken, theirs]
        if own("other_version") == "":
            settled = revision.said.other_versions.get(field, [])
            cell.other_versions = [one for one in cell.other_versions if one not in settled]

    def _texts(self, row: Row, field: str, written: Texts) -> Texts:
        """One for each column that the field may have. A column that is gone says nothing."""
        columns, texts = self.layout.text_columns(field, max(len(written), len(row))), []
        for number, column in enumerate(columns):
            before = written[number] if number < len(written) else ""
            read = row.get(bare(column), before)
            texts.append(before if read == before else tidy(corrected(before, read)))
        if max(map(len, texts)) > MAX_CAPTION:
            raise InputError(f"{FILE}: a caption longer than {MAX_CAPTION:,} characters")
        return texts

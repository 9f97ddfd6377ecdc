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
from fairseq_fsic.project.photos import stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.readers.columns import OWN_COLUMNS, says_yes
from fairseq_fsic.readers.folders import name_in
from fairseq_fsic.readers.matching import Finder
from fairseq_fsic.readers.tables import read_cells
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.text.words import tidy


class Revision(NamedTuple):
    """A row as it was written."""

    key: str
    item: int
    said: Snapshot
    taken: dict[str, list[Texts]]  # what copies of it have brought so far, by column


def is_catalogue(project: Project, file: UserFile) -> bool:
    """Is it a copy of this project's?"""
    keys = re.findall(rb"\br\d{15}\b", file.content[:100_000])[:20]
    known = "SELECT 1 FROM revisions WHERE key = ?"
    return any(project.store.value(known, key.decode()) for key in keys)


def merge_catalogue(project: Project, file: UserFile) -> None:
    layout = Layout(project)
    names = {bare(layout.image), bare(KEY)}
    headings, rows, separator = read_cells(
        file, lambda cells: not names.isdisjoint(map(bare, cells))
    )
    if file.path.name == FILE and separator in ",;":
        project.store["separator"] = separator
    Corrections(project, headings).take(
        [dict(zip(map(bare, headings), r, strict=False)) for r in rows]
    )


class Corrections:
    def __init__(self, project: Project, headings: list[str]) -> None:
        self.project, self.store, layout = project, project.store, Layout(project)
        self.headings, self.claimed = {bare(name) for name in headings}, set[int]()
        ours = {bare(layout.image), *map(bare, layout.given.values())}
        for field in ("", *layout.fields):
            ours |= {bare(layout.own(field, name)) for name in OWN_COLUMNS}
        for field in layout.fields:
            ours |= set(map(bare, layout.text_columns(field, len(headings))))
        added = [name.strip() for name in headings if name.strip() and bare(name) not in ours]
        lacking = [
            c for f in layout.fields if bare(c := layout.text_column(f, 0)) not in self.headings
        ]
        if added and lacking:  # or corrections would pass for notes
            raise InputError(f"{FILE}: has a new column {added[0]!r}, and no {lacking[0]!r}")
        self.store["header"] = layout.header._replace(columns=(*layout.header.columns, *added))
        self.layout, self.finder = Layout(project), Finder([project.photos])

    def take(self, rows: list[dict[str, str]]) -> None:
        counts, without_key = Counter(row.get(bare(KEY)) for row in rows), []
        for row in rows:
            key = row.get(bare(KEY), "")
            revision = next(iter(self._revisions("key", key.strip())), None)
            # A row that was copied to make a new one has the key of its original.
            is_copy = revision and counts[key] > 1 and self._image(row) != revision.said.image
            if revision and not is_copy and (counts[key] == 1 or revision.item not in self.claimed):
                self._merge(row, revision)
            else:
                without_key.append(row)
        for row in without_key:
            self._merge(row, *self._likeliest(row))

    def _revisions(self, column: str, value: str) -> list[Revision]:
        rows = self.store.query(
            f"SELECT * FROM revisions WHERE {column} = ? ORDER BY rowid DESC", value
        )
        return [
            Revision(
                row["key"], row["item"], Snapshot.parse(row["snapshot"]), json.loads(row["taken"])
            )
            for row in rows
        ]

    def _image(self, row: dict[str, str]) -> str:
        return row.get(bare(self.layout.image), "").strip()

    def _likeliest(self, row: dict[str, str]) -> tuple[Revision, bool]:
        """For a row without a key, the revision most like it, and whether that is beyond doubt."""
        image, values = self._image(row), {tidy(text) for text in row.values()}
        revisions = [r for r in self._revisions("image", image) if r.item not in self.claimed]
        if not revisions:
            return self._new_revision(row), True
        own = Snapshot(image, {"": [*values]}, {}, {}, {})

        def fit(one: Revision) -> tuple[int, float]:
            taken = (text for texts in one.taken.values() for own in texts for text in own)
            same = values & {*one.said.content, *one.said.columns.values(), *taken}
            return len(same), round(own.likeness(one.said), 1)

        best = [one for one in revisions if fit(one) == max(map(fit, revisions))]
        photos = {item.photo.id for item in self.store.with_ids(one.item for one in best)}
        return best[0], len(photos) == 1

    def _new_revision(self, row: dict[str, str]) -> Revision:
        """For a row that the person has added."""
        image = self._image(row)
        path = self.finder.file_of(image)
        name = name_in(self.project.photos, path) if path else file_key(image) if image else ""
        items = self.store.items("name = ? AND (NOT missing OR stamp IS NULL)", os.fsencode(name))
        free = [item for item in items if item.id not in self.claimed]
        same = [
            item
            for item in free
            if {tidy(text) for text in row.values()} & {*item.texts(self.layout.fields).values()}
        ]
        if not (item := next(iter(same or free), None)):
            stamp = stamp_of(path) if path else None
            self.store.save(
                [
                    item := Item.of(
                        items[0].photo if items else Photo(name, stamp, missing=not stamp)
                    )
                ]
            )
        drafts = {
            f: tidy(row.get(bare(self.layout.own(f, "draft")), "")) for f in self.layout.fields
        }
        return Revision("", item.id, Snapshot(image, {}, drafts, {}, {}), {})

    def _merge(self, row: dict[str, str], revision: Revision, is_sure: bool = True) -> None:
        self.claimed.add(revision.item)
        said, taken = revision.said, revision.taken
        before = json.dumps(taken)
        (item,) = self.store.with_ids([revision.item])
        for field in self.layout.fields:
            self._merge_field(row, field, item.cells[field], revision, is_sure)
        for name, heading in self.layout.given.items():
            text = row.get(bare(heading))
            if (
                text is not None
                and text != said.columns.get(name, "")
                and [text] not in taken.get(name, [])
            ):
                merge_columns(item, {name: text}, said.columns)
                taken.setdefault(name, []).append([text])
        self.store.save([item])
        if json.dumps(taken) != before:
            self.store.query(
                "UPDATE revisions SET taken = ? WHERE key = ?", json.dumps(taken), revision.key
            )

    def _merge_field(
        self, row: dict[str, str], field: str, cell: Cell, revision: Revision, is_sure: bool
    ) -> None:
        def own(name: str) -> str | None:
            return row.get(bare(self.layout.own(field, name)))

        base, draft = revision.said.texts.get(field, []), revision.said.drafts.get(field, "")
        shown = base or [draft]
        theirs = []
        for number, column in enumerate(self.layout.text_columns(field, max(len(shown), len(row)))):
            written = shown[number] if number < len(shown) else ""
            theirs.append(tidy(corrected(written, row.get(bare(column), written))))
        if max(map(len, theirs)) > MAX_CAPTION:
            raise InputError(f"{FILE}: a caption longer than {MAX_CAPTION:,} characters")
        if draft and not says_yes(own("accepted")):
            if theirs[0] == draft:
                theirs[0] = ""
            elif theirs[0] == tidy(own("draft") or "") and is_sure and not cell.texts:
                # Replace All has changed both columns. The person has not read each draft.
                mendings = revision.taken.setdefault(self.layout.own(field, "draft"), [])
                if theirs[0] and theirs[:1] not in mendings:
                    cell.mend(theirs[0])
                    mendings.append(theirs[:1])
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

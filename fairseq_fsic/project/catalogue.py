"""Writing the catalogue: the user's table, with a caption in every row and who wrote it.

Each row has a key, which names its item and all that the row said. So whichever copy of the file
comes back, however old, we know what a person has changed in it, and about which photograph.
"""

import re
import sys
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from fairseq_fsic.common.atomic import encoded
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import printable
from fairseq_fsic.project.items import Cell, Item
from fairseq_fsic.project.merging import Snapshot
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.columns import OWN_COLUMNS
from fairseq_fsic.readers.rows import Header
from fairseq_fsic.readers.tables import file_cell, format_table

FILE, PERSON, KEY = "captions.csv", "person", "row_key"
SPARE = "captions (newer).csv"  # is written while another program holds the first
_ALWAYS = ("written_by", "doubtful", "confidence", "unfamiliar", "draft", "accepted")
_IF_ANY = ("other_version", "judged_false")
MOST_TEXTS = 100  # of a field, for which headings such as "caption 2" are kept free
_LISTED = "valued OR NOT missing"


class Layout:
    """The catalogue's columns, and what each holds."""

    def __init__(self, project: Project) -> None:
        self.header, self.fields = project.header, project.fields
        self.image = self.header.image or "image"

    def text_column(self, field: str, number: int) -> str:
        """Of a field's first text, its second, and so on."""
        given = [field] if field else [*self.header.captions] or ["caption"]
        return given[number] if number < len(given) else f"{given[0]} {number + 1}"

    def text_columns(self, field: str, count: int) -> list[str]:
        least = 1 if field else max(1, len(self.header.captions))
        return [self.text_column(field, number) for number in range(max(count, least))]

    @staticmethod
    def own(field: str, name: str) -> str:
        return f"{field} {name}" if field else name

    @cached_property
    def given(self) -> dict[str, str]:
        """The user's other columns, each with its heading here. It gives way to one of ours."""
        roles = {self.header.image, *self.header.captions, *self.fields}
        taken, headings = self.our_headings(MOST_TEXTS), {}
        for name in (column for column in self.header.columns if column not in roles):
            heading = name
            while bare(heading) in taken:
                heading = f"given_{heading}"
            taken.add(bare(heading))
            headings[name] = heading
        return headings

    def our_headings(self, texts: int) -> set[str]:
        """Each as `bare` gives it, with so many texts for a field."""
        own = [self.own(field, name) for field in ("", *self.fields) for name in OWN_COLUMNS]
        own += [column for field in self.fields for column in self.text_columns(field, texts)]
        return {bare(name) for name in (self.image, *own)}


class Catalogue:
    def __init__(
        self, project: Project, drafts: bool = True, items: list[Item] | None = None
    ) -> None:
        """By default the user's rows in their order, and then the other images by name."""
        self.project, self.layout, self.with_drafts = project, Layout(project), drafts
        if items is None:
            items = project.store.items(_LISTED, order="position IS NULL, position, name, id")
        self.items = items

    def rows(self) -> list[dict[str, Any]]:
        """Their keys are on record before anyone can have them."""
        rows, revisions = [], []
        for item in self.items:
            snapshot = self._snapshot(item)
            said = snapshot.serialized()
            key = f"r{int(digest_of([item.id, item.version, said]), 16) % 10**15:015}"
            revisions.append((key, item.id, snapshot.image, said))
            rows.append(self._row(item, snapshot) | {KEY: key})
        with self.project.store.transaction() as db:
            into = "revisions (key, item, image, snapshot)"
            db.executemany(f"INSERT OR IGNORE INTO {into} VALUES (?, ?, ?, ?)", revisions)
        return rows

    def content(self) -> bytes:
        rows = self.rows()
        columns = self._columns(rows)
        cells = (list(map(row.get, columns)) for row in rows)
        separator = self.project.store["separator"] or _list_separator()
        return encoded(format_table([columns, *cells], marked=True, separator=separator))

    def _columns(self, rows: list[dict[str, Any]]) -> list[str]:
        layout, filled = self.layout, {name for row in rows for name, v in row.items() if v}
        columns = [] if layout.header.image else [layout.image]
        columns += [layout.given.get(name, name) for name in layout.header.columns]
        for field in layout.fields:
            most = max((len(item.cells[field].texts) for item in self.items), default=0)
            columns += layout.text_columns(field, most)
        for field in layout.fields:
            columns += [layout.own(field, name) for name in _ALWAYS]
            columns += [own for name in _IF_ANY if (own := layout.own(field, name)) in filled]
        return [*dict.fromkeys(columns), *({"remark"} & filled), KEY]

    def _snapshot(self, item: Item) -> Snapshot:
        cells = {field: item.cells[field] for field in self.layout.fields}
        shows_drafts = self.with_drafts and not item.skipped
        return Snapshot(
            file_cell(printable(item.listed or item.name, keep="")),
            {field: cell.texts for field, cell in cells.items()},
            {f: c.draft for f, c in cells.items() if c.draft and not c.texts and shows_drafts},
            item.columns,
            {field: cell.other_versions for field, cell in cells.items() if cell.other_versions},
        )

    def _row(self, item: Item, said: Snapshot) -> dict[str, Any]:
        layout = self.layout
        row: dict[str, Any] = {layout.given.get(name, name): v for name, v in item.columns.items()}
        for field in layout.fields:
            cell, has_draft = item.cells[field], field in said.drafts
            for number, text in enumerate([cell.draft] if has_draft else cell.texts):
                row[layout.text_column(field, number)] = text
            row |= {layout.own(field, name): v for name, v in _about(cell, has_draft).items()}
        return row | {layout.image: said.image, "remark": _remark(item, layout.fields)}


@lru_cache(maxsize=4096)
def spelling_in(header: Header, column: str) -> str:
    """The heading that the project knows a column by, though it has been retyped."""
    if column in header.columns:
        return column
    return next((known for known in header.columns if bare(known) == bare(column)), column)


def widened(header: Header, other: Header) -> Header:
    """With another table's columns too. The first table names the image and the captions."""
    image, captions = header.image or other.image, header.captions or other.captions
    theirs = {other.image} - {image} | {*other.captions} - {*captions}
    columns = dict.fromkeys([*header.columns, *(c for c in other.columns if c not in theirs)])
    return Header(tuple(columns), image, captions)


@lru_cache(maxsize=4096)
def bare(heading: str) -> str:
    """Equal for a heading that was retyped, as "Written By" for "written_by"."""
    return re.sub(r"[\s_-]", "", heading.casefold())


def _about(cell: Cell, has_draft: bool) -> dict[str, Any]:
    about: dict[str, Any] = {
        "other_version": "\n".join(text for version in cell.other_versions for text in version),
        "judged_false": "\n".join(": ".join(filter(None, mark)) for mark in cell.false_parts),
    }
    if cell.texts:
        return about | {"written_by": PERSON}
    if not has_draft:
        return about
    return about | {
        "written_by": cell.author,
        "draft": cell.draft,
        "doubtful": ", ".join(cell.drafts[0].doubtful),
        "confidence": cell.confidence and round(cell.confidence, 2),
        "unfamiliar": cell.unfamiliar,
    }


def _remark(item: Item, fields: list[str]) -> str:
    if item.photo.missing:
        was_there = item.photo.stamp or item.photo.digest
        return "kept aside: its image is gone" if was_there else "no such image"
    if item.skipped:
        return "skipped"
    remarks = ["may be an image that is gone: `fsic review` asks"] if item.photo.maybe else []
    for cell in (item.cells[field] for field in fields):
        if cell.problem and not cell.texts:
            remarks.append(cell.problem)
        elif cell.out_of_shape and not cell.texts:
            remarks.append("not in the shape of your examples")
    return "; ".join(dict.fromkeys(remarks))


def _list_separator() -> str:
    """Excel splits a line at the one that Windows' regional settings name."""
    if sys.platform == "win32":
        import winreg

        settings = (winreg.HKEY_CURRENT_USER, r"Control Panel\International")
        with suppress(OSError), winreg.OpenKey(*settings) as key:
            return ";" if winreg.QueryValueEx(key, "sList")[0] == ";" else ","
    return ","

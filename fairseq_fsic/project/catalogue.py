"""The catalogue: the user's table, with a caption in every row and who wrote it."""

from collections.abc import Iterable
from typing import Any

from fairseq_fsic.common.errors import printable
from fairseq_fsic.project.merging import Seen
from fairseq_fsic.project.store import Item
from fairseq_fsic.readers.columns import OWN_COLUMNS
from fairseq_fsic.readers.rows import Header
from fairseq_fsic.readers.tables import file_cell, format_table

FILE, PERSON = "captions.csv", "person"
_ALWAYS = ("written_by", "doubtful", "confidence", "unfamiliar", "draft", "accepted")


def widened(header: Header, other: Header) -> Header:
    """With another table's columns too. The first table names the image and the captions."""
    image, captions = header.image or other.image, header.captions or other.captions
    theirs = {other.image} - {image} | {*other.captions} - {*captions}
    theirs |= {*OWN_COLUMNS} if "draft" in other.columns else set()
    columns = dict.fromkeys([*header.columns, *(c for c in other.columns if c not in theirs)])
    return Header(tuple(columns), image, captions)


class Catalogue:
    def __init__(self, items: Iterable[Item], header: Header, drafts: bool = True) -> None:
        self.items, self.with_drafts = list(items), drafts
        self.image = header.image or "image"
        self.captions = [*header.captions] or ["caption"]
        most = max((len(item.captions) for item in self.items), default=0)
        self.captions += [f"{self.captions[0]} {n + 1}" for n in range(len(self.captions), most)]
        # A column of the user's that has the name of one of ours gives way.
        ours = {*OWN_COLUMNS, *(c for c in [self.image, *self.captions] if c not in header.columns)}
        roles = (header.image, *header.captions)
        self.names = {
            c: f"given_{c}" if c.casefold() in ours and c not in roles else c
            for c in header.columns
        }
        self.rows = list(map(self._row, self.items))
        rare = [c for c in ("other_version", "remark") if any(row.get(c) for row in self.rows)]
        first = [self.image] * (not header.image)
        self.columns = [
            *dict.fromkeys([*first, *self.names.values(), *self.captions, *_ALWAYS, *rare])
        ]

    def text(self) -> str:
        rows = (list(map(row.get, self.columns)) for row in self.rows)
        return format_table([self.columns, *rows], marked=True)

    def seen(self) -> dict[int, Seen]:
        """What reading it back will give, as long as nobody corrects it."""
        original = {name: column for column, name in self.names.items()}
        return {
            item.id: Seen(
                row[self.image],
                item.captions,
                {
                    original.get(name, name): str(value)
                    for name, value in row.items()
                    if value not in (None, "") and name not in (self.image, *self.captions)
                },
            )
            for item, row in zip(self.items, self.rows, strict=True)
        }

    def _row(self, item: Item) -> dict[str, Any]:
        row: dict[str, Any] = {self.names.get(name, name): v for name, v in item.cells.items()}
        row |= {
            self.image: file_cell(printable(item.listed or item.name, keep="")),
            "other_version": item.other_version,
        }
        row |= zip(self.captions, item.captions, strict=False)
        if item.caption:
            row["written_by"] = PERSON
        elif item.drafts and self.with_drafts and not item.skipped:
            row |= {self.captions[0]: item.draft, "draft": item.draft, "written_by": item.author}
            row |= {
                "doubtful": ", ".join(item.drafts[0]["doubtful"]),
                "unfamiliar": item.unfamiliar,
            }
            row["confidence"] = item.confidence and round(item.confidence, 2)
        if item.missing:
            row["remark"] = "kept aside: its image is gone" if item.digest else "no such image"
        else:
            row["remark"] = (
                "skipped" if item.skipped else (not item.caption and item.problem) or None
            )
        return row

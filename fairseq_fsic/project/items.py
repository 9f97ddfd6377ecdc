"""What a project knows of a photograph, of a row of its catalogue, and of each of its fields."""

import json
import os
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairseq_fsic.text.fields import with_name
from fairseq_fsic.text.words import clean

UNTRAINED, TUTOR = "the untrained model", "(tutor)"  # an author; how a tutor's name as one ends


@dataclass
class Photo:
    """A picture, through all the names and formats that its file has."""

    name: str  # of its file, from the photographs' folder; empty for a row that names none
    stamp: str | None = None  # the file's size, date and number; None if it was never there
    digest: str | None = None  # of its bytes, once they have been read
    missing: bool = False
    maybe: int | None = None  # a missing photograph that this one may be. The page asks
    id: int = 0
    thumbnail: bytes | None = None  # one that has yet to be saved


class Draft(NamedTuple):
    text: str
    doubtful: list[str]


@dataclass
class Cell:
    """One field of a row. A person's text is only ever in `texts`, and a model's in `drafts`."""

    texts: list[str] = field(default_factory=list)  # several are more captions of the same kind
    other_versions: list[list[str]] = field(default_factory=list)  # the person is to choose
    drafts: list[Draft] = field(default_factory=list)  # the best first
    author: str | None = None  # the model that was asked last
    columns_read: list[str] = field(default_factory=list)  # by that model
    stale: bool = False  # it is to be asked again
    mended: bool = False  # a person has changed the draft, so no model replaces it
    problem: str | None = None  # why there is no draft
    confidence: float | None = None
    unfamiliar: bool | None = None
    out_of_shape: bool = False  # the draft lacks the shape of the person's examples
    judged: str | None = None  # the text that a judge has marked
    marks: list[list[str]] = field(default_factory=list)  # its false parts, each with the reason

    @property
    def draft(self) -> str:
        return self.drafts[0].text if self.drafts else ""

    @property
    def text(self) -> str:
        """The person's, or else the draft."""
        return self.texts[0] if self.texts else self.draft

    @property
    def false_parts(self) -> list[list[str]]:
        return self.marks if self.judged == self.text else []

    @property
    def is_models(self) -> bool:
        """May a model write it? Tags that a person added before any draft do not stop that."""
        return not self.texts and not (self.mended and self.author)

    @property
    def trust(self) -> float | None:
        """The least trusted are reviewed first. None for a text that nobody doubts."""
        if self.false_parts:
            return -2 - len(self.false_parts)
        if self.texts or not self.drafts:
            return None
        confidence = 1.0 if self.confidence is None else self.confidence
        return confidence - 2 if self.out_of_shape else confidence

    def wants_draft(self, author: str) -> bool:
        """A tutor's draft gives way only to another tutor's."""
        if not self.is_models:
            return False
        if self.stale or not self.author:
            return True
        return self.author != author and (author.endswith(TUTOR) or not self.author.endswith(TUTOR))

    def write(self, texts: list[str]) -> None:
        self.texts = texts
        self.other_versions = [one for one in self.other_versions if not same_texts(one, texts)]

    def dispute(self, texts: list[str]) -> None:
        if texts and not any(same_texts(texts, one) for one in (self.texts, *self.other_versions)):
            self.other_versions.append(texts)

    def mend(self, text: str) -> None:
        doubtful = self.drafts[0].doubtful if self.drafts else []
        left = [word for word in doubtful if word in text.casefold()]
        self.drafts = [Draft(text, left), *self.drafts[1:]] if text else []
        self.mended, self.out_of_shape = True, False

    def written_by_hand(self) -> list[str]:
        others = [text for version in self.other_versions for text in version]
        return [*self.texts, *others, *([self.draft] if self.mended and self.draft else [])]

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != _BLANK[name]}

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Cell":
        cell = cls(**record)
        cell.drafts = [Draft(*one) for one in cell.drafts]
        return cell


_BLANK = vars(Cell())


class Cells(dict[str, Cell]):
    def __missing__(self, name: str) -> Cell:
        return self.setdefault(name, Cell())

    def serialized(self) -> str:
        return json.dumps({name: own for name, cell in self.items() if (own := cell.record())})

    @classmethod
    def parse(cls, serialized: str) -> "Cells":
        return cls({name: Cell.of(own) for name, own in json.loads(serialized).items()})


@dataclass
class Item:
    """A row of the catalogue. A photograph has several if the user's table has."""

    photo: Photo
    id: int = 0
    cells: Cells = field(default_factory=Cells)  # by field
    columns: dict[str, str] = field(default_factory=dict)  # the user's other ones
    context: dict[str, str] = field(default_factory=dict)  # those of them that a model may read
    listed: str | None = None  # its image as the user's table spells it, until the file moves
    given_id: int | str | None = None
    split: str | None = None
    skipped: bool = False  # it is neither drafted nor learned
    position: int | None = None  # among the rows of the user's tables
    place: int = 0  # in the order in which the review page offers them
    version: int = 0  # it rises with each change by a person
    stored: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, photo: Photo) -> "Item":
        return cls(photo, place=zlib.crc32(os.fsencode(photo.name)))

    @property
    def name(self) -> str:
        return self.photo.name

    @property
    def has_text(self) -> bool:
        return any(cell.written_by_hand() for cell in self.cells.values())

    def texts(self, fields: list[str]) -> dict[str, str]:
        """The person's first one, for each of the fields that has any."""
        return {name: self.cells[name].texts[0] for name in fields if self.cells[name].texts}

    def captions(self, fields: list[str]) -> list[str]:
        """As a model learns them."""
        return [with_name(name, text) for name in fields for text in self.cells[name].texts]

    def set_column(self, name: str, text: str, is_context: bool = True) -> None:
        if text == self.columns.get(name, ""):
            return
        self.columns = _with(self.columns, name, text)
        self.context = _with(self.context, name, text if is_context else "")
        for cell in self.cells.values():
            cell.stale |= name in cell.columns_read


def same_texts(first: list[str], second: list[str]) -> bool:
    """A sidecar's lines may be read as several captions or as one."""
    if len(first) == len(second):
        return first == second
    return clean(" ".join(first)) == clean(" ".join(second))


def _with(values: dict[str, str], name: str, text: str) -> dict[str, str]:
    return {key: value for key, value in (values | {name: text}).items() if value}

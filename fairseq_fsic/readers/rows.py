"""What every format is read into."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.readers.text import UserFile

SIDECAR_LAYOUTS = ("auto", "lines", "whole")


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    image_column: str | None = None
    caption_columns: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # those columns, if each is written in its own form
    encodings: tuple[tuple[Path, str], ...] = ()  # of single files, or of all in a folder
    sidecars: str = "auto"  # a caption on each line, or the whole file as one
    accept_drafts: bool = False  # a model's captions count although nobody changed them
    text_only: bool = False  # it is a corpus, whose rows need no image
    images_only: bool = False  # it lists images, and all its other columns are context
    unpack_to: Path | None = None  # for images that lie inside a table
    find: Callable[[str], str | None] = lambda name: None  # the file that a name stands for

    def encoding_of(self, path: Path) -> str:
        named = {place.resolve(): encoding for place, encoding in self.encodings}
        places = (path.resolve(), *path.resolve().parents) if named else ()
        return next((named[place] for place in places if place in named), self.encoding)

    def open(self, path: Path) -> UserFile:
        return UserFile(path, self.encoding_of(path))


class Header(NamedTuple):
    """A table's headings, made distinct."""

    columns: tuple[str, ...] = ()
    image: str | None = None
    captions: tuple[str, ...] = ()


class Row(NamedTuple):
    where: str
    image: Any
    captions: list[Any]
    split: Any = None
    id: int | str | None = None  # if it is not the image's name
    alias: Any = None  # an id beside the name
    draft: Any = None  # what a model wrote, beside the caption that a person may have corrected
    accepted: bool = False  # a person has approved the caption, changed or not
    flagged: bool = False
    literal: bool = False  # each of `captions` is plain text, and never a list or HTML
    context: dict[str, str] | None = None  # the table's other columns
    cells: dict[str, str] | None = None  # all that are not empty, but for the image and captions
    header: Header = Header()

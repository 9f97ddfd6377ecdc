"""What every format is read into, and which column holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.folders import is_image_name
from fairseq_fsic.readers.text import UserFile

# Headings without case and punctuation. A later pattern counts only if no earlier one is found.
_IMAGE = (
    r"(image|img|photo|picture|file|imagefile)(name|path)?s?|path",
    r"(image|img)id",
    "id|name",
)
_CAPTION = (r"(caption|text|comment|description|sentence)s?\d*", "captionstr|report|raw|alttext")
_SPLIT, _ALIAS = "split|setname", "(image|img)id"
FLAGS = ("is_precanned", "is_rejected")  # VizWiz's


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    image_column: str | None = None
    caption_columns: tuple[str, ...] = ()
    encodings: tuple[tuple[Path, str], ...] = ()  # of single files, or of all in a folder
    text_only: bool = False  # it is a corpus, whose rows need no image
    unpack_to: Path | None = None  # for images that lie inside a table

    def encoding_of(self, path: Path) -> str:
        named = {place.resolve(): encoding for place, encoding in self.encodings}
        places = (path.resolve(), *path.resolve().parents) if named else ()
        return next((named[place] for place in places if place in named), self.encoding)

    def open(self, path: Path) -> UserFile:
        return UserFile(path, self.encoding_of(path))


class Row(NamedTuple):
    where: str
    image: Any
    captions: list[Any]
    split: Any = None
    id: int | str | None = None  # if it is not the image's name
    alias: Any = None  # an id beside the name
    draft: Any = None  # what `fsic suggest` wrote
    flagged: bool = False


class Columns(NamedTuple):
    image: int | None
    captions: list[int]
    others: dict[str, int]  # by the field of `Row`
    flags: Sequence[int] = ()

    def row(self, where: str, cells: Sequence[Any]) -> Row:
        return Row(
            where,
            None if self.image is None else cells[self.image],
            [cells[i] for i in self.captions],
            flagged=any(str(cells[i]).strip().lower() in ("true", "1") for i in self.flags),
            **{field: cells[i] for field, i in self.others.items()},
        )


def find_columns(
    header: Sequence[str], options: ReadOptions, where: str, sample: Sequence[Any] = ()
) -> Columns | None:
    """Which cells hold what, or None if this is not a header. `sample` is a row below it."""
    names = [_simple(name) for name in header]

    def named(*patterns: str) -> list[int]:
        found = ([i for i, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns)
        return next(filter(None, found), [])

    wanted = set(map(_simple, options.caption_columns))
    captions = named("|".join(wanted)) if wanted else named(*_CAPTION)
    if wanted and options.text_only and not captions:  # the flag was meant for another file
        captions, wanted = named(*_CAPTION), set()
    images = named(_simple(options.image_column)) if options.image_column else named(*_IMAGE)
    images = [] if options.text_only else _fullest(images, sample)
    if not captions or not (images or options.text_only) or not wanted <= set(names):
        return None
    for found, kind, unclear in (
        (images, "image", len(images) > 1),
        (captions, "caption", not wanted and len({names[i][:4] for i in captions}) > 1),
    ):
        if unclear:
            listed = " and ".join(repr(header[i]) for i in found)
            raise InputError(
                f"{where}: {listed} could hold the {kind}. Choose with --{kind}-column"
            )
    fields = {"split": named(_SPLIT), "alias": named(_ALIAS), "draft": named("draft")}
    others = {field: found[0] for field, found in fields.items() if found}
    return Columns(next(iter(images), None), captions, others, named("|".join(map(_simple, FLAGS))))


def no_columns(where: str, first: str, options: ReadOptions) -> InputError:
    if options.text_only:
        return InputError(
            f"{where}: found no caption column in {first[:120]!r}. Name it 'caption' in a "
            "header, or give --caption-column"
        )
    return InputError(
        f"{where}: found no image column and caption column in {first[:120]!r}. Name them "
        "'image' and 'caption' in a header, or give --image-column and --caption-column"
    )


def _fullest(columns: list[int], sample: Sequence[Any]) -> list[int]:
    """Of several columns about the same image, the one with its bytes or its whole name."""
    if len(columns) < 2 or len(sample) <= max(columns):
        return columns
    embedded = [i for i in columns if isinstance(sample[i], dict | bytes)]
    whole = [
        i
        for i in columns
        if is_image_name(name := str(sample[i])) and all(str(sample[j]) in name for j in columns)
    ]
    return embedded or whole[:1] or columns


def _simple(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())

"""Which column of a table holds what."""

import json
import re
import shlex
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from statistics import fmean
from typing import Any, NamedTuple

from fairseq_fsic.common.entries import SPLITS
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import names_a_file, names_in
from fairseq_fsic.readers.rows import Header, ReadOptions, Row

# Headings without case and punctuation. A later pattern counts only if no earlier one is found.
_IMAGE = (
    r"(image|img|photo|picture|file|imagefile|sourcefile)(name|path|src|url|link)?s?|path",
    r"(image|img)id",
    "id|name",
)
_CAPTION = (
    r"(caption|text|comment|description|sentence)s?\d*",
    "captionstr|report|raw|(image)?alt(text)?|imagedescription|captionabstract",
    "bodyhtml|shortdescription",
)
_FIELD_NAMES = r"(seo|meta|image)?(title|headline|keywords|tags|alt(text)?)|\w*description"
_FIELDS = {"split": "split|setname", "alias": "(image|img)id", "draft": "draft"}
# What our own tables say about a caption. It is no fact about the image.
OWN_COLUMNS: tuple[str, ...] = (
    "draft",
    "accepted",
    "written_by",
    "doubtful",
    "confidence",
    "unfamiliar",
)
OWN_COLUMNS += (
    "other_version",
    "judged_false",
    "remark",
    "row_key",
    "log_probability",
    "agreement",
)
FLAGS = ("is_precanned", "is_rejected")  # VizWiz's
SAMPLE = 2000  # rows by which the image column is chosen
Rows = Sequence[Sequence[Any]]


class _Names(NamedTuple):
    """A column that may name the image, perhaps with another that names its folder."""

    column: int
    folder: int | None = None

    def of(self, cells: Sequence[Any]) -> Any:
        name = cells[self.column]
        folder = None if self.folder is None else cells[self.folder]
        return f"{folder}/{name}" if folder and name and isinstance(name, str) else name


class Columns(NamedTuple):
    image: _Names | None
    captions: list[int]
    header: Sequence[str] = ()
    fields: Sequence[tuple[str, int]] = ()  # of `Row`
    flags: Sequence[int] = ()
    accepted: Sequence[int] = ()
    generated: bool = False  # one of our commands wrote the table

    @classmethod
    def at(cls, image: int | None, captions: list[int]) -> "Columns":
        return cls(None if image is None else _Names(image), captions)

    def row(self, where: str, cells: Sequence[Any]) -> Row:
        captions, fields = [cells[i] for i in self.captions], {f: cells[i] for f, i in self.fields}
        if self.generated and captions and not any(c.endswith(" draft") for c in self.header):
            fields.setdefault("draft", captions[0])
        header = self._header()
        special = {*(self.image or ()), *self.flags, *self.accepted, *(i for _, i in self.fields)}
        others = {
            i: text
            for i, cell in enumerate(cells[: len(header.columns)])
            if header.columns[i] not in (header.image, *header.captions) and (text := _text(cell))
        }
        context = {
            header.columns[i]: text
            for i, text in others.items()
            if i not in special
            and not isinstance(cells[i], list | dict)
            and header.columns[i] not in own_columns_in(header.columns)
        }
        return Row(
            where,
            self.image and self.image.of(cells),
            captions,
            flagged=any(str(cells[i]).strip().lower() in ("true", "1") for i in self.flags),
            accepted=any(says_yes(cells[i]) for i in self.accepted),
            literal="draft" in fields or bool(own_columns_in(header.columns)),
            context=context,
            cells={header.columns[i]: text for i, text in others.items()},
            header=header,
            **fields,
        )

    def _header(self) -> Header:
        image = self.image and self.image.column
        return _header_of(tuple(self.header), image, tuple(self.captions))


@lru_cache(maxsize=64)
def _header_of(headings: tuple[str, ...], image: int | None, captions: tuple[int, ...]) -> Header:
    names: list[str] = []
    for number, heading in enumerate(headings, 1):
        name = heading.strip() or f"column {number}"
        names.append(f"{name} ({number})" if name in names else name)
    named = dict(enumerate(names))
    return Header(
        tuple(names),
        None if image is None else named.get(image),
        tuple(named[i] for i in captions if i in named),
    )


@lru_cache(maxsize=64)
def own_columns_in(columns: tuple[str, ...]) -> frozenset[str]:
    """Those that one of our commands added, if it wrote the table."""
    if not any(name in ("draft", "log_probability") or name.endswith(" draft") for name in columns):
        return frozenset()
    fields = ["", *(f"{name} " for name in columns)]
    return frozenset(columns) & {field + name for field in fields for name in OWN_COLUMNS}


def looks_like_field(heading: str) -> bool:
    return bool(re.fullmatch(_FIELD_NAMES, simple_name(heading)))


def _are_fields(headings: list[str], columns: list[int], rows: Rows) -> bool:
    """Or are they several captions of one kind?"""
    if len({simple_name(name)[:4] for name in headings}) < 2:
        return False
    filled = ([str(row[i]) for row in rows if row[i]] for i in columns)
    lengths = [fmean(map(len, texts)) for texts in filled if texts]
    is_named = any(re.fullmatch("title|headline|keywords|tags", simple_name(h)) for h in headings)
    return is_named or max(lengths, default=0) > 2 * min(lengths, default=0)


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=lambda _: None)
    return "" if cell is None or isinstance(cell, bytes) else str(cell)


def is_header(header: Sequence[str], options: ReadOptions, rows: Rows = ()) -> bool:
    """`rows` are some of those below it."""
    if not (options.images_only or _caption_columns(header, options)):
        return False
    return options.text_only or bool(_image_columns(header, options, rows))


def find_columns(
    header: Sequence[str], options: ReadOptions, where: str, rows: Rows = ()
) -> Columns | None:
    """None if this is not a header."""
    rows = [cells for cells in rows[:: 1 + len(rows) // SAMPLE] if len(cells) >= len(header)]
    if not is_header(header, options, rows):
        return None
    captions = _caption_columns(header, options)
    chosen = set(map(simple_name, options.caption_columns)) >= {
        simple_name(header[i]) for i in captions
    }
    if not chosen and len({simple_name(header[i])[:4] for i in captions}) > 1:
        raise _unclear(where, "caption", [header[i] for i in captions])
    if chosen and not options.fields and _are_fields([header[i] for i in captions], captions, rows):
        flags = shlex.join(word for i in captions for word in ("--field", header[i].strip()))
        raise InputError(
            f"{where}: the caption columns hold different kinds of text, and only the first would "
            f"be filled. To have each of them written, give {flags}"
        )
    if options.text_only:
        images = [_Names(i) for i in _named(header, _IMAGE[0])]
    else:
        images = _likeliest(_image_columns(header, options, rows), header, rows, options)
        if images[1:]:
            raise _unclear(where, "image", [header[names.column] for names in images])
    fields = [(field, i) for field, pattern in _FIELDS.items() for i in _named(header, pattern)[:1]]
    return Columns(
        next(iter(images), None),
        captions,
        header,
        [(field, i) for field, i in fields if field != "split" or _splits(i, rows, options)],
        _named(header, "|".join(map(simple_name, FLAGS))),
        _named(header, "accepted"),
        any(
            all(_named(header, name) for name in names)
            for names in (("logprobability", "agreement"), ("draft", "writtenby"))
        ),
    )


def no_columns(where: str, first: str, options: ReadOptions) -> InputError:
    if options.images_only:
        return InputError(f"{where}: found no image column in {first[:120]!r}. Give --image-column")
    if options.fields:
        return InputError(
            f"{where}: found no header with an image column and all of "
            f"{', '.join(map(repr, options.fields))} in {first[:120]!r}"
        )
    if options.text_only:
        return InputError(
            f"{where}: found no caption column in {first[:120]!r}. Name it 'caption' in a "
            "header, or give --caption-column"
        )
    return InputError(
        f"{where}: found no image column and caption column in {first[:120]!r}. Name them "
        "'image' and 'caption' in a header, or give --image-column and --caption-column. For "
        "several columns, such as a title and keywords, give --field for each"
    )


def _splits(column: int, rows: Rows, options: ReadOptions) -> bool:
    """Does it assign splits? A trading card's set has a name too, and a banana can be split."""
    values = {str(row[column] or "").strip().lower() for row in rows} - {""}
    return values <= SPLITS.keys() or (not options.images_only and not values.isdisjoint(SPLITS))


def _caption_columns(header: Sequence[str], options: ReadOptions) -> list[int]:
    wanted = set(map(simple_name, options.caption_columns))
    if options.images_only:
        return []
    if wanted and wanted <= set(map(simple_name, header)):
        return _named(header, "|".join(wanted))
    # The flags may be meant for another file than a corpus, or a table of reviewed drafts.
    return _named(header, *_CAPTION) if not wanted or _has_own_names(header, options) else []


def _image_columns(header: Sequence[str], options: ReadOptions, rows: Rows) -> list[int]:
    """Those with a fitting heading, and those whose cells are file names."""
    if options.image_column:
        named = _named(header, simple_name(options.image_column))
        if named or not _has_own_names(header, options):
            return named
    others = sorted(set(range(len(header))) - set(_caption_columns(header, options)))
    named = _named(header, "|".join(_IMAGE))
    titled = not any(names_a_file(name) for name in header)  # or this is a row, and no header
    # Below a title stands the real header, and not yet a file's name.
    above = takewhile(lambda row: not any(names_a_file(str(cell)) for cell in row), rows)
    titled = titled and not any(_named(list(map(str, row)), *_IMAGE[:2]) for row in above)
    return [i for i in others if i in named or (titled and _holds_files(i, rows))]


def _has_own_names(header: Sequence[str], options: ReadOptions) -> bool:
    return options.text_only or "draft" in header


def _likeliest(
    columns: list[int], header: Sequence[str], rows: Rows, options: ReadOptions
) -> list[_Names]:
    """The one that matches the files best. Several, if they do so equally well but disagree."""
    folders = _named(header, "directory|dir|(sub)?folder")[:1]
    candidates = [_Names(i, folder) for folder in (None, *folders) for i in columns]
    if len(candidates) == 1:
        return candidates
    cells = {one: [name for row in rows for name in names_in(one.of(row))] for one in candidates}
    texts = {one: [str(n) for n in cells[one] if isinstance(n, str | int)] for one in candidates}
    files = {one: [options.find(name) for name in texts[one]] for one in candidates}
    distinct = {one: len(set(files[one]) - {None}) for one in candidates}

    def rank(one: _Names) -> tuple[object, ...]:
        heading = simple_name(header[one.column])
        tier = next((i for i, p in enumerate(_IMAGE) if re.fullmatch(p, heading)), len(_IMAGE))
        embedded = any(isinstance(name, dict | bytes) for name in cells[one])
        # Numbers can match files by chance, as a task's number does, so file names come first.
        telling = tier == 0 or (distinct[one] > 0 and _holds_files(one.column, rows))
        return embedded, distinct[one] > 0, telling, -tier, distinct[one], one.folder is None

    def spells_out(longer: _Names, one: _Names) -> bool:
        pairs = list(zip(texts[longer], texts[one], strict=False))
        inside = bool(pairs) and all(part in whole for whole, part in pairs)
        if distinct[one] or distinct[longer]:
            return inside and distinct[longer] > distinct[one]
        fuller = texts[longer] != texts[one] and rank(longer) == rank(one)
        return inside and fuller and _holds_files(longer.column, rows)

    left = [one for one in candidates if not any(spells_out(other, one) for other in candidates)]
    best = [one for one in left if rank(one) == max(map(rank, left))]
    meant = files if distinct[best[0]] else cells
    return best[:1] if rows and all(meant[one] == meant[best[0]] for one in best) else best


def _holds_files(column: int, rows: Rows) -> bool:
    names = [name for row in rows[:50] if row[column:] for name in names_in(row[column]) if name]
    return 2 * sum(isinstance(name, str) and names_a_file(name) for name in names) > len(names)


def _named(header: Sequence[str], *patterns: str) -> list[int]:
    names = list(map(simple_name, header))
    found = ([i for i, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns)
    return next(filter(None, found), [])


def _unclear(where: str, kind: str, headings: list[str]) -> InputError:
    listed = " and ".join(map(repr, headings))
    several = ", or name each with --field to have all of them written" if kind == "caption" else ""
    return InputError(
        f"{where}: {listed} could hold the {kind}. Choose with --{kind}-column{several}"
    )


def says_yes(cell: object) -> bool:
    return str(cell or "").strip().lower() not in ("", "no", "n", "false", "0", "nan")


def simple_name(name: str) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())

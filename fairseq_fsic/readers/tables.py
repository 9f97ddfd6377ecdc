"""Caption tables as spreadsheets and people save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.text import read_lines

HEADER_WITHIN = 50  # lines
_IMAGE = re.compile(r"(image|img|photo|picture|file|imagefile)(name|path)?|path")
_CAPTION = re.compile(r"(caption|text|comment|description|sentence)s?\d*")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    image_column: str | None = None
    caption_columns: tuple[str, ...] = ()


class Columns(NamedTuple):
    image: int
    captions: list[int]
    split: int | None


class Row(NamedTuple):
    where: str
    image: object
    captions: list[object]
    split: object


def find_columns(header: Sequence[str], options: ReadOptions, where: str) -> Columns | None:
    """Which cells hold what, or None if this is not a header."""
    names = [_simple(name) for name in header]
    if options.image_column:
        images = [i for i, name in enumerate(names) if name == _simple(options.image_column)]
    else:
        images = [i for i, name in enumerate(names) if _IMAGE.fullmatch(name)]
        images = images or [i for i, name in enumerate(names) if name == "imageid"]
    wanted = set(map(_simple, options.caption_columns))
    matches = wanted.__contains__ if wanted else _CAPTION.fullmatch
    captions = [i for i, name in enumerate(names) if matches(name)]
    if not images or not captions or not wanted <= set(names):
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
    return Columns(images[0], captions, names.index("split") if "split" in names else None)


def no_columns(where: str, first: str) -> InputError:
    return InputError(
        f"{where}: found no image column and caption column in {first[:120]!r}. Name them "
        "'image' and 'caption' in a header, or give --image-column and --caption-column"
    )


def read_table(path: Path, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    lines = list(read_lines(path, options.encoding))
    start, delimiter, header, columns = _find_header(path, lines, options)
    for number, cells in _split(path, lines, start + 1, delimiter):
        where, filled = f"{path}, line {number}", [cell for cell in cells if cell.strip()]
        if not filled or cells == header:
            continue
        too_long = any(cell.strip() for cell in cells[_width(header, columns) :])
        if too_long or (len(cells) <= min(columns.captions) and len(filled) > 1):
            findings.add("rows that do not fit the header, left out", where)
            continue
        cells = [_from_cell(cell) for cell in cells] + [""] * len(header)
        split = None if columns.split is None else cells[columns.split]
        yield Row(where, cells[columns.image], [cells[i] for i in columns.captions], split)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can pass for a formula. `read_table` undoes the quoting."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def _from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _simple(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _width(header: list[str], columns: Columns) -> int:
    """Text under no heading right after a caption is its rest, cut off by a bare separator."""
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    return named if named - 1 in columns.captions else len(header)


def _find_header(
    path: Path, lines: list[str], options: ReadOptions
) -> tuple[int, str, list[str], Columns]:
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in ",\t;|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if columns := find_columns(header, options, f"{path}, line {index + 1}"):
                return index, delimiter, header, columns
    raise no_columns(str(path), next(line.strip() for line in lines if line.strip()))


def _split(path: Path, lines: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    body = [line.rstrip(" \n") + "\n" for line in lines[start:]]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, number = [], start + 1
    try:
        for cells in reader:
            rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        if delimiter in ",;":
            raise InputError(f"{path}, line {number}: a quote is not closed properly") from error
        # Programs that write tabs or pipes often quote nothing, so their quotes are plain text.
        return [(n, line.rstrip("\n").split(delimiter)) for n, line in enumerate(body, start + 1)]
    return rows

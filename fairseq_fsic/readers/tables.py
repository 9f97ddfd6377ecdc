"""Caption tables as spreadsheets and people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import names_a_file
from fairseq_fsic.readers.columns import (
    SAMPLE,
    Columns,
    find_columns,
    is_header,
    no_columns,
    own_columns_in,
)
from fairseq_fsic.readers.findings import CUT, MISFIT, Findings, misfit
from fairseq_fsic.readers.folders import SUFFIXES
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.text.form import ENDS

HEADER_WITHIN = 50  # lines
ONE_COLUMN = "\x1f"  # a separator that no text has
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+([.,]\d+)?")  # it starts as a formula does, but is harmless
_DECORATION = re.compile(r"```\w*|[-=_*~]{3,}")  # a line around a table that was pasted from a chat
_SUFFIX = "|".join(map(re.escape, SUFFIXES))

Line = tuple[str, list[str]]  # where it stands, and its cells


class TableStart(NamedTuple):
    start: int  # the first line below the header
    header: list[str]
    columns: Columns | None = None  # unless the header and the rows are to tell


@contextmanager
def _long_cells() -> Iterator[None]:
    """We have limits of our own, with clearer messages. The module's is the whole process's."""
    usual = csv.field_size_limit(2**30)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


@_long_cells()
def read_table(file: UserFile, options: ReadOptions, findings: Findings) -> list[Row] | None:
    """None if the text is no table."""
    if not options.text_only:
        _unwrap(file)
    tops = {
        delimiter: [_cells(line, delimiter) for line in file.lines[: HEADER_WITHIN + 1]]
        for delimiter in "\t|;," + (ONE_COLUMN if options.text_only else "")
    }
    found = [(with_header(top, options), d) for d, top in tops.items()]
    if not any(layout for layout, _ in found) and not options.images_only:
        found = [
            (without_header(top, options) or without_header(_records(file, d), options), d)
            for d, top in tops.items()
        ]
    layouts = [(layout, delimiter) for layout, delimiter in found if layout]
    if not layouts and options.text_only and file.path.suffix.lower() == ".csv":
        layouts = [(TableStart(0, ["caption"], Columns.at(None, [0])), ONE_COLUMN)]
    if not layouts:
        return None
    # With a wrong separator, a title or a whole line can pass for a header of one column.
    layout, delimiter = min(
        layouts, key=lambda one: (len(one[0].header) < 2, one[0].start, -len(one[0].header))
    )
    lines = list(_split(file, layout.start, delimiter, findings))
    columns = columns_of(layout, lines, options, f"{file.path}, line {layout.start}")
    if delimiter == "," and layout.start and ", " not in file.lines[layout.start - 1]:
        cut = set(_cut_captions(file, layout, columns))
        for where in (where for where, _ in lines if where in cut):
            findings.add(CUT, where)
        lines = [line for line in lines if line[0] not in cut]
    return list(rows_of(lines, layout.header, columns, findings))


@_long_cells()
def read_cells(
    file: UserFile, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], list[list[str]], str]:
    """The headings, the rows and the separator of a table whose columns the caller knows."""
    is_wrapped = _unwrap(file)
    for start, line in enumerate(file.lines[:HEADER_WITHIN], 1):
        separator = max(",;\t|", key=lambda one: len(_cells(line, one)))
        if is_header(header := _cells(line, separator)):
            rows = []
            for where, cells in _split(file, start, separator, Findings()):
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise misfit(where)
                if _has_content(cells) and cells != header:
                    rows.append(list(map(from_cell, cells)))
            return header, rows, ";" if is_wrapped else separator
    raise InputError(f"{file.path}: its header is gone")


def _unwrap(file: UserFile) -> bool:
    """An Excel that expects semicolons takes each line for one cell, and saves it as that."""
    first = file.lines[0]
    if "," not in first or ";" in first.rstrip(";"):
        return False
    whole = (
        cells
        for line in file.lines[:SAMPLE]
        if len(cells := _cells(line, ",")) == 1 and line[0] == '"'
    )
    width = len(_cells(first.strip('";'), ","))
    if not first.endswith(";") and not any(len(_cells(cells[0], ",")) == width for cells in whole):
        return False
    rows = (next(csv.reader([line], delimiter=";"), []) for line in file.lines)
    file.lines = [";".join(own).rstrip(";") for own in rows]
    return True


def _has_content(cells: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return not all(map(_DECORATION.fullmatch, filled))


def columns_of(layout: TableStart, lines: list[Line], options: ReadOptions, where: str) -> Columns:
    padding = [""] * len(layout.header)
    rows = [[*cells, *padding] for _, cells in lines[:: 1 + len(lines) // SAMPLE] if any(cells)]
    if columns := layout.columns or find_columns(layout.header, options, where, rows):
        return columns
    raise no_columns(where, ", ".join(layout.header), options)


def rows_of(
    lines: Iterable[Line], header: list[str], columns: Columns, findings: Findings
) -> Iterator[Row]:
    # Text under no heading right after a caption is its rest, cut off by a bare separator.
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    width = named if named - 1 in columns.captions else len(header)
    for where, cells in lines:
        filled = [cell for cell in cells if cell.strip()]
        if not _has_content(cells) or cells == header:
            continue
        too_long = any(cell.strip() for cell in cells[width:])
        if too_long or (len(cells) <= min(columns.captions, default=-1) and len(filled) > 1):
            findings.add(MISFIT, where)
        else:
            yield columns.row(where, [*map(from_cell, cells), *[""] * len(header)])


def with_header(top: list[list[str]], options: ReadOptions) -> TableStart | None:
    for index, header in enumerate(top[:HEADER_WITHIN]):
        below = [cells for cells in top[index + 1 :] if any(cells)]
        if options.text_only and not _heads(header, top[:index], below):
            continue
        if is_header(header, options, below):
            return TableStart(index + 1, header)
    return None


def without_header(top: list[list[str]], options: ReadOptions) -> TableStart | None:
    """Only if the cells leave no doubt: a column of file names or ids, and one of text."""
    rows = [cells for cells in top[:HEADER_WITHIN] if any(cells)]
    if not rows or min(map(len, rows)) < 2:
        return None
    width = min(Counter(map(len, rows)).most_common(1)[0][0], len(rows[0]))
    columns = list(zip(*(cells[:width] for cells in rows if len(cells) >= width), strict=True))
    names = [i for i, cells in enumerate(columns) if all(map(names_a_file, cells))]
    if not names and all(re.fullmatch(r"[!-~]*\d[!-~]*", cell) for cell in columns[0]):
        names = [0]
    texts = [
        i
        for i, cells in enumerate(columns)
        if i not in names and any(re.search(r"[^\W\d]", cell) for cell in cells)
    ]
    if len(names) != 1 or len(texts) != 1:
        return None
    return TableStart(0, ["unnamed"] * width, Columns.at(names[0], texts))


def format_table(
    rows: Iterable[Sequence[object]], marked: bool = False, separator: str = ","
) -> str:
    """CSV in which no text can pass for a formula. `read_table` undoes the quoting.

    Without a byte order mark, Excel reads and saves a file in the local encoding. So there is one
    if the text needs it, or if a person may type any text into it and it is therefore `marked`.
    """
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(map(_as_cell, row) for row in rows)
    mark = "\ufeff" if marked or not text.getvalue().isascii() else ""
    return mark + text.getvalue()


def _as_cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def file_cell(name: str) -> str:
    """A name that no spreadsheet takes for a formula, and that any program can still open."""
    return f"./{name}" if _FORMULA.match(name) else name


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _records(file: UserFile, delimiter: str) -> list[list[str]]:
    """The first rows, where a quoted cell may span several lines."""
    lines = (f"{line}\n" for line in file.lines)
    return list(
        islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEADER_WITHIN)
    )


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _heads(header: list[str], above: list[list[str]], below: list[list[str]]) -> bool:
    """A corpus of sentences has commas too, and may have a line that says "text"."""
    if len(header) == 1:
        return sum(map(any, above)) < 2
    return 2 * sum(len(cells) == len(header) for cells in below) > len(below)


def _split(file: UserFile, start: int, delimiter: str, findings: Findings) -> Iterator[Line]:
    body = [line.rstrip(" ") + "\n" for line in islice(file.lines, start, None)]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    # A stray quote and a later one enclose whole rows.
    bar = re.escape(delimiter)
    rows_inside = rf"\n[^\s{bar}]+({_SUFFIX})\s*{bar}|{bar}\S+({_SUFFIX})\n|({_SUFFIX})\s*{bar}\S"
    rows_inside += {"|": r"|\n\S+\s*\|", "\t": r"|\t"}.get(delimiter, "")
    fused = re.compile(rows_inside, re.IGNORECASE)
    lines, number = [], start + 1
    # In a table that we wrote, a cell with such lines is a caption that lists file names.
    is_ours = start > 0 and bool(own_columns_in(tuple(_cells(file.lines[start - 1], delimiter))))
    try:
        for cells in reader:
            lines.append((f"{file.path}, line {number}", cells))
            has_rows = any("\n" in cell and fused.search(cell) for cell in cells)
            if has_rows and (not is_ours or any(re.search(r"\br\d{15}\n", cell) for cell in cells)):
                raise csv.Error
            if delimiter == ONE_COLUMN and cells and "\n" in cells[0]:
                findings.add("quoted captions that span several lines, kept as one", lines[-1][0])
            number = start + reader.line_num + 1
    except csv.Error as error:
        if delimiter in ",;":
            raise InputError(
                f"{file.path}, line {number}: a quote is not closed properly. Put the cell in "
                "quotes, and double each quote within it"
            ) from error
        # Programs that write tabs or pipes often quote nothing, so their quotes are plain text.
        numbered = enumerate(body, start + 1)
        lines = [(f"{file.path}, line {n}", line[:-1].split(delimiter)) for n, line in numbered]
    yield from lines


def _cut_captions(file: UserFile, layout: TableStart, columns: Columns) -> Iterator[str]:
    """A space follows the comma in a sentence, but not the one that a program puts after a cell.

    A cut row has a cell too many, unless the table's rows leave out their empty last cells.
    """
    followed = [i + 1 for i in columns.captions if i + 1 < len(layout.header)]
    quoted, plain = False, {}  # whether the line begins inside a quoted cell; the other lines
    for number, line in enumerate(file.lines, 1) if followed else ():
        if not quoted and '"' not in line and number > layout.start and line.strip():
            plain[number] = line.split(",")
        quoted ^= line.count('"') % 2 == 1
    ragged = any(len(cells) < len(layout.header) for cells in plain.values())
    for number, cells in plain.items():
        for i in (i for i in followed if re.match(r" \S", "".join(cells[i : i + 1]))):
            ended, goes_on = cells[i - 1].endswith(ENDS), cells[i].endswith(ENDS[:-3])
            if cells[i - 1] and not ended and (ragged or goes_on or len(cells[i].split()) > 2):
                yield f"{file.path}, line {number}"

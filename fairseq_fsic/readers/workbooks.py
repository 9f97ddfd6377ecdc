"""Excel's .xlsx. Every sheet with captions is read, and one called `test` is that split."""

import io
from collections.abc import Callable, Iterator

from fairseq_fsic.common.entries import SPLITS
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.columns import Columns, no_columns
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.tables import (
    TableStart,
    columns_of,
    from_cell,
    rows_of,
    with_header,
    without_header,
)
from fairseq_fsic.readers.text import UserFile


def is_workbook(file: UserFile) -> bool:
    return file.content.startswith(b"PK") and b"xl/workbook.xml" in file.content


def read_workbook(file: UserFile, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    sheets, read = sheets_of(file), False
    for title, lines in sheets.items():
        where = f"{file.path}, sheet {title}"
        layout = with_header(lines, options) or without_header(lines, options)
        if not layout and options.text_only and len(sheets) == 1 == max(map(len, lines)):
            layout = TableStart(0, ["caption"], Columns.at(None, [0]))
        if not layout:
            findings.add("sheets without a caption table, left out", where)
            continue
        numbered = [(f"{where}, row {n}", cells) for n, cells in enumerate(lines, 1)][
            layout.start :
        ]
        columns = columns_of(layout, numbered, options, f"{where}, row {layout.start}")
        for row in rows_of(numbered, layout.header, columns, findings):
            yield row._replace(split=row.split or SPLITS.get(title.strip().lower()))
        read = True
    if not read:
        first = next((cells for lines in sheets.values() for cells in lines if any(cells)), [])
        raise no_columns(str(file.path), ", ".join(first), options)


def workbook_cells(
    file: UserFile, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows of a table whose columns the caller knows."""
    for lines in sheets_of(file).values():
        for start, header in enumerate(lines, 1):
            if is_header(header):
                return header, [[*map(from_cell, cells)] for cells in lines[start:] if any(cells)]
    raise InputError(f"{file.path}: its header is gone")


def sheets_of(file: UserFile) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.content))
        sheets = {
            title: [list(map(_text, row)) for row in book.get_sheet_by_name(title).to_python(False)]
            for title in book.sheet_names
        }
    except Exception as error:  # the library raises errors of zip, of XML and of its own
        raise InputError(f"{file.path}: a damaged workbook: {error}") from error
    return {title: lines for title, lines in sheets.items() if any(map(any, lines))}


def _text(cell: object) -> str:
    """A workbook holds whole numbers as floats, and an id must not gain a ".0"."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

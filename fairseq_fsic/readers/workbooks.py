"""Excel's .xlsx. Every sheet with captions is read, and one called `test` is that split."""

import io
import warnings
from collections.abc import Iterator

from fairseq_fsic.data.entries import SPLITS
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import Columns, ReadOptions, Row, no_columns
from fairseq_fsic.readers.tables import Layout, rows_of, with_header, without_header
from fairseq_fsic.readers.text import UserFile


def is_workbook(file: UserFile) -> bool:
    return file.content.startswith(b"PK") and b"xl/workbook.xml" in file.content


def read_workbook(file: UserFile, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    sheets, read = _sheets(file), False
    for title, lines in sheets.items():
        where = f"{file.path}, sheet {title}"
        layout = with_header(lines, options, f"{where}, row") or without_header(lines, options)
        if not layout and options.text_only and len(sheets) == 1 == max(map(len, lines)):
            layout = Layout(0, ["caption"], Columns(None, [0], {}))
        if not layout:
            findings.add("sheets without a caption table, left out", where)
            continue
        numbered = [(f"{where}, row {n}", cells) for n, cells in enumerate(lines, 1)]
        for row in rows_of(numbered[layout.start :], layout, findings):
            yield row._replace(split=row.split or SPLITS.get(title.strip().lower()))
        read = True
    if not read:
        first = next((cells for lines in sheets.values() for cells in lines if any(cells)), [])
        raise no_columns(str(file.path), ", ".join(first), options)


def _sheets(file: UserFile) -> dict[str, list[list[str]]]:
    from openpyxl import load_workbook

    sheets = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles
            for sheet in load_workbook(io.BytesIO(file.content), True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state too few rows
                rows = sheet.iter_rows(values_only=True)
                sheets[sheet.title] = [["" if c is None else str(c) for c in row] for row in rows]
    except Exception as error:  # those of zip, of XML and its own
        raise InputError(f"{file.path}: a damaged workbook: {error}") from error
    return {title: lines for title, lines in sheets.items() if any(map(any, lines))}

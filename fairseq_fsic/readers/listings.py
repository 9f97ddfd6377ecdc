"""A file that lists images: a name on each line, or a table whose other columns are context."""

from dataclasses import replace
from pathlib import Path

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import as_entries, structured_rows
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.matching import Finder, find_files
from fairseq_fsic.readers.rows import ReadOptions


def read_listing(
    path: Path, folders: list[Path], options: ReadOptions, findings: Findings
) -> list[Entry]:
    """Each with its path, if it is in one of the folders."""
    options = replace(options, images_only=True, find=Finder(folders).file_of)
    file = options.open(path)
    rows = structured_rows(file, options, findings) if file.content.strip() else ()
    if rows is None:
        entries = [Entry(file_key(name), name) for line in file.lines if (name := line.strip())]
    else:
        entries = as_entries((row._replace(captions=[]) for row in rows), options, findings)
    if not entries:
        raise InputError(f"{path}: lists no images")
    find_files(entries, folders, findings)
    return entries

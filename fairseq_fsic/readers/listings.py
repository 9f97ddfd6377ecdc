"""Tables row by row, for the commands that write them out again with captions."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import as_entries, read_rows, structured_rows, texts_by_field
from fairseq_fsic.readers.cells import names_in
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.matching import Finder, find_files
from fairseq_fsic.readers.memory import Given, InMemory, memory_images
from fairseq_fsic.readers.rows import Header, ReadOptions, Row


@dataclass
class Record:
    """A row, for one of the images that it names. Its entry has no name if it names none."""

    entry: Entry
    listed: str = ""  # the image as the table spells it
    texts: dict[str, list[str]] = field(default_factory=dict)  # a person's, by field
    drafts: dict[str, str] = field(default_factory=dict)
    cells: dict[str, str] = field(default_factory=dict)
    header: Header = field(default_factory=Header)


def read_records(
    source: Given, folders: list[Path], options: ReadOptions, findings: Findings
) -> list[Record]:
    """Each with its image's path, if that is in one of the folders."""
    options, records = replace(options, find=Finder(folders).file_of), []
    rows = _listed(source, options, findings) if options.images_only else None
    for row in read_rows(source, options, findings) if rows is None else rows:
        entries = as_entries([row], options, Findings() if _is_nameless(row) else findings)
        if not entries and _is_nameless(row):
            entries = as_entries([row._replace(image="?")], options, findings)
            entries[0].name = ""
        spellings = {file_key(n): n.strip() for n in names_in(row.image) if isinstance(n, str)}
        texts, drafts = texts_by_field(row, options, Findings())
        for entry in entries:
            listed = spellings.get(entry.name, entry.name)
            records.append(Record(entry, listed, texts, drafts, row.cells or {}, row.header))
    find_files([one.entry for one in records if one.entry.name], folders, findings)
    return records


def read_listing(
    source: Given, folders: list[Path], options: ReadOptions, findings: Findings
) -> list[Record]:
    """A name on each line, or a table whose other columns are context."""
    records = read_records(source, folders, replace(options, images_only=True), findings)
    if not any(one.entry.name for one in records):
        raise InputError(f"{source}: lists no images")
    return records


def _listed(source: Given, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    if isinstance(source, InMemory):
        return memory_images(source, replace(options, images_only=False), findings)
    file = options.open(source)
    rows = structured_rows(file, options, findings) if file.content.strip() else ()
    if rows is None:
        return [Row(str(source), name, []) for line in file.lines if (name := line.strip())]
    return (row._replace(captions=[]) for row in rows)


def _is_nameless(row: Row) -> bool:
    return row.image is None or (isinstance(row.image, str) and not row.image.strip())

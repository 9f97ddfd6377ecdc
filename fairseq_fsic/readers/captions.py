"""Captioned images in every format that we read. A format is told by its content."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.entries import SPLITS, Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.cells import captions_in, names_in
from fairseq_fsic.readers.columns import no_columns, says_yes, simple_name
from fairseq_fsic.readers.findings import DRAFTS, Findings
from fairseq_fsic.readers.folders import images_among, is_image_name, list_files, list_images
from fairseq_fsic.readers.json_files import read_json_rows
from fairseq_fsic.readers.matching import Finder
from fairseq_fsic.readers.memory import Given, InMemory, memory_rows
from fairseq_fsic.readers.parquet import is_parquet, read_parquet
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.sidecars import sidecar_rows
from fairseq_fsic.readers.tables import read_table
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.readers.token_files import is_token_file, read_token_file
from fairseq_fsic.readers.workbooks import is_workbook, read_workbook
from fairseq_fsic.text.fields import ONLY, with_name
from fairseq_fsic.text.words import tidy

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's image folder


def read_captions(path: Given, options: ReadOptions, findings: Findings) -> list[Entry]:
    """One entry for each image, in the file's order."""
    return as_entries(read_rows(path, options, findings), options, findings)


def read_rows(path: Given, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    if isinstance(path, InMemory):
        return memory_rows(path, options, findings)
    return (_folder_rows if path.is_dir() else _file_rows)(path, options, findings)


def as_entries(rows: Iterable[Row], options: ReadOptions, findings: Findings) -> list[Entry]:
    entries: dict[object, Entry] = {}
    for row in rows:
        captions, split = captions_of(row, options, findings), split_of(row)
        for image in names_in(row.image):
            name, file = (
                _unpacked(image, options) if isinstance(image, dict | bytes) else (image, None)
            )
            if not isinstance(name, str | int) or not str(name).strip():
                findings.add("rows that name no image, left out", row.where)
                continue
            key, given = file_key(str(name)), name.strip() if isinstance(name, str) else name
            alias = row.alias if isinstance(row.alias, int | str) and row.alias != name else None
            new = Entry(key, given if row.id is None else row.id, [], split, file, alias=alias)
            entry = entries.setdefault((key, row.id, file), new)
            if split != entry.split:
                raise InputError(f"{row.where}: {key} is in two splits, {entry.split} and {split}")
            entry.captions += captions
            entry.context = (row.context or {}) | entry.context
    return list(entries.values())


def structured_rows(
    file: UserFile, options: ReadOptions, findings: Findings
) -> Iterable[Row] | None:
    """None for plain lines of text."""
    if is_workbook(file):
        return read_workbook(file, options, findings)
    if is_parquet(file):
        return read_parquet(file, options, findings)
    if not file.text.strip():
        raise InputError(f"{file.path}: the file is empty")
    if file.is_json:
        return read_json_rows(file, options, findings)
    if is_token_file(file):
        return read_token_file(file, options, findings)
    return read_table(file, options, findings)


def captions_of(row: Row, options: ReadOptions, findings: Findings) -> list[str]:
    """As a model learns them. A file without the fields' columns holds the first field."""
    first = next(iter(options.fields), ONLY)
    texts, _ = texts_by_field(row, options, findings)
    return [with_name(field or first, text) for field, own in texts.items() for text in own]


def texts_by_field(
    row: Row, options: ReadOptions, findings: Findings
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """A person's texts, and the drafts that nobody has changed or accepted."""
    if row.flagged:
        findings.add("captions flagged as precanned or rejected, left out", row.where)
        return {}, {}
    columns, cells = row.header.captions, row.cells or {}
    if options.fields and columns:
        names = {simple_name(field): field for field in options.fields}
        parts = {
            names[simple_name(column)]: (column, [value])
            for column, value in zip(columns, row.captions, strict=False)
            if simple_name(column) in names
        }
    else:
        parts = {ONLY: (next(iter(columns), ""), row.captions)} if row.captions else {}
    texts, drafts = {}, {}
    for field, (column, values) in parts.items():
        draft = cells.get(f"{column} draft", row.draft)
        draft = tidy(draft) if isinstance(draft, str) else None
        if options.fields and isinstance(values[0], list):  # such as keywords in JSON
            values = [", ".join(map(str, values[0]))]
        texts[field] = list(captions_in(values, row.where, findings, row.literal))
        is_accepted = row.accepted or says_yes(cells.get(f"{column} accepted"))
        if draft and draft in texts[field] and not (is_accepted or options.accept_drafts):
            findings.add(DRAFTS, row.where)
            texts[field].remove(draft)
            drafts[field] = draft
    return texts, drafts


def split_of(row: Row) -> str | None:
    name = str(row.split or "").strip().lower()
    if name and name not in SPLITS:
        raise InputError(f"{row.where}: the split {row.split!r} is none of {', '.join(SPLITS)}")
    return SPLITS.get(name)


def _file_rows(path: Path, options: ReadOptions, findings: Findings) -> Iterable[Row]:
    file = options.open(path)
    rows = structured_rows(file, options, findings)
    if rows is None:
        raise no_columns(str(path), next(filter(str.strip, file.lines)).strip(), options)
    return rows


def _folder_rows(folder: Path, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    """A table speaks for the images in and below its folder. The others have sidecars."""
    files = list_files(folder)
    tables = [file for file in files if file.name.lower() in METADATA]
    if not tables and not any(is_image_name(file.name) for file in files):
        tables = [file for file in files if file.suffix == ".parquet"]
    for table in tables:
        inner = table.relative_to(folder)
        split = _split_in([*inner.parent.parts, re.split(r"[-_.]", table.name)[0]])

        def within(image: object, parent: Path = inner.parent) -> object:
            if len(names := names_in(image)) > 1 or names[0] is not image:
                return list(map(within, names))
            named = isinstance(image, str) and image.strip() and parent.parts
            return f"{parent.as_posix()}/{file_key(str(image))}" if named else image

        beside = replace(options, find=Finder([table.parent]).file_of)
        for row in _file_rows(table, beside, findings):
            yield row._replace(image=within(row.image), split=row.split or split)
    covered = {table.parent for table in tables}
    rest = [file for file in files if covered.isdisjoint(file.parents)]
    images = images_among(rest, findings) if tables else list_images(folder, findings)
    for row in sidecar_rows(images, rest if images else [], options, findings):
        inner = row.image.relative_to(folder)
        yield row._replace(image=inner.as_posix(), split=_split_in(inner.parent.parts))


def _split_in(names: Iterable[str]) -> str | None:
    return next((SPLITS[name.lower()] for name in names if name.lower() in SPLITS), None)


def _unpacked(image: dict[str, object] | bytes, options: ReadOptions) -> tuple[object, str | None]:
    """The name of an image inside a table, and the file that it is now in."""
    name, content = (None, image) if isinstance(image, bytes) else map(image.get, ("path", "bytes"))
    if not isinstance(content, bytes):
        return name, None
    digest = hashlib.sha256(content).hexdigest()[:32]
    file = (options.unpack_to or Path()) / digest
    if options.unpack_to and not file.exists():
        write_bytes(file, content)
    return name or digest, str(file)

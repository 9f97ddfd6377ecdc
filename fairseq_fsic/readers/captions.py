"""Captioned images in every format that we read. A format is told by its content."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_fsic.data.entries import SPLITS, Entry, file_key
from fairseq_fsic.data.words import clean
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.tables import ReadOptions, Row, find_columns, no_columns, read_table
from fairseq_fsic.readers.text import open_text, read_json, read_lines

_JSON = re.compile(r"\s*(\{|\[\s*[\[\]{])")
_TOKEN_LINE = re.compile(r"\s*([^\t,;|]+?\.[\w.]+)#(?:[a-z]+#)?\d+(?:[\t ](.*))?$")


def read_captions(path: Path, options: ReadOptions, findings: Findings) -> list[Entry]:
    """One entry for each image, in the file's order."""
    if path.is_dir():
        metadata = [path / name for name in ("metadata.csv", "metadata.jsonl")]
        if found := [file for file in metadata if file.exists()]:
            return read_captions(found[0], options, findings)
        return _group(_sidecars(path, options), findings)
    with open_text(path, options.encoding) as file:
        head = file.read(2**16)
    if not head.strip():
        raise InputError(f"{path}: the file is empty")
    if _JSON.match(head):
        return _from_json(path, options, findings)
    if any(_TOKEN_LINE.match(line) for line in head.lstrip().split("\n")[:5]):
        return _group(_token_rows(path, options, findings), findings)
    return _group(read_table(path, options, findings), findings)


def read_corpus(path: Path, encoding: str) -> list[str]:
    """A caption for each line that is not blank."""
    captions = [caption for line in read_lines(path, encoding) if (caption := clean(line))]
    if not captions:
        raise InputError(f"{path}: the file has no captions")
    return captions


def _group(rows: Iterable[Row], findings: Findings) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for row in rows:
        if not isinstance(row.image, str | int) or not str(row.image).strip():
            findings.add("rows that name no image, left out", row.where)
            continue
        given = row.image.strip() if isinstance(row.image, str) else row.image
        key, split = file_key(str(given)), _split(row.split, row.where)
        entry = entries.setdefault(key, Entry(key, given, split=split))
        if split != entry.split:
            raise InputError(f"{row.where}: {key} is in two splits, {entry.split} and {split}")
        entry.captions += _texts(row.captions, row.where)
    return list(entries.values())


def _texts(values: Iterable[object], where: str) -> Iterator[str]:
    for value in values:
        if isinstance(value, list):
            yield from _texts(value, where)
        elif not isinstance(value, str | None):
            raise InputError(f"{where}: a caption must be text, not {str(value)[:60]}")
        elif text := clean(value or ""):
            yield text


def _split(label: object, where: str) -> str | None:
    name = str(label or "").strip().lower()
    if name and name not in SPLITS:
        raise InputError(f"{where}: the split {label!r} is none of {', '.join(SPLITS)}")
    return SPLITS.get(name)


def _sidecars(folder: Path, options: ReadOptions) -> Iterator[Row]:
    for image in list_images(folder):
        texts = [text for end in (".txt", ".TXT") if (text := image.with_suffix(end)).exists()]
        lines: list[object] = list(read_lines(texts[0], options.encoding)) if texts else []
        yield Row(str(image), image.relative_to(folder).as_posix(), lines, None)


def _token_rows(path: Path, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    splits = {
        file_key(name): split
        for split in ("train", "dev", "test")
        for listing in path.parent.glob(f"*.{split}Images.txt")
        for name in read_lines(listing, options.encoding)
    }
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        where = f"{path}, line {number}"
        if not (match := _TOKEN_LINE.match(line)):
            if line.strip():
                findings.add("lines not of the form 'name#0 caption', left out", where)
        elif splits and file_key(match[1]) not in splits:
            findings.add("captions of images in no split list, left out", f"{match[1]} ({where})")
        else:
            yield Row(where, match[1], [match[2]], splits.get(file_key(match[1])))


def _from_json(path: Path, options: ReadOptions, findings: Findings) -> list[Entry]:
    values = read_json(path, options.encoding)
    first = values[0]
    if len(values) > 1 or not isinstance(first, dict) or "images" not in first:
        records = first if len(values) == 1 and isinstance(first, list) else values
        return _group(_records(path, records, options), findings)
    kind = "COCO" if "annotations" in first else "Karpathy"
    try:
        entries = _coco(path, first, findings) if kind == "COCO" else _karpathy(path, first)
        seen = set()
        for entry in entries:
            if entry.id in seen or not isinstance(entry.id, int | str):
                raise InputError(f"{path}: the image id {entry.id!r} is repeated or not an id")
            seen.add(entry.id)
    except KeyError as error:
        raise InputError(f"{path}: looks like {kind} JSON, but a record lacks {error}") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: looks like {kind} JSON, but has another layout") from error
    return entries


def _records(path: Path, records: list[Any], options: ReadOptions) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        where = f"{path}, record {number}"
        columns = find_columns(list(record), options, where) if isinstance(record, dict) else None
        if columns is None:
            raise no_columns(where, str(record))
        cells = list(record.values())
        split = None if columns.split is None else cells[columns.split]
        yield Row(where, cells[columns.image], [cells[i] for i in columns.captions], split)


def _karpathy(path: Path, document: dict[str, Any]) -> list[Entry]:
    entries = []
    for image in document["images"]:
        name = file_key("/".join(filter(None, [image.get("filepath"), image["filename"]])))
        ids = (image[key] for key in ("cocoid", "imgid") if image.get(key) is not None)
        where = f"{path}, image {name}"
        captions = list(_texts([sentence["raw"] for sentence in image["sentences"]], where))
        entries.append(Entry(name, next(ids, name), captions, _split(image.get("split"), where)))
    return entries


def _coco(path: Path, document: dict[str, Any], findings: Findings) -> list[Entry]:
    entries = [
        Entry(file_key(image.get("file_name") or str(image["id"])), image["id"])
        for image in document["images"]
    ]
    by_id = {entry.id: entry for entry in entries}
    for annotation in document["annotations"]:
        where = f"{path}, image id {annotation['image_id']!r}"
        if entry := by_id.get(annotation["image_id"]):
            entry.captions += _texts([annotation["caption"]], where)
        else:
            findings.add("captions without an image, left out", where)
    return entries

"""Results: COCO's format, what `fsic caption` writes, or any other with one caption an image."""

import logging
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.captions import structured_rows
from fairseq_fsic.readers.columns import no_columns
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions, Row
from fairseq_fsic.readers.text import UserFile

log = logging.getLogger(__name__)


def as_results(entries: list[Entry], captions: list[str]) -> list[dict[str, int | str]]:
    return [{"image_id": e.id, "caption": text} for e, text in zip(entries, captions, strict=True)]


def read_results(
    path: Path, references: list[Entry], encoding: str = "utf-8", column: tuple[str, ...] = ()
) -> tuple[list[str], list[list[str]]]:
    """Each result's caption and its references."""
    options, findings = ReadOptions(encoding, caption_columns=column), Findings()
    file = options.open(path)
    rows = _generated_rows(file) or structured_rows(file, options, findings)
    if rows is None:
        raise no_columns(str(path), file.lines[0], options)
    index, captions = _Index(references), dict[int, str]()
    for row in rows:
        if any(name.endswith("written_by") for name in row.header.columns):
            # A catalogue, whose results are its drafts.
            cells = row.cells or {}
            if not (row.draft or cells.get(f"{row.header.captions[0]} draft")) or not index.has(
                row
            ):
                continue
            row = row._replace(captions=row.captions[:1])
        texts = [c for cell in row.captions for c in (cell if isinstance(cell, list) else [cell])]
        if not isinstance(row.image, int | str) or [*map(type, texts)] != [str]:
            raise InputError(f'{row.where}: not of the form {{"image_id": ..., "caption": "..."}}')
        ranked = "log_probability" in row.header.columns  # by --nbest, so the best is first
        if (found := index.find(row)) in captions and not ranked:
            raise InputError(f"{row.where}: a second caption for image {row.image!r}")
        captions.setdefault(found, texts[0])
    for line in findings.summary():
        log.warning(line)
    if bare := [i for i in captions if not references[i].captions]:
        log.warning("%d results are not scored, as their images have no reference.", len(bare))
    scored = [i for i in captions if references[i].captions]
    if not scored:
        raise InputError(f"{path}: has no results")
    if len(scored) < (known := sum(bool(entry.captions) for entry in references)):
        log.warning("Scoring the %d images that have a result, of %d.", len(scored), known)
    return [captions[i] for i in scored], [references[i].captions for i in scored]


class _Index:
    """References by their id as given; else by its text or their name; else by a name's end."""

    def __init__(self, references: list[Entry]) -> None:
        self.example = next((entry.id for entry in references), None)
        self.places: dict[tuple[int, object], set[int]] = defaultdict(set)
        for i, entry in enumerate(references):
            spellings = [
                (0, entry.id),
                (1, _text(entry.id)),
                (1, _text(entry.alias)),
                (1, entry.name),
            ]
            ends = [(2, end) for end in _ends(entry.name)] + [(3, PurePosixPath(entry.name).stem)]
            for key in spellings + ends:
                self.places[key].add(i)

    def has(self, row: Row) -> bool:
        return bool(self._fitting(row))

    def find(self, row: Row) -> int:
        if len(found := self._fitting(row)) != 1:
            cause = "fits several references" if found else "has no caption in the references"
            raise InputError(
                f"{row.where}: image {row.image!r} {cause}, whose ids look like {self.example!r}"
            )
        return min(found)

    def _fitting(self, row: Row) -> set[int]:
        name = _text(row.image)
        ids = [one for one in (row.alias, row.image) if isinstance(one, int | str) and one != ""]
        keys = [(0, one) for one in ids] + [(1, _text(one)) for one in ids]
        keys += [(1, end) for end in _ends(name)]
        keys += [(2, name), (3, name), (1, PurePosixPath(name).stem)]
        return next(filter(None, map(self.places.get, keys)), set())


def _text(identifier: object) -> str:
    return "" if identifier is None else file_key(str(identifier))


def _ends(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _generated_rows(file: UserFile) -> list[Row]:
    """Of `fairseq-generate`: each image's S- line, and the first of its D- lines."""
    if not re.search(rb"^D-\d+\t-?[\d.]", file.content, re.MULTILINE):
        return []
    names = dict(re.findall(r"^S-(\d+)\t(.*)$", file.text, re.MULTILINE))
    captions = dict(reversed(re.findall(r"^D-(\d+)\t\S+\t(.*)$", file.text, re.MULTILINE)))
    if captions.keys() - names.keys():
        raise InputError(f"{file.path}: does not name its images. Run fairseq-generate again")
    return [
        Row(f"{file.path}, S-{number}", name, [captions[number].replace("\\n", "\n")])
        for number, name in names.items()
        if number in captions
    ]

"""COCO results files."""

import logging
from pathlib import Path

from fairseq_fsic.data.entries import Entry, file_key
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.text import read_json

log = logging.getLogger(__name__)


def as_results(entries: list[Entry], captions: list[str]) -> list[dict[str, int | str]]:
    return [{"image_id": e.id, "caption": text} for e, text in zip(entries, captions, strict=True)]


def read_results(
    path: Path, references: list[Entry], encoding: str = "utf-8"
) -> tuple[list[str], list[list[str]]]:
    """Each result's caption and its references."""

    def key(identifier: int | str) -> int | str:
        return file_key(identifier) if isinstance(identifier, str) else identifier

    values = read_json(path, encoding)
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    known = {key(entry.id): entry.captions for entry in references if entry.captions}
    captions: dict[int | str, str] = {}
    for number, record in enumerate(records, 1):
        where, fields = f"{path}, result {number}", record if isinstance(record, dict) else {}
        image, caption = fields.get("image_id"), fields.get("caption")
        if not isinstance(image, int | str) or not isinstance(caption, str):
            raise InputError(f'{where}: not of the form {{"image_id": ..., "caption": "..."}}')
        if key(image) not in known:
            example = f", whose ids look like {next(iter(known))!r}" if known else ""
            raise InputError(f"{where}: image {image!r} has no caption in the references{example}")
        if key(image) in captions:
            raise InputError(f"{where}: a second caption for image {image!r}")
        captions[key(image)] = caption
    if not captions:
        raise InputError(f"{path}: has no results")
    if len(captions) < len(known):
        log.warning("Scoring the %d images that have a result, of %d.", len(captions), len(known))
    return list(captions.values()), [known[image] for image in captions]

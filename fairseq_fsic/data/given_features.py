"""Features that need not be extracted: given by the user, or kept in an earlier data set."""

from collections import Counter
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.collect import place
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.features import Precomputed, open_precomputed
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.text.words import clean


def open_given(path: Path, options: ReadOptions, text: bool = False) -> Precomputed:
    spell = clean if text else file_key
    return open_precomputed(
        path, lambda keys: [spell(key) for key in options.open(keys).lines if key.strip()]
    )


def earlier_images(data: PreparedData) -> Precomputed:
    """An image is known by its bytes, or by its name where they were never seen."""
    index: dict[str, int] = {}
    for entries, rows in data.parts.values():
        for entry, row in zip(entries, rows, strict=True):
            index.setdefault(entry.digest or entry.name, row)
            index.setdefault(f"named {entry.name}", row)
    return Precomputed(data.path, index, data.store.read)


def earlier_texts(data: PreparedData) -> Precomputed | None:
    if not data.has_text:
        return None
    keys = (data.path / "text_keys.txt").read_text("utf-8").split("\n")
    index = {key: row for row, key in enumerate(keys)}
    return Precomputed(data.path, index, partial(data.store.read, group="captions"))


def match_images(entries: list[Entry], given: Precomputed) -> dict[str, str]:
    """The key of each image's features, by the image's place."""
    images = {place(entry): entry for entry in entries}
    spellings = {where: _spellings(entry) for where, entry in images.items()}
    # A key that two images could claim, such as the x.jpg of a/x.jpg and b/x.jpg, is neither's.
    claims = Counter(key for keys in spellings.values() for key in set(keys))
    names = Counter(entry.name for entry in images.values())
    matched = {}
    for where, entry in images.items():
        keys = [key for key in spellings[where] if claims[key] == 1]
        exact = [entry.digest, entry.name if names[entry.name] == 1 else None]
        if key := next((key for key in (*exact, *keys) if key in given.index), None):
            matched[where] = key
    return matched


def require(given: Precomputed, missing: list[str], kind: str) -> None:
    if missing:
        raise InputError(
            f"{given.path}: has no features for {len(missing)} of the {kind}, such as "
            f"{missing[0]!r}. Its keys look like {next(iter(given.index))!r}"
        )


def pooled(features: np.ndarray) -> np.ndarray:
    return features.mean(0, dtype=np.float32)


def _spellings(entry: Entry) -> list[str]:
    file = PurePosixPath(entry.name)
    unseen = [] if entry.digest else [f"named {entry.name}"]
    return [entry.name, *unseen, str(entry.id), file.name, file.stem]

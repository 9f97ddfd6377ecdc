"""A prepared data set as a pretrained decoder sees it: with its tokeniser and its tower."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_fsic import upgrade
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.data.cache import Tensors
from fairseq_fsic.data.dataset import PreparedData, as_batch_of_tokens
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.text.fields import texts_of, with_name

WITHOUT_CONTEXT = 8  # one training image in so many
AHEAD = 8  # images that are decoded while the tower works
Rows = Sequence[int] | np.ndarray


class PretrainedData(PreparedData):
    has_requests = True
    plain = False  # the model keeps the examples' form, and so spells its tags as they do
    vocabulary: PretrainedVocabulary

    def __init__(self, data: PreparedData, tower: Tower) -> None:
        super().__init__(data.path, data.hold_out)
        self.parts, self.cache_homes = data.parts, data.cache_homes
        self.vocabulary, self.tower = tower.vocabulary, tower
        self.cache = tower.cache_in(self.cache_homes)
        upgrade.token_store(self.path, tower, self.cache)

    def images(self, rows: Rows) -> dict[str, Any]:
        entries = [self._entries[row] for row in rows]
        contexts = (None if row in self._bare else self._entries[row].context for row in rows)
        requests = tuple(map(self.tower.request, map(self._seen, entries), contexts))
        return super().images(rows) | {"requests": requests}

    def prepare_images(self, rows: Rows) -> tuple[int, Iterable[object]]:
        entries = {entry.digest or entry.name: entry for entry in (self._entries[r] for r in rows)}
        missing = [entry for entry in entries.values() if not self.cache.has(entry.digest)]
        return len(missing), self._stored(missing)

    def tokens(self, rows: np.ndarray, limit: int = 0) -> np.ndarray:
        return as_batch_of_tokens([ids[: limit or None] for ids in self._encoded(rows)])

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return np.array([len(ids) for ids in self._encoded(rows)], int)

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """A list of tags at a caption's end is learned in plain spelling."""
        tails = {field: form.tail for field, form in self.forms.items() if form.tail}

        def spelled(caption: str) -> str:
            for field, tail in tails.items():
                for text in texts_of(field, [caption]):
                    return with_name(field, tail.plain(text))
            return caption

        return self.vocabulary.encode_all(list(map(spelled, captions)) if self.plain else captions)

    def _encoded(self, rows: np.ndarray) -> list[list[int]]:
        return self.encode([self.caption(row) for row in rows])

    def _seen(self, entry: Entry) -> Tensors:
        return self.cache.read(entry.digest) or next(self._stored([entry]))

    def _stored(self, entries: list[Entry]) -> Iterator[Tensors]:
        files, count = map(unchanged_file, entries), AHEAD + self.tower.batch_size
        seen = self.tower.see(ahead(self.tower.load, files, count))
        for entry, found in zip(entries, seen, strict=True):
            self.cache.write(str(entry.digest), found)
            yield found

    @cached_property
    def _bare(self) -> set[int]:
        """Training images that are learned without their context, as a new image may lack it."""
        return set(self.split("train").rows[WITHOUT_CONTEXT - 1 :: WITHOUT_CONTEXT].tolist())

    @cached_property
    def _entries(self) -> list[Entry]:
        return [entry for part in self.parts.values() for entry in part.entries]


def unchanged_file(entry: Entry) -> Path:
    if not entry.path or not entry.digest:
        cause = "was given only as features. Prepare the data with --images"
    elif not Path(entry.path).is_file():
        cause = f"is no longer at {entry.path}. Repeat `fsic prepare` with the images' new place"
    elif file_digest(Path(entry.path)) != entry.digest:
        cause = "has changed since the data was prepared. Prepare it again, with a new --out"
    else:
        return Path(entry.path)
    raise InputError(f"a pretrained decoder needs the image files, but {entry.name} {cause}")

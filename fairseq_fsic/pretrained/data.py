"""A prepared data set as a pretrained decoder sees it: with its tokeniser and its vision tokens."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_fsic.core.symbols import EOS, PAD
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.data.streams import Arrays
from fairseq_fsic.data.vocabulary import Vocabulary
from fairseq_fsic.errors import InputError
from fairseq_fsic.pretrained.space import join_features
from fairseq_fsic.pretrained.tower import load_tower
from fairseq_fsic.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.tokens import TokenStore


class PretrainedData(PreparedData):
    def __init__(
        self,
        data: PreparedData,
        vocabulary: PretrainedVocabulary,
        device: str | None = None,
        precision: str = "auto",
    ) -> None:
        vars(self).update(vars(data))
        self.vocabulary, self._tower = vocabulary, (vocabulary.source, device, precision)
        self.token_store = TokenStore(self.path, vocabulary.source)

    def images(self, rows: Sequence[int] | np.ndarray) -> Arrays:
        for _ in self.extract(rows):
            pass
        tokens = np.stack([self.token_store.read(str(self._entries[row].digest)) for row in rows])
        return {
            "features": join_features([self.store.read(row) for row in rows], tokens),
            "mask": None,
        }

    def tokens(self, rows: np.ndarray, limit: int) -> np.ndarray:
        captions = [[*self.vocabulary.encode(self.caption(row))[:limit], EOS] for row in rows]
        longest = max(map(len, captions))
        return np.array([ids + [PAD] * (longest - len(ids)) for ids in captions])

    def missing(self, rows: Sequence[int] | np.ndarray) -> list[Entry]:
        entries = {
            entry.digest or entry.name: entry for entry in (self._entries[row] for row in rows)
        }
        return [entry for entry in entries.values() if entry.digest not in self.token_store]

    def extract(self, rows: Sequence[int] | np.ndarray) -> Iterator[None]:
        """Compute and store the tokens that these images lack, yielding after each image."""
        missing = self.missing(rows)
        paths = [_unchanged_file(entry) for entry in missing]
        if missing:
            for entry, tokens in zip(missing, load_tower(*self._tower).images(paths), strict=True):
                self.token_store.write(str(entry.digest), tokens)
                yield

    @cached_property
    def _entries(self) -> list[Entry]:
        return [entry for part in self.parts.values() for entry in part.entries]


def _unchanged_file(entry: Entry) -> Path:
    if not entry.path or not entry.digest:
        cause = "was given only as features. Prepare the data with --images"
    elif not Path(entry.path).is_file():
        cause = f"is no longer at {entry.path}. Put it back, or prepare the data again"
    elif file_digest(Path(entry.path)) != entry.digest:
        cause = "has changed since the data was prepared. Prepare it again"
    else:
        return Path(entry.path)
    raise InputError(f"a pretrained decoder needs the image files, but {entry.name} {cause}")


def seen_by(
    vocabulary: Vocabulary, data: PreparedData, device: str | None = None, precision: str = "auto"
) -> PreparedData:
    """The data set for a model with this vocabulary."""
    if isinstance(vocabulary, PretrainedVocabulary) and data.vocabulary is not vocabulary:
        return PretrainedData(data, vocabulary, device, precision)
    return data

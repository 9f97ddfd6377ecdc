"""A prepared data set as a pretrained decoder sees it: with its tokeniser and its tower."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.data import migrations
from fairseq_fsic.data.dataset import PreparedData, as_batch_of_tokens
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.vlm.keeping import token_store_of
from fairseq_fsic.vlm.requests import Tensors, Tower
from fairseq_fsic.vlm.vocabulary import PretrainedVocabulary

WITHOUT_CONTEXT = 8  # one training image in so many
AHEAD = 8  # images that are decoded while the tower works
Rows = Sequence[int] | np.ndarray


class PretrainedData(PreparedData):
    has_requests = True
    vocabulary: PretrainedVocabulary

    def __init__(
        self,
        data: PreparedData,
        vocabulary: PretrainedVocabulary,
        device: str | None,
        precision: str,
    ) -> None:
        vars(self).update(vars(data))
        self.vocabulary, self.tower = vocabulary, Tower(vocabulary, device, precision)
        self._any_precision = precision == "auto"
        self.token_store = token_store_of(self.tower, self.path)

    def images(self, rows: Rows) -> dict[str, Any]:
        entries = [self._entries[row] for row in rows]
        contexts = (None if row in self._bare else self._entries[row].context for row in rows)
        requests = tuple(map(self.tower.request, map(self._seen, entries), contexts))
        return super().images(rows) | {"requests": requests}

    def prepare_images(self, rows: Rows) -> tuple[int, Iterable[object]]:
        entries = {entry.digest or entry.name: entry for entry in (self._entries[r] for r in rows)}
        missing = [entry for entry in entries.values() if not self.token_store.find(entry.digest)]
        return len(missing), self._stored(missing)

    def tokens(self, rows: np.ndarray, limit: int = 0) -> np.ndarray:
        return as_batch_of_tokens([ids[: limit or None] for ids in self._encoded(rows)])

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return np.array([len(ids) for ids in self._encoded(rows)], int)

    def _encoded(self, rows: np.ndarray) -> list[list[int]]:
        return self.vocabulary.encode_all([self.caption(row) for row in rows])

    def _seen(self, entry: Entry) -> Tensors:
        return self.token_store.read(entry.digest) or next(self._stored([entry]))

    def _stored(self, entries: list[Entry]) -> Iterator[Tensors]:
        """Those that an earlier release stored come first."""
        new = []
        for entry in entries:
            if found := self._from_first_store(entry):
                self.token_store.write(entry.digest, found)
                yield found
            else:
                new.append(entry)
        files, count = map(unchanged_file, new), AHEAD + self.tower.batch_size
        seen = self.tower.see(ahead(self.tower.load, files, count))
        for entry, found in zip(new, seen, strict=True):
            self.token_store.write(entry.digest, found)
            yield found

    def _from_first_store(self, entry: Entry) -> Tensors | None:
        spec = self.vocabulary.spec
        if not (spec.squash and self._any_precision):
            return None
        tokens = migrations.first_token_store(self.path, spec.source, str(entry.digest))
        if tokens is None:
            return None
        return self.tower.with_output(
            self.vocabulary.blank, {"pooler_output": [torch.tensor(tokens)]}
        )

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

"""The three training streams. Batch i is a pure function of the seed and i."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import setting
from fairseq_fsic.data.dataset import PreparedData, Split, as_batch_of_tokens
from fairseq_fsic.data.labels import read_labels

Arrays = dict[str, Any]


@dataclass
class StreamSettings:
    unpaired_image_batch_size: int = setting(50, "unpaired images in a batch; 0 is off", least=0)
    unpaired_caption_batch_size: int = setting(
        250, "unpaired captions in a batch; 0 is off", least=0
    )
    max_unpaired_images: int = setting(
        0, "learn from at most this many unpaired images; 0 is all", least=0
    )
    labels: str = setting("", "a file with a model's captions of unpaired images, to learn too")
    labelled_batch_size: int = setting(4, "images of --labels in a batch", least=1)
    max_caption_length: int = setting(
        0, "cut training captions at so many tokens; 0 never", least=0
    )


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """`count` of the rows, or for 0 all. A larger count keeps those of a smaller one."""
    return np.sort(np.random.default_rng(0).permutation(rows)[: count or None])


def some_of(split: Split, count: int) -> Split:
    chosen = spread(split.rows, count)
    return Split([split.entries[i] for i in split.rows.searchsorted(chosen)], chosen)


def unpaired_rows(data: PreparedData, settings: StreamSettings) -> np.ndarray:
    rows = spread(data.unpaired_image_rows, settings.max_unpaired_images)
    return rows if settings.unpaired_image_batch_size else rows[:0]


class Stream:
    """Endless passes over some rows, each pass in a new order."""

    def __init__(self, rows: np.ndarray, batch_size: int, seed: tuple[int, ...]) -> None:
        self.rows, self.batch_size, self.seed = rows, min(batch_size, len(rows)), seed
        self._orders: dict[int, np.ndarray] = {}

    def __bool__(self) -> bool:
        return self.batch_size > 0

    def __getitem__(self, batch: int) -> np.ndarray:
        turn, start = divmod(batch * self.batch_size, len(self.rows))
        rows = self._order(turn)[start : start + self.batch_size]
        if len(rows) < self.batch_size:
            rows = np.concatenate([rows, self._order(turn + 1)[: self.batch_size - len(rows)]])
        return rows

    def first(self, batches: int) -> np.ndarray:
        """The distinct rows of so many batches, or for 0 of all."""
        return self._order(0)[: batches * self.batch_size or None] if self else self.rows[:0]

    def _order(self, turn: int) -> np.ndarray:
        if turn not in self._orders:
            self._orders = {turn: np.random.default_rng([*self.seed, turn]).permutation(self.rows)}
        return self._orders[turn]


class Streams:
    def __init__(
        self, data: PreparedData, settings: StreamSettings, paired_batch_size: int, seed: int
    ) -> None:
        self.data, self.limit = data, settings.max_caption_length
        self.pairs = Stream(data.split("train").rows, paired_batch_size, (seed, 0))
        self.images = Stream(
            unpaired_rows(data, settings), settings.unpaired_image_batch_size, (seed, 1)
        )
        self.captions = Stream(
            data.unpaired_caption_rows, settings.unpaired_caption_batch_size, (seed, 2)
        )
        self.labels = read_labels(Path(settings.labels))[1] if settings.labels else {}
        rows = np.array(sorted(self.labels), int)
        if not np.isin(rows, data.unpaired_image_rows).all():
            raise InputError(f"{settings.labels}: was written for other data than {data.path}")
        self.labelled = Stream(rows, settings.labelled_batch_size, (seed, 3))

    def __getitem__(self, batch: int) -> dict[str, Arrays]:
        parts = {"labelled": self._labelled(self.labelled[batch])} if self.labelled else {}
        if self.pairs:
            images = self.pairs[batch]
            captions, owners = self.data.captions_of(images)
            tokens = self.data.tokens(captions, self.limit)
            parts["pairs"] = self.data.images(images) | {"tokens": tokens, "image": owners}
        if self.images:
            parts["images"] = self.data.images(self.images[batch])
        if self.captions:
            rows = self.captions[batch]
            text = self.data.text_features(rows) if self.data.has_text else None
            parts["captions"] = {"tokens": self.data.tokens(rows, self.limit), "text": text}
        return parts

    def _labelled(self, rows: np.ndarray) -> Arrays:
        owners, texts, weights = zip(
            *((i, *one) for i, row in enumerate(rows) for one in self.labels[row]), strict=True
        )
        return self.data.images(rows) | {
            "tokens": as_batch_of_tokens(self.data.encode(texts)),
            "image": np.array(owners),
            "weights": np.array(weights, np.float32),
        }

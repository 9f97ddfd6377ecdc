"""The prepared data set.

dataset.json    format version, counts, what the data check found
images.json     the images of `train`, `valid`, `test` and `unpaired`, in the store's row order
vocabulary.*    the tokeniser
tokens.npy      the token ids of all training captions end to end, the paired ones first
offsets.npy     where each caption starts in them
text_rows.npy   each caption's row among the store's text embeddings, if it has any
text_keys.txt   the caption of each of those rows
features.h5     the feature store
tokens-1/       the token store, once a pretrained decoder has used the data
"""

import json
import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_fsic.core.symbols import EOS, PAD
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.data.vocabulary import load_vocabulary
from fairseq_fsic.errors import InputError
from fairseq_fsic.storage.features import FeatureStore
from fairseq_fsic.storage.versions import check_version

PARTS = ("train", "valid", "test", "unpaired")
HELD_OUT_SHARE, HELD_OUT_MOST = 0.15, 500
FOLDS = 3
ENOUGH_IMAGES = 100  # on fewer, luck would decide between checkpoints


class Split(NamedTuple):
    entries: list[Entry]
    rows: np.ndarray  # in the feature store


class PreparedData:
    def __init__(self, path: str | Path, fold: int = 0) -> None:
        """With a `fold` from 1, that part of the pairs is the validation set."""
        self.path, self.fold = Path(path), fold
        if not (self.path / "dataset.json").is_file():
            raise InputError(f"{path}: not a prepared data set. Make one with `fsic prepare`")
        self.manifest = self._json("dataset.json")
        check_version("data set", self.manifest.get("format_version"), self.path)
        self.counts: dict[str, int] = self.manifest["counts"]
        self.vocabulary = self._own_vocabulary = load_vocabulary(
            self.path, self.manifest["vocabulary"]
        )
        self.store = FeatureStore(self.path / "features.h5")
        self.has_text = "captions" in self.store.offsets

    def __getstate__(self) -> dict[str, Any]:
        """Spawned workers map the arrays themselves."""
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, np.memmap)
        }

    @property
    def unseen_images(self) -> int:
        """How many validation images training does not learn from."""
        return len(self.held_out) or self.counts["valid_images"]

    @cached_property
    def parts(self) -> dict[str, Split]:
        """The images as they were prepared."""
        listed, parts, row = self._json("images.json"), {}, 0
        for name in PARTS:
            entries = [Entry(**record) for record in listed[name]]
            parts[name] = Split(entries, np.arange(row, row + len(entries)))
            row += len(entries)
        return parts

    @cached_property
    def held_out(self) -> list[int]:
        """The paired images that stand in for a missing validation set, if enough can be spared."""
        pairs = self.counts["paired_images"]
        if self.fold:
            return sorted(random.Random(0).sample(range(pairs), pairs)[self.fold - 1 :: FOLDS])
        count = min(round(HELD_OUT_SHARE * pairs), HELD_OUT_MOST)
        if self.counts["valid_images"] or count < ENOUGH_IMAGES:
            return []
        return sorted(random.Random(0).sample(range(pairs), count))

    def split(self, name: str) -> Split:
        if name not in PARTS:
            raise InputError(f"there is no split {name!r}, only {', '.join(PARTS)}")
        pairs = self.parts["train"]
        if name == "train":
            rows = np.setdiff1d(pairs.rows, self.held_out)
        elif name == "valid" and (self.fold or not self.counts["valid_images"]):
            rows = np.array(self.held_out or pairs.rows, dtype=int)
        elif self.parts[name].entries:
            return self.parts[name]
        else:
            raise InputError(f"{self.path}: has no {name} images. Give them to `fsic prepare`")
        return Split([pairs.entries[row] for row in rows], rows)

    @property
    def unpaired_image_rows(self) -> np.ndarray:
        start = sum(self.counts[f"{part}_images"] for part in ("paired", "valid", "test"))
        return np.arange(start, start + self.counts["unpaired_images"])

    @property
    def unpaired_caption_rows(self) -> np.ndarray:
        start = self.counts["paired_captions"]
        return np.arange(start, start + self.counts["unpaired_captions"])

    def captions_of(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The captions of some paired images: their rows, and which of `images` each is for."""
        starts = self._first_caption
        rows = [np.arange(starts[image], starts[image + 1]) for image in images]
        owners = np.repeat(np.arange(len(images)), np.array(list(map(len, rows)), dtype=int))
        return np.concatenate([*rows, owners[:0]]), owners

    def images(self, rows: Sequence[int] | np.ndarray) -> dict[str, np.ndarray | None]:
        """What a model takes of these images."""
        return self.store.batch(rows)

    def caption(self, row: int) -> str:
        return self._own_vocabulary.decode(
            self._tokens[self._offsets[row] : self._offsets[row + 1]].tolist()
        )

    def tokens(self, rows: np.ndarray, limit: int) -> np.ndarray:
        """Captions [B, T], cut at `limit` tokens, then ended and padded."""
        starts = self._offsets[rows]
        lengths = np.minimum(self._offsets[rows + 1] - starts, limit)
        steps = np.arange(lengths.max(initial=0) + 1)
        batch = np.where(steps == lengths[:, None], EOS, PAD)
        real = steps < lengths[:, None]
        batch[real] = self._tokens[(starts[:, None] + steps)[real]]
        return batch

    def lengths(self) -> np.ndarray:
        return np.diff(self._offsets)

    def text_features(self, rows: np.ndarray) -> np.ndarray:
        """The captions' embeddings [B, D]."""
        return np.concatenate([self.store.read(row, "captions") for row in self._text_rows[rows]])

    @cached_property
    def _first_caption(self) -> np.ndarray:
        return np.cumsum([0, *(len(entry.captions) for entry in self.parts["train"].entries)])

    @cached_property
    def _tokens(self) -> np.ndarray:
        return self._array("tokens.npy")

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self._array("offsets.npy")

    @cached_property
    def _text_rows(self) -> np.ndarray:
        return self._array("text_rows.npy")

    def _array(self, name: str) -> np.ndarray:
        try:
            return np.load(self.path / name, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.path / name}: missing or damaged") from error

    def _json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / name}: missing or damaged") from error

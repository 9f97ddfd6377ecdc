"""The prepared data set.

dataset.json    format version, counts, fields, what the data check found
images.json     the images of `train`, `valid`, `test` and `unpaired`, in the store's row order
text.npy        all training captions end to end in UTF-8, the paired ones first
text_starts.npy where each caption starts in them
vocabulary.*    the small decoders' tokeniser
tokens.npy      a cache of the same captions as its token ids
offsets.npy     where each caption starts in those
text_rows.npy   each caption's row among the store's text embeddings, if it has any
text_keys.txt   the caption of each of those rows
features.h5     the feature store
tokens-2/       the cache, once a pretrained decoder has used the data outside a project
"""

import json
import os
import random
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_fsic import upgrade
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import DATABASE, check_version, is_data_set
from fairseq_fsic.data.feature_store import FeatureStore
from fairseq_fsic.text.fields import texts_of
from fairseq_fsic.text.form import Form, kind_of
from fairseq_fsic.text.symbols import EOS, PAD
from fairseq_fsic.text.vocabulary import Vocabulary, learned_vocabulary

PARTS = ("train", "valid", "test", "unpaired")
HELD_OUT_SHARE, HELD_OUT_MOST = 0.15, 500
EXAMPLES = 5000  # images by whose captions the form is judged
ENOUGH_IMAGES = 100  # on fewer, luck would decide between checkpoints


def as_batch_of_tokens(captions: Sequence[Sequence[int]]) -> np.ndarray:
    """[B, T], ended and padded."""
    longest = max(map(len, captions), default=0)
    return np.array([[*ids, EOS] + [PAD] * (longest - len(ids)) for ids in captions], int)


class Split(NamedTuple):
    entries: list[Entry]
    rows: np.ndarray  # in the feature store

    def without(self, digests: Collection[str]) -> "Split":
        """The images that are neither one of these nor a copy of one."""
        kept = [i for i, e in enumerate(self.entries) if {e.digest, e.copy_of}.isdisjoint(digests)]
        return Split([self.entries[i] for i in kept], self.rows[kept])

    def digests(self) -> set[str]:
        return {digest for e in self.entries for digest in (e.digest, e.copy_of) if digest}


class PreparedData:
    has_requests = False  # `images` gives more than the feature store holds

    def __init__(self, path: str | Path, hold_out: int = -1) -> None:
        """`hold_out` paired images are the validation set. At -1, their number decides."""
        self.path, self.hold_out = Path(path), hold_out
        if not is_data_set(self.path):
            raise InputError(f"{path}: not a prepared data set. Make one with `fsic prepare`")
        stored = self._json("dataset.json")
        check_version("data set", stored.get("format_version"), self.path)
        self.manifest = upgrade.manifest(stored)
        in_project = (self._parent / DATABASE).exists()
        self.cache_homes = [self._parent, self.path] if in_project else [self.path]
        self.counts: dict[str, int] = self.manifest["counts"]
        self.vocabulary = self.own_vocabulary = self._vocabulary(self.manifest["vocabulary"])
        self.store = FeatureStore(self.path / "features.h5")
        self.has_text = "captions" in self.store.offsets

    def __getstate__(self) -> dict[str, Any]:
        """Spawned workers map the arrays themselves."""
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, np.memmap)
        }

    @property
    def embeds_text(self) -> bool:
        """Its encoder is known, and can put new words in the images' space."""
        encoder = self.store.encoder
        blind = not encoder or encoder.name.startswith(("pixels", "timm/", "torchvision/"))
        return self.has_text and not blind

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
            for entry in entries:
                entry.path = self.place_now(entry.path)
            parts[name] = Split(entries, np.arange(row, row + len(entries)))
            row += len(entries)
        return parts

    def place_now(self, recorded: str | None) -> str | None:
        """Where a file is, if the data set has moved and the file has moved with it."""
        made_at, here = self.manifest["made_at"], self._here
        if not recorded or made_at in (None, here) or Path(recorded).drive != Path(made_at).drive:
            return recorded
        moved = os.path.normpath(os.path.join(here, os.path.relpath(recorded, made_at)))
        return moved if os.path.exists(moved) else recorded

    @cached_property
    def held_out(self) -> list[int]:
        """The paired images that stand in for a missing validation set, each with its copies."""
        copies: dict[str, list[int]] = {}
        for row, entry in enumerate(self.parts["train"].entries):
            copies.setdefault(entry.picture, []).append(row)
        groups, generator = list(copies.values()), random.Random(0)
        count = min(round(HELD_OUT_SHARE * len(groups)), HELD_OUT_MOST)
        if self.counts["valid_images"] or count < ENOUGH_IMAGES:
            count = 0
        if self.hold_out >= len(groups) > 0:
            raise InputError(f"--hold-out is {self.hold_out}, which leaves no pair to learn")
        chosen = generator.sample(groups, count if self.hold_out < 0 else self.hold_out)
        return sorted(row for group in chosen for row in group)

    def split(self, name: str) -> Split:
        if name not in PARTS:
            raise InputError(f"there is no split {name!r}, only {', '.join(PARTS)}")
        pairs = self.parts["train"]
        if name == "train":
            judged = self.parts["valid"].digests() | self.parts["test"].digests()
            rows = np.setdiff1d(pairs.without(judged).rows, self.held_out)
        elif name == "valid" and self.held_out:
            rows = np.array(self.held_out)
        elif self.parts[name].entries:
            return self.parts[name]
        else:
            raise InputError(f"{self.path}: has no {name} images. Give them to `fsic prepare`")
        return Split([pairs.entries[row] for row in rows], rows)

    @property
    def fields(self) -> list[str]:
        return self.manifest["fields"]

    @property
    def caption_kind(self) -> str:
        """Of the first field, which validation goes by."""
        return self.forms[self.fields[0]].kind

    @cached_property
    def forms(self) -> dict[str, Form]:
        forms = {}
        for field in self.fields:
            whole, learned = (
                [own for texts in self._examples(pairs) if (own := texts_of(field, texts))]
                for pairs in (self.parts["train"], self.split("train"))
            )
            # The kind goes by all the pairs, so that it is the same whichever are held out.
            forms[field] = Form.of(learned, kind_of([text for own in whole for text in own]))
        return forms

    def _examples(self, pairs: Split) -> list[list[str]]:
        """Some images' captions, or with no pairs, some of the corpus."""
        rows = self.unpaired_caption_rows
        corpus = ([self.caption(row)] for row in rows[:: 1 + len(rows) // EXAMPLES])
        return [e.captions for e in pairs.entries[:: 1 + len(pairs.entries) // EXAMPLES]] or [
            *corpus
        ]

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

    def images(self, rows: Sequence[int] | np.ndarray) -> dict[str, Any]:
        """What a model takes of these images."""
        return self.store.batch(rows)

    def prepare_images(self, rows: Sequence[int] | np.ndarray) -> tuple[int, Iterable[object]]:
        """The number of uncached images, and an iterator that encodes them."""
        return 0, ()

    def caption(self, row: int) -> str:
        """A training caption, as the user wrote it."""
        return self._text[self._text_starts[row] : self._text_starts[row + 1]].tobytes().decode()

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """Other captions, as the model learns them."""
        return self.vocabulary.encode_all(captions)

    def tokens(self, rows: np.ndarray, limit: int = 0) -> np.ndarray:
        """Captions [B, T], cut at any `limit`, then ended and padded."""
        starts = self._offsets[rows]
        lengths = self.lengths(rows).clip(None, limit or 2**31)
        steps = np.arange(lengths.max(initial=0) + 1)
        batch = np.where(steps == lengths[:, None], EOS, PAD)
        real = steps < lengths[:, None]
        batch[real] = self._tokens[(starts[:, None] + steps)[real]]
        return batch

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """In tokens, without the end token."""
        return self._offsets[rows + 1] - self._offsets[rows]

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

    @cached_property
    def _text(self) -> np.ndarray:
        return self._array("text.npy")

    @cached_property
    def _text_starts(self) -> np.ndarray:
        return self._array("text_starts.npy")

    @property
    def _parent(self) -> Path:
        return self.path.resolve().parent

    @cached_property
    def _here(self) -> str:
        return str(self.path.resolve())

    def _vocabulary(self, kind: str) -> Vocabulary:
        path = self.path / f"vocabulary.{kind}"
        try:
            return learned_vocabulary(kind, path.read_bytes())
        except (OSError, RuntimeError, UnicodeError) as error:
            raise InputError(f"{path}: the vocabulary is missing or damaged") from error

    def _array(self, name: str) -> np.ndarray:
        if (made := upgrade.missing_array(self, name)) is not None:
            return made
        try:
            return np.load(self.path / name, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.path / name}: missing or damaged") from error

    def _json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / name}: missing or damaged") from error

"""From image files to what a trained model takes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.common.devices import TURN
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.core.batches import Images
from fairseq_fsic.decoders.traits import Context, Kept, Requester, Traits
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.readers.images import Picture, load_square
from fairseq_fsic.retrieval.space import unit

MOST_WORDS = 20_000  # whose vectors are remembered
AHEAD = 8  # whole images, which are far larger than an encoder's squares
Shown = tuple[Picture, Context]
Read = tuple[list[InputError | None], Images | None]  # each picture's failure; the others' features


@dataclass
class RawImages:
    io: ModelIO
    traits: Traits
    device: str
    precision: str = "auto"
    moved_encoder: str | None = None
    needs_features: bool = True  # to caption; else they only tell whether an image is familiar
    checks_words: bool = False
    kept: Kept | None = None
    _words: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def encoder(self) -> Encoder:
        if self.io.encoder is None:
            raise InputError(
                "this model was trained on given features whose encoder is unknown, so it cannot "
                "caption raw images. Use `fsic evaluate` on prepared features, or name the "
                "encoder with `fsic prepare --encoder` and train again"
            )
        int8 = bool(self.requester and self.requester.int8)
        return Encoder.restore(
            self.io.encoder, self.device, self.precision, self.moved_encoder, int8
        )

    @cached_property
    def requester(self) -> Requester | None:
        return self.traits.requester(self.io.vocabulary, self.device, self.precision, self.kept)

    def word_vectors(self, words: list[str]) -> Tensor:
        """At length 1, in the images' space. One at a time, so that none depends on the others."""
        with TURN:
            if not self.encoder.reads_text:
                raise InputError("--rerank-check needs data from an image-text --encoder")
            if len(self._words) > MOST_WORDS:
                self._words.clear()
            for word in (word for word in words if word not in self._words):
                (vector,) = self.encoder.texts([f"a photo of {word}"])
                self._words[word] = unit(torch.from_numpy(vector[0]))
            return torch.stack([self._words[word] for word in words])

    def load_words(self) -> None:
        """Before the decoder, as loading the text side takes far more memory than keeping it."""
        if self.checks_words:
            self.word_vectors(["image"])

    def batches(
        self,
        pictures: Iterable[Picture],
        size: int,
        contexts: Iterable[Context] = (),
        features: bool = False,
    ) -> Iterator[Read]:
        """Features that are neither needed nor asked for have no columns, and cost nothing."""
        with TURN:
            encoder = self.encoder if features or self.needs_features else None
            self.load_words()
            request = self.requester

        def decode(shown: Shown) -> tuple[Any, Any, Context] | InputError:
            picture, context = shown
            try:
                square = encoder and load_square(picture, encoder.identity.preprocessing)
                return square, request and request.load(picture), context
            except InputError as error:
                return error

        shown = zip(pictures, chain(contexts, repeat({})), strict=False)
        decoded = ahead(decode, shown, AHEAD if request else size)

        def readable(errors: list[Any], squares: list[Any]) -> Iterator[tuple[Any, Context]]:
            for one in islice(decoded, size):
                errors.append(one if isinstance(one, InputError) else None)
                if not isinstance(one, InputError):
                    squares.append(one[0])
                    yield one[1:]

        while True:
            errors, squares = list[InputError | None](), list[np.ndarray]()
            loaded = readable(errors, squares)
            requests = list(request.each(loaded) if request else loaded)
            if not errors:
                return
            yield (
                errors,
                _images(encoder, squares, requests if request else []) if squares else None,
            )

    def read(self, pictures: Iterable[Picture], size: int) -> Iterator[Images]:
        """Raises the first failure."""
        for errors, images in self.batches(pictures, size):
            for error in filter(None, errors):
                raise error
            assert images is not None
            yield images


def _images(encoder: Encoder | None, squares: list[np.ndarray], requests: list[Any]) -> Images:
    features = torch.zeros(len(squares), 1, 0)
    if encoder:
        with TURN:
            features = torch.from_numpy(np.stack(list(encoder.encode(squares))))
    return Images(features, None, tuple(requests) or None)

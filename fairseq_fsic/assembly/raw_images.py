"""From image files to what a trained model takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch

from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.core.batches import Images
from fairseq_fsic.decoders.traits import Context, Traits
from fairseq_fsic.encoders.encoder import Encoder, ahead
from fairseq_fsic.errors import InputError
from fairseq_fsic.hardware.devices import TURN
from fairseq_fsic.readers.images import Picture, load_square

Shown = tuple[Picture, Context]
Read = tuple[list[InputError | None], Images | None]  # each picture's failure; the others' features


@dataclass
class RawImages:
    io: ModelIO
    traits: Traits
    device: str
    precision: str = "auto"
    moved_encoder: str | None = None

    @cached_property
    def encoder(self) -> Encoder:
        if self.io.encoder is None:
            raise InputError(
                "this model was trained on given features whose encoder is unknown, so it cannot "
                "caption raw images. Use `fsic evaluate` on prepared features, or name the "
                "encoder with `fsic prepare --encoder` and train again"
            )
        return Encoder.restore(self.io.encoder, self.device, self.precision, self.moved_encoder)

    @cached_property
    def requester(self) -> Callable[[Picture, Context], Any] | None:
        return self.traits.requester(self.io.vocabulary, self.device, self.precision)

    def batches(
        self, pictures: Iterable[Picture], size: int, contexts: Iterable[Context] = ()
    ) -> Iterator[Read]:
        with TURN:
            encoder, request = self.encoder, self.requester

        def decode(shown: Shown) -> tuple[np.ndarray, Shown] | InputError:
            try:
                return load_square(shown[0], encoder.identity.preprocessing), shown
            except InputError as error:
                return error

        decoded = ahead(decode, zip(pictures, chain(contexts, repeat({})), strict=False), size)
        while batch := list(islice(decoded, size)):
            good = [one for one in batch if isinstance(one, tuple)]
            errors = [one if isinstance(one, InputError) else None for one in batch]
            if not good:
                yield errors, None
                continue
            with TURN:
                features = np.stack(list(encoder.encode(square for square, _ in good)))
                requests = tuple(request(*shown) for _, shown in good) if request else None
            yield errors, Images(torch.from_numpy(features), None, requests)

    def read(self, pictures: Iterable[Picture], size: int) -> Iterator[Images]:
        """Raises the first failure."""
        for errors, images in self.batches(pictures, size):
            for error in filter(None, errors):
                raise error
            assert images is not None
            yield images

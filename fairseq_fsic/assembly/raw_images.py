"""From image files to what a trained model takes. Each file is decoded once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from fairseq_fsic.core.batches import Images
from fairseq_fsic.encoders.encoder import Encoder, ahead
from fairseq_fsic.errors import InputError
from fairseq_fsic.pretrained.space import join_features
from fairseq_fsic.pretrained.tower import load_tower
from fairseq_fsic.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.readers.images import Picture, as_square, load_image
from fairseq_fsic.storage.model_io import ModelIO

Read = tuple[list[InputError | None], Images | None]  # each picture's failure; the others' features


@dataclass
class RawImages:
    io: ModelIO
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

    def batches(self, pictures: Iterable[Picture], size: int) -> Iterator[Read]:
        encoders = [self.encoder]
        if isinstance(self.io.vocabulary, PretrainedVocabulary):
            encoders.append(load_tower(self.io.vocabulary.source, self.device, self.precision))
        steps = [encoder.identity.preprocessing for encoder in encoders]

        def decode(picture: Picture) -> list[np.ndarray] | InputError:
            try:
                image = load_image(picture, max(one.size for one in steps))
            except InputError as error:
                return error
            return [as_square(image, one) for one in steps]

        decoded = ahead(decode, pictures, size)
        while batch := list(islice(decoded, size)):
            good = [one for one in batch if isinstance(one, list)]
            errors = [one if isinstance(one, InputError) else None for one in batch]
            if not good:
                yield errors, None
                continue
            first, *tokens = (
                np.stack(list(e.encode(one[i] for one in good))) for i, e in enumerate(encoders)
            )
            yield (
                errors,
                Images(torch.from_numpy(join_features(list(first), *tokens) if tokens else first)),
            )

    def read(self, pictures: Iterable[Picture], size: int) -> Iterator[Images]:
        """Raises the first failure."""
        for errors, images in self.batches(pictures, size):
            for error in filter(None, errors):
                raise error
            assert images is not None
            yield images

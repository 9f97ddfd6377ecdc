"""From image files to what a trained model takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Context
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.data.cache import Cache, Tensors
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.encoders.extraction import FEATURES
from fairseq_fsic.kernels.devices import TURN
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.readers.images import Picture, file_digest, load_square
from fairseq_fsic.retrieval.space import unit

MOST_WORDS = 20_000  # whose vectors are remembered
AHEAD = 8  # whole images, which are far larger than an encoder's squares
MOST_KEPT = 2**20  # bytes of a tower's tokens that captioning keeps for an image
Read = tuple[list[InputError | None], Images | None]  # each picture's failure; the others' features


class _Loaded(NamedTuple):
    """What the cache has of an image, or else the pixels that it is made from."""

    digest: str | None  # if it is to be kept
    features: Tensor | np.ndarray | None
    tokens: Tensors | Image.Image | None
    context: Context


@dataclass
class RawImages:
    io: ModelIO
    tower: Tower | None
    device: str
    precision: str = "auto"
    moved_encoder: str | None = None
    needs_features: bool = True  # to caption; else they only tell whether an image is familiar
    cache_homes: Sequence[Path] = ()
    is_kept: Callable[[Path], bool] = lambda file: False  # whether an image goes into the cache
    _words: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def encoder(self) -> Encoder:
        if self.io.encoder is None:
            raise InputError(
                "this model was trained on given features whose encoder is unknown, so it cannot "
                "caption raw images. Use `fsic evaluate` on prepared features, or name the "
                "encoder with `fsic prepare --encoder` and train again"
            )
        int8 = bool(self.tower and self.tower.int8)
        return Encoder.restore(
            self.io.encoder, self.device, self.precision, self.moved_encoder, int8
        )

    def word_vectors(self, words: list[str]) -> Tensor:
        """At length 1, in the images' space."""
        with TURN:
            if len(self._words) > MOST_WORDS:
                self._words.clear()
            if new := [word for word in dict.fromkeys(words) if word not in self._words]:
                if not self.encoder.reads_text:
                    raise InputError("--rerank-check needs data from an image-text --encoder")
                self._words |= zip(new, self._embedded(new), strict=True)
            return torch.stack([self._words[word] for word in words])

    def _embedded(self, words: list[str]) -> list[Tensor]:
        texts, cache = [f"a photo of {word}" for word in words], self._text_cache
        found = {text: cache.read(digest_of(text)) for text in texts}
        missing = [text for text in texts if not found[text]]
        for text, vector in zip(missing, self.encoder.texts(missing), strict=True):
            found[text] = tensors = {FEATURES: torch.from_numpy(vector[None])}
            cache.write(digest_of(text), tensors)
        return [unit(tensors[FEATURES][0, 0]) for tensors in found.values() if tensors]

    @cached_property
    def _text_cache(self) -> Cache:
        return self.encoder.cache_in(self.cache_homes, "text")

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

        def load(shown: tuple[Picture, Context]) -> _Loaded | InputError:
            try:
                return self._load(*shown, encoder)
            except InputError as error:
                return error

        shown = zip(pictures, chain(contexts, repeat({})), strict=False)
        loaded = ahead(load, shown, AHEAD if self.tower else size)
        while True:
            errors, done = list[InputError | None](), list[_Loaded]()
            # A few at a time, so that the whole images of a batch are never all in memory.
            step = self.tower.batch_size if self.tower else size
            while some := list(islice(loaded, min(step, size - len(errors)))):
                errors += [one if isinstance(one, InputError) else None for one in some]
                done += self._through_tower([one for one in some if isinstance(one, _Loaded)])
            if not errors:
                return
            yield errors, self._images(done, encoder) if done else None

    def read(self, pictures: Iterable[Picture], size: int) -> Iterator[Images]:
        """Raises the first failure."""
        for errors, images in self.batches(pictures, size):
            for error in filter(None, errors):
                raise error
            assert images is not None
            yield images

    def _load(self, picture: Picture, context: Context, encoder: Encoder | None) -> _Loaded:
        file = Path(picture) if isinstance(picture, str | Path) else None
        digest = file_digest(file) if file and file.is_file() and self.is_kept(file) else None
        features: Tensor | np.ndarray | None = None
        tokens: Tensors | Image.Image | None = None
        if encoder and digest and (cached := encoder.cache_in(self.cache_homes).read(digest)):
            features = cached[FEATURES][0]
        elif encoder:
            features = load_square(picture, encoder.identity.preprocessing)
        if self.tower:
            tokens = self.tower.cache_in(self.cache_homes).read(digest) if digest else None
            tokens = tokens or self.tower.load(picture)
        return _Loaded(digest, features, tokens, context)

    def _through_tower(self, some: list[_Loaded]) -> Iterator[_Loaded]:
        if not self.tower:
            yield from some
            return
        seen = self.tower.see(one.tokens for one in some if isinstance(one.tokens, Image.Image))
        for one in some:
            if isinstance(one.tokens, Image.Image):
                one = one._replace(tokens=(tokens := next(seen)))
                if one.digest and sum(part.nbytes for part in tokens.values()) <= MOST_KEPT:
                    self.tower.cache_in(self.cache_homes).write(one.digest, tokens)
            yield one

    def _images(self, loaded: list[_Loaded], encoder: Encoder | None) -> Images:
        requests = None
        if tower := self.tower:
            seen = [(one.tokens, one.context) for one in loaded if isinstance(one.tokens, dict)]
            requests = tuple(tower.request(*one) for one in seen)
        if not encoder:
            return Images(torch.zeros(len(loaded), 1, 0), None, requests)
        squares = [one.features for one in loaded if isinstance(one.features, np.ndarray)]
        with TURN:
            encoded = map(torch.from_numpy, list(encoder.encode(squares)))
        features = []
        for one in loaded:
            features.append(one.features if isinstance(one.features, Tensor) else next(encoded))
            if one.digest and features[-1] is not one.features:
                kept = {FEATURES: features[-1][None].clone()}
                encoder.cache_in(self.cache_homes).write(one.digest, kept)
        return Images(torch.stack(features), None, requests)

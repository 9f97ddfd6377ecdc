"""What links unpaired captions and images. Each part is fitted when it is first asked for."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.core.adaptation import fit_correction
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.embedders import Adapted, Embedder, Predictor, TextEmbedder
from fairseq_fsic.core.memory import CaptionMemory
from fairseq_fsic.core.space import FeatureSpace
from fairseq_fsic.errors import InputError

log = logging.getLogger(__name__)

LEAST_FIT, MOST_FIT = 0.1, 0.9  # a handful of pairs can measure anything


class Material(NamedTuple):
    """A bounded sample of the training data. The paired images and captions come first."""

    images: Images
    tokens: Tensor  # [N, T]
    text: Tensor | None  # [N, D] the captions' embeddings
    owners: Tensor  # the image of each paired caption
    folded: Tensor  # [V] each token without its letter case, or padding for punctuation


class Bridge:
    def __init__(self, material: Callable[[], Material], retrieve_by: str) -> None:
        self._material, self.retrieve_by = material, retrieve_by
        self._embedders: dict[str, Embedder] = {}

    @cached_property
    def material(self) -> Material:
        return self._material()

    @cached_property
    def space(self) -> FeatureSpace:
        space = FeatureSpace(self.material.images.features.size(2), centred=True)
        space.fit(self.material.images)
        return space

    @cached_property
    def directions(self) -> Tensor:
        return torch.cat([self.space.directions(part) for part in self.material.images.split(256)])

    @cached_property
    def signal(self) -> float:
        """If captions and images are one signal plus noise, their cosine is its share squared."""
        return min(max(self.embedder(self.retrieve_by).fit, LEAST_FIT), MOST_FIT) ** 0.5

    def embedder(self, kind: str) -> Embedder:
        if kind not in self._embedders:
            self._embedders[kind] = self._fit_embedder(kind)
        return self._embedders[kind]

    @cached_property
    def memory(self) -> CaptionMemory:
        return self._memory_by(self.embedder(self.retrieve_by))

    def _memory_by(self, embedder: Embedder) -> CaptionMemory:
        _, tokens, text, *_ = self.material
        memory = CaptionMemory()
        parts = (slice(start, start + 4096) for start in range(0, len(tokens), 4096))
        keys = [embedder.coordinates(tokens[p], None if text is None else text[p]) for p in parts]
        memory.fill(tokens, torch.cat(keys), embedder.basis, self.material.folded)
        return memory

    def _fit_embedder(self, kind: str) -> Embedder:
        _, tokens, text, owners, folded = self.material
        paired = self.directions[: int(owners.max()) + 1]
        if kind == "predicted":
            return Predictor(tokens, tokens[: len(owners)], owners, paired, len(folded))
        if kind == "adapted":
            plain = self.embedder("text")
            correction = fit_correction(self._memory_by(plain), paired, owners)
            log.info("the text side is %s", "adapted to the pairs" if correction else "kept as is")
            return Adapted(plain, *correction) if correction else plain
        if text is None:
            raise InputError(
                "this data set has no text embeddings. Prepare it with an image-text --encoder "
                "that understands its captions, or train with --recipe fast"
            )
        return TextEmbedder(text, text[: len(owners)], paired[owners])

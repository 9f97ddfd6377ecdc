"""All that is measured from the training data, not learned. A part is fitted at first use."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.models.batches import Images
from fairseq_fsic.retrieval.adaptation import fit_correction
from fairseq_fsic.retrieval.embedders import AT_ONCE, Adapted, Embedder, Predictor, TextEmbedder
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.retrieval.space import FeatureSpace

log = logging.getLogger(__name__)

LEAST_COSINE, MOST_COSINE = 0.1, 0.9  # a handful of pairs can measure anything
USUAL_COSINE = 0.45  # between a caption and its image, where no pairs can measure it
NO_TEXT = (
    "this data set has no text embeddings. Prepare it with an image-text --encoder that "
    "understands its captions, or train with --recipe fast"
)
NO_PAIRS = "without pairs, only a text side can link captions to images: use --recipe aligned"


class TrainingSample(NamedTuple):
    """A bounded sample of the training data. The paired images and captions come first."""

    images: Images
    tokens: Tensor  # [N, T]
    text: Tensor | None  # [N, D] the captions' embeddings
    owners: Tensor  # the image of each paired caption
    scored_as: Tensor  # [V] each token without its letter case, or padding for punctuation


class FittedParts:
    def __init__(
        self,
        sample: Callable[[], TrainingSample],
        retrieve_by: str,
        lenders: Callable[[], Images] | None = None,
    ) -> None:
        """`lenders` gives the images that captions may borrow, if not the sample's."""
        self._lenders = lenders
        self._draw, self.retrieve_by = sample, retrieve_by
        self._embedders: dict[str, Embedder] = {}
        self._memories: dict[Embedder, CaptionMemory] = {}

    @cached_property
    def sample(self) -> TrainingSample:
        return self._draw()

    @cached_property
    def space(self) -> FeatureSpace:
        space = FeatureSpace(self.sample.images.features.size(2), centred=True)
        space.fit(self.sample.images)
        return space

    @cached_property
    def directions(self) -> Tensor:
        return torch.cat([self.space.directions(part) for part in self.sample.images.split(256)])

    @cached_property
    def signal(self) -> float:
        """If captions and images are one signal plus noise, their cosine is its share squared."""
        if not len(self.sample.owners):
            return USUAL_COSINE**0.5
        return (
            min(max(self.embedder(self.retrieve_by).pair_cosine, LEAST_COSINE), MOST_COSINE) ** 0.5
        )

    def lenders(self) -> tuple[Images, Tensor]:
        """The images that captions may borrow, and their directions."""
        if self._lenders is None:
            return self.sample.images, self.directions
        images = self._lenders()
        return images, self.space.directions(images)

    def embedder(self, kind: str) -> Embedder:
        if kind not in self._embedders:
            self._embedders[kind] = self._fit_embedder(kind)
        return self._embedders[kind]

    @property
    def memory(self) -> CaptionMemory:
        return self._memory_by(self.embedder(self.retrieve_by))

    def _memory_by(self, embedder: Embedder) -> CaptionMemory:
        if embedder in self._memories:
            return self._memories[embedder]
        _, tokens, text, owners, scored_as = self.sample
        memory = self._memories[embedder] = CaptionMemory()
        parts = (slice(start, start + AT_ONCE) for start in range(0, len(tokens), AT_ONCE))
        keys = [embedder.coordinates(tokens[p], None if text is None else text[p]) for p in parts]
        memory.fill(tokens, torch.cat(keys), embedder.basis, scored_as, owners)
        return memory

    def _fit_embedder(self, kind: str) -> Embedder:
        _, tokens, text, owners, scored_as = self.sample
        paired = self.directions[: len(owners.unique())]
        if kind == "predicted":
            if not len(owners):
                raise InputError(NO_PAIRS)
            return Predictor(tokens, tokens[: len(owners)], owners, paired, len(scored_as))
        if kind == "adapted":
            plain = self.embedder("text")
            correction = fit_correction(self._memory_by(plain), paired, owners)
            log.debug("the text side is %s", "adapted to the pairs" if correction else "kept as is")
            return Adapted(plain, *correction) if correction else plain
        if text is None:
            raise InputError(NO_TEXT)
        return TextEmbedder(text, text[: len(owners)], paired[owners])

"""Where an unpaired caption's pseudo feature starts. `inversion.refine` may then improve it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_fsic.common.settings import setting
from fairseq_fsic.criterions.self_distillation import (
    NoiseSettings,
    UnpairedCaptions,
    UnpairedCaptionSettings,
)
from fairseq_fsic.criterions.term import Step
from fairseq_fsic.models.batches import Images, join_images
from fairseq_fsic.models.ensemble import FullPrecision
from fairseq_fsic.retrieval.embedders import EMBEDDERS
from fairseq_fsic.retrieval.fitted import FittedParts
from fairseq_fsic.retrieval.memory import any_of, nearest
from fairseq_fsic.retrieval.space import FeatureSpace

KINDS = ("noise", *EMBEDDERS, "borrowed")


@dataclass
class _Kinds:
    pseudo_features: str = setting(
        "noise", f"sources of pseudo features ({', '.join(KINDS)}); a comma list shares the batch"
    )


@dataclass
class SourceSettings(NoiseSettings, _Kinds):
    borrow_neighbours: int = setting(
        4, "an unpaired caption borrows one of this many nearest images", least=1
    )


@dataclass
class SourcedCaptionSettings(UnpairedCaptionSettings, SourceSettings):
    pass


class SourcedCaptions(UnpairedCaptions):
    """The paper's term, whose pseudo features may start from something better than noise."""

    Settings = SourcedCaptionSettings
    source: "Source | None" = None

    def start(self, step: Step, blank: Tensor) -> Images:
        if self.settings.pseudo_features == "noise":
            return super().start(step, blank)
        self.source = (self.source or build_source(self.settings, step.model.fitted)).to(
            blank.device
        )
        return self.source(step.batch.tokens, step.batch.text, step.model.space, blank.shape)


class Source(FullPrecision):
    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        """Features for captions [B, T]. Those that are made up have the `shape` (R, D)."""
        raise NotImplementedError


class Noise(Source):
    """The paper's."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        noise = torch.randn(len(tokens), *shape, device=tokens.device, dtype=space.mean.dtype)
        return Images(self.sigma * noise)


class Embedded(Source):
    """The caption's own direction: its text embedding, or a prediction from its words."""

    def __init__(self, fitted: FittedParts, kind: str) -> None:
        super().__init__()
        self.embedder = fitted.embedder(kind)

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        return space.from_directions(self.embedder(tokens, text), shape[0])


class Borrowed(Source):
    """One of the real images nearest to the caption's direction."""

    keys: Tensor
    features: Tensor
    mask: Tensor | None

    def __init__(self, fitted: FittedParts, neighbours: int) -> None:
        super().__init__()
        self.embedder, self.neighbours = fitted.embedder(fitted.retrieve_by), neighbours
        images, directions = fitted.lenders()
        self.register_buffer("keys", directions @ self.embedder.basis)
        self.register_buffer("features", images.features)
        self.register_buffer("mask", images.mask)
        self.requests = images.requests

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        rows = any_of(nearest(self.embedder.coordinates(tokens, text), self.keys, self.neighbours))
        return space.for_training(Images(self.features, self.mask, self.requests).select(rows))


class Mixture(Source):
    """Equal parts of the batch from each source."""

    def __init__(self, sources: list[Source]) -> None:
        super().__init__()
        self.sources = torch.nn.ModuleList(sources)

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        count = len(self.sources)
        texts = [None] * count if text is None else text.tensor_split(count)
        parts = zip(self.sources, tokens.tensor_split(count), texts, strict=True)
        return join_images(
            [make(some, own, space, shape) for make, some, own in parts if len(some)]
        )


def build_source(settings: SourceSettings, fitted: FittedParts) -> Source:
    def build(kind: str) -> Source:
        if kind == "noise":
            return Noise(settings.pseudo_sigma)
        if kind == "borrowed":
            return Borrowed(fitted, settings.borrow_neighbours)
        return Embedded(fitted, kind)

    return Mixture([build(kind) for kind in settings.pseudo_features.split(",")])

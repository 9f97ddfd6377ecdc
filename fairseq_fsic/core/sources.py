"""Where an unpaired caption's pseudo feature starts. `inversion.refine` may then improve it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_fsic.core.batches import Images, join_images
from fairseq_fsic.core.bridge import Bridge
from fairseq_fsic.core.embedders import EMBEDDERS
from fairseq_fsic.core.memory import any_of, nearest
from fairseq_fsic.core.space import FeatureSpace
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import setting

KINDS = ("noise", *EMBEDDERS, "borrowed")


@dataclass
class SourceSettings:
    pseudo_features: str = setting(
        "noise", f"sources of pseudo features ({', '.join(KINDS)}); a comma list shares the batch"
    )
    pseudo_sigma: float = setting(0.1, "sigma, the deviation of the noise source", least=0)
    pseudo_regions: int = setting(0, "regions in a pseudo feature; 0 is as the images", least=0)
    pseudo_space: str = setting(
        "backbone", "where the noise source lives", choices=("backbone", "projected")
    )
    borrow_neighbours: int = setting(4, "a caption borrows one of this many images", least=1)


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

    def __init__(self, bridge: Bridge, kind: str) -> None:
        super().__init__()
        self.embedder = bridge.embedder(kind)

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        return space.from_directions(self.embedder(tokens, text), shape[0])


class Borrowed(Source):
    """One of the real images nearest to the caption's direction."""

    keys: Tensor
    features: Tensor
    mask: Tensor | None

    def __init__(self, bridge: Bridge, neighbours: int) -> None:
        super().__init__()
        self.embedder, self.neighbours = bridge.embedder(bridge.retrieve_by), neighbours
        self.register_buffer("keys", bridge.directions @ self.embedder.basis)
        self.register_buffer("features", bridge.material.images.features)
        self.register_buffer("mask", bridge.material.images.mask)

    def forward(
        self, tokens: Tensor, text: Tensor | None, space: FeatureSpace, shape: tuple[int, int]
    ) -> Images:
        rows = any_of(nearest(self.embedder.coordinates(tokens, text), self.keys, self.neighbours))
        return space.for_training(Images(self.features, self.mask).select(rows))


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


def build_source(settings: SourceSettings, bridge: Bridge) -> Source:
    kinds = settings.pseudo_features.split(",")
    if not set(kinds) <= set(KINDS):
        raise InputError(
            f"--pseudo-features is {settings.pseudo_features!r}, but must list {', '.join(KINDS)}"
        )
    if settings.pseudo_space == "projected" and set(kinds) != {"noise"}:
        raise InputError("--pseudo-space projected needs --pseudo-features noise")

    def build(kind: str) -> Source:
        if kind == "noise":
            return Noise(settings.pseudo_sigma)
        if kind == "borrowed":
            return Borrowed(bridge, settings.borrow_neighbours)
        return Embedded(bridge, kind)

    return Mixture([build(kind) for kind in kinds])

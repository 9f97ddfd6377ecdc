"""The feature space that the decoders see."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.ensemble import FullPrecision, widen


def unit(vectors: Tensor) -> Tensor:
    return F.normalize(widen(vectors), dim=-1)


class FeatureSpace(FullPrecision):
    """The backbone's features as they are, or `centred` and mixed with noise in training.

    A direction is a feature with its modality's mean taken out, at length 1. Captions and images
    meet as directions. A centred decoder is trained on `signal` times a direction plus noise, and
    decodes from the same multiple without the noise. With it, each feature's deviation is `scale`.
    """

    mean: Tensor
    length: Tensor
    signal: Tensor

    def __init__(self, size: int, centred: bool, scale: float = 1.0) -> None:
        super().__init__()
        self.centred, self.scale = centred, scale
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("length", torch.ones(()))
        self.register_buffer("signal", torch.ones(()))

    def fit(self, images: Images) -> None:
        parts = images.split(256)
        self.mean = torch.cat([Images(unit(f), mask).pooled() for f, mask, _ in parts]).mean(0)
        self.length = widen(images.features[:, 0]).norm(dim=1).mean()

    def same_as(self, other: "FeatureSpace") -> bool:
        if not (self.centred and other.centred):
            return self.centred == other.centred
        return self.scale == other.scale and all(map(torch.equal, self.buffers(), other.buffers()))

    def directions(self, images: Images) -> Tensor:
        """[B, D]"""
        return unit(Images(self._centre(images.features), images.mask).pooled())

    def for_decoding(self, images: Images) -> Images:
        features = widen(images.features)
        if self.centred:
            features = self._scale(self._centre(features))
        return Images(features, images.mask)

    def for_training(self, images: Images) -> Images:
        images = self.for_decoding(images)
        return images._replace(features=self._noisy(images.features)) if self.centred else images

    def from_directions(self, directions: Tensor, regions: int) -> Images:
        """Training features for images that lie in the directions [B, D]."""
        features = widen(directions)[:, None].expand(-1, regions, -1)
        if self.centred:
            return Images(self._noisy(self._scale(features)))
        spread = (1 - self.mean.square().sum()).clamp_min(0).sqrt()
        return Images(self.length * (self.mean + spread * features))

    def _centre(self, features: Tensor) -> Tensor:
        return unit(unit(features) - self.mean)

    def _scale(self, directions: Tensor) -> Tensor:
        return directions * (self.scale * self.signal * math.sqrt(len(self.mean)))

    def _noisy(self, features: Tensor) -> Tensor:
        deviation = self.scale * (1 - self.signal.square()).sqrt()
        return features + deviation * torch.randn_like(features)

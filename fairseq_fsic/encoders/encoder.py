"""Raw images and captions to features."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from fairseq_fsic.encoders.backbones import full_name, load_backbone
from fairseq_fsic.encoders.identity import Identity
from fairseq_fsic.errors import InputError
from fairseq_fsic.readers.images import load_image

Picture = str | Path | Image.Image


def default_device(asked: str | None) -> torch.device:
    device = torch.device(asked or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("--device is cuda, but torch sees no GPU")
    return device


class Encoder:
    """Features come back as float16, as stored, so a raw image and its stored features agree."""

    def __init__(
        self, name: str, grid: int = 0, crop: bool = False, device: str | None = None
    ) -> None:
        name = full_name(name)
        self.device = default_device(device)
        self.backbone = load_backbone(name).eval().requires_grad_(False).to(self.device)
        self.identity = Identity(name, grid, replace(self.backbone.preprocessing, crop=crop))
        self.batch_size = 8 if self.device.type == "cpu" else 128  # small ones stay in the cache

    @classmethod
    def restore(cls, identity: Identity, device: str | None = None) -> "Encoder":
        """The recorded preprocessing holds, whatever the model's publisher has changed since."""
        encoder = cls(identity.name, device=device)
        encoder.identity = identity
        return encoder

    @property
    def reads_text(self) -> bool:
        """Whether captions can be embedded in the images' space, which a grid is not in."""
        return self.backbone.reads_text and not self.identity.grid

    def images(self, pictures: Sequence[Picture]) -> Iterator[np.ndarray]:
        """Features [R, D] for each picture. Threads decode a batch ahead of the backbone."""
        size = self.batch_size
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            decoding = pool.map(self._pixels, pictures[:size])
            for following in range(size, len(pictures) + size, size):
                pixels = np.stack(list(decoding))
                decoding = pool.map(self._pixels, pictures[following : following + size])
                yield from _stored(self._features(torch.from_numpy(pixels)))

    def texts(self, captions: Sequence[str]) -> Iterator[np.ndarray]:
        """Features [1, D] for each caption."""
        for start in range(0, len(captions), 4 * self.batch_size):
            batch = list(captions[start : start + 4 * self.batch_size])
            yield from _stored(self.backbone.text(batch)[:, None])

    def _pixels(self, picture: Picture) -> np.ndarray:
        steps = self.identity.preprocessing
        image, size = load_image(picture, steps.size), (steps.size, steps.size)
        method = Image.Resampling[steps.interpolation.upper()]
        return np.asarray(
            ImageOps.fit(image, size, method) if steps.crop else image.resize(size, method)
        )

    @torch.inference_mode()
    def _features(self, pixels: Tensor) -> Tensor:
        steps = self.identity.preprocessing
        pixels = pixels.to(self.device) / 255
        pixels = (pixels - pixels.new_tensor(steps.mean)) / pixels.new_tensor(steps.std)
        pixels = pixels.permute(0, 3, 1, 2)  # stays channels-last, the faster layout
        if not self.identity.grid:
            return self.backbone.pooled(pixels)[:, None]
        grid = F.adaptive_avg_pool2d(self.backbone.feature_map(pixels), self.identity.grid)
        return grid.flatten(2).transpose(1, 2)


def _stored(features: Tensor) -> np.ndarray:
    return features.half().cpu().numpy()

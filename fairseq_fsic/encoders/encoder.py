"""Raw images and captions to features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.identity import Identity
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.data.cache import Cache
from fairseq_fsic.encoders.blocks import pack_layers
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.encoders.loading import find_encoder, load_backbone
from fairseq_fsic.kernels.devices import default_device, dtype_for, in_halves
from fairseq_fsic.kernels.products import use_fast_products
from fairseq_fsic.readers.images import Picture, load_square


class Encoder:
    """Features come back as float16, as stored, so a raw image and its stored features agree."""

    def __init__(
        self,
        name: str | ModelPlace,
        grid: int = 0,
        crop: bool = False,
        device: str | None = None,
        precision: str = "auto",
        int8: bool = False,
    ) -> None:
        """With `int8`, the default family's products are in 8 bits."""
        source = find_encoder(name) if isinstance(name, str) else name
        self.device = default_device(device)
        self.dtype = torch.float32 if source.name == "pixels" else dtype_for(precision, self.device)
        self.backbone = (
            load_backbone(source, self.dtype).eval().requires_grad_(False).to(self.device)
        )
        use_fast_products(self.backbone)
        pack_layers(self.backbone, int8)
        self.backbone.int8 = int8
        steps = replace(self.backbone.preprocessing, crop=crop)
        self.identity = Identity(source.name, grid, steps, source.revision)
        self.batch_size = self.backbone.batch_size if self.device.type == "cpu" else 128

    @classmethod
    def restore(
        cls,
        identity: Identity,
        device: str | None = None,
        precision: str = "auto",
        moved_to: str | None = None,
        int8: bool = False,
    ) -> "Encoder":
        """The recorded revision and preprocessing hold, whatever has been published since."""
        source = find_encoder(moved_to or identity.name, identity.revision)
        encoder = cls(source, device=device, precision=precision, int8=int8)
        encoder.identity = identity
        return encoder

    def cache_in(self, homes: Sequence[Path], side: str = "image") -> Cache:
        """Exact features serve an encoder in 8 bits as well."""
        exact = [repr(self.identity), self.identity.revision, self.dtype, side]
        networks = [[*exact, "int8"], exact] if self.backbone.int8 else [exact]
        return Cache(homes, *map(digest_of, networks))

    @property
    def reads_text(self) -> bool:
        """Whether captions can be embedded in the images' space, which a grid is not in."""
        return self.backbone.reads_text and not self.identity.grid

    def images(self, pictures: Iterable[Picture]) -> Iterator[np.ndarray]:
        """Features [R, D] for each picture."""
        return self.encode(ahead(self._pixels, pictures, self.batch_size))

    def encode(self, squares: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The same for pixels [S, S, 3] of the right size."""
        rest = iter(squares)
        while batch := list(islice(rest, self.batch_size)):
            yield from in_halves(self._features, batch)

    def texts(self, captions: Sequence[str]) -> Iterator[np.ndarray]:
        """Features [1, D] for each caption."""
        for start in range(0, len(captions), 2 * self.batch_size):
            batch = list(captions[start : start + 2 * self.batch_size])
            yield from in_halves(lambda some: _stored(self.backbone.text(some)[:, None]), batch)

    def _pixels(self, picture: Picture) -> np.ndarray:
        return load_square(picture, self.identity.preprocessing)

    @torch.no_grad()
    def _features(self, squares: list[np.ndarray]) -> list[np.ndarray]:
        steps = self.identity.preprocessing
        pixels = torch.from_numpy(np.stack(squares)).to(self.device) / 255
        pixels = (pixels - pixels.new_tensor(steps.mean)) / pixels.new_tensor(steps.std)
        pixels = pixels.to(self.dtype).permute(0, 3, 1, 2)  # stays channels-last, the faster layout
        return _stored(self.backbone.regions(pixels, self.identity.grid))


def _stored(features: Tensor) -> list[np.ndarray]:
    return list(features.half().cpu().numpy())

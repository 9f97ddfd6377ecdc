"""Is an image like those that the model learned from?"""

from typing import Any

import torch
from torch import Tensor

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.teachers import FullPrecision
from fairseq_fsic.retrieval.space import unit

LEAST_IMAGES, MOST_IMAGES = 30, 2000
FALSE_ALARMS = 0.02


class Familiarity(FullPrecision):
    """An image is unfamiliar if it lies farther from the training images than nearly all do."""

    known: Tensor  # [N, D]
    least_cosine: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("known", torch.zeros(0, 0))
        self.register_buffer("least_cosine", torch.zeros(()))

    def fit(self, images: Images) -> None:
        if len(images.features) >= LEAST_IMAGES:
            some = images.select(slice(None, None, -(-len(images.features) // MOST_IMAGES)))
            self.known = unit(some.pooled())
            cosines = self.known @ self.known.T
            # Not itself, nor a copy, which a new image will not have.
            self.least_cosine = (
                cosines.masked_fill(cosines > 0.9999, 0).amax(1).quantile(FALSE_ALARMS)
            )

    def unfamiliar(self, images: Images) -> list[bool | None]:
        """None where too few images were seen to tell."""
        if not len(self.known):
            return [None] * len(images.features)
        vectors = unit(images.pooled()[:, : self.known.size(1)])
        return ((vectors @ self.known.T).amax(1) < self.least_cosine).tolist()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, tensor in self._buffers.items():  # a model of format 1 has none
            assert tensor is not None
            setattr(self, name, state.setdefault(prefix + name, tensor).to(tensor.device))
        super()._load_from_state_dict(state, prefix, *rest)

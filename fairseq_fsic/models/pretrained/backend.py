"""What the two ways to run the language model have in common."""

from collections.abc import Sequence
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor, nn

from fairseq_fsic.models.batches import Images, Packed
from fairseq_fsic.models.decoder import State, select
from fairseq_fsic.models.pretrained.tower import ImagePrompt, Tower

Adapter = Sequence[Tensor]


class Backend:
    """Its methods are a decoder's, and each is handed the adapter to run with."""

    def __init__(self, tower: Tower) -> None:
        self.tower, self.frozen, self.vocabulary = tower, tower.frozen, tower.vocabulary
        self.reads, self.writes = (
            torch.tensor(ids, device=tower.device)
            for ids in (self.vocabulary.reads, self.vocabulary.writes)
        )
        self.head: nn.Module | None = None

    def __deepcopy__(self, memo: object) -> "Backend":
        return self

    def begin(self, adapter: Adapter, images: Images) -> State:
        raise NotImplementedError

    def forward(self, adapter: Adapter, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        raise NotImplementedError

    def read(self, adapter: Adapter, captions: Packed, state: State) -> Tensor:
        return captions.tokens_of(self.forward(adapter, captions.inputs, state)[0])

    def read_whole(self, adapter: Adapter, images: Images, captions: Packed) -> Tensor:
        return self.read(adapter, captions, select(self.begin(adapter, images), captions.image))

    def each_image(self, images: Images) -> list[tuple[ImagePrompt | None, Tensor]]:
        """Its request, which a pseudo feature lacks, and its real tokens [R, D]."""
        features = images.features.to(self.frozen.dtype)
        tokens = (
            features
            if images.mask is None
            else [f[m] for f, m in zip(features, images.mask, strict=True)]
        )
        return list(zip(images.requests or [None] * len(features), tokens, strict=True))

    @cached_property
    def blank(self) -> ImagePrompt:
        return self.tower(Image.new("RGB", (64, 64)))

"""The frozen vision tower, as an encoder whose regions are the language model's image tokens."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from fairseq_fsic.encoders.backbones import Backbone, preprocessing_of
from fairseq_fsic.encoders.blocks import ACTIVATION, Block
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.pretrained.families import (
    blank_request,
    family_of,
    image_tokens,
    load_model,
    load_processor,
)


class Tower(Backbone):
    batch_size = 1  # an image is a thousand rows already, and so gives the same bits in any company

    def __init__(self, source: Source, dtype: torch.dtype) -> None:
        super().__init__()
        self.family, self.model = family_of(source), load_model(source, dtype)
        processor = load_processor(source)
        size = blank_request(processor)["pixel_values"].size(-1)
        self.preprocessing = preprocessing_of(processor.image_processor.to_dict(), size)
        for unused in (self.family.language_model, "lm_head"):
            self.model.set_submodule(unused, nn.Identity())
        config = self.model.config.vision_config
        if self.family.tiled and config.hidden_act == ACTIVATION:  # SigLIP's blocks
            layers = self.model.model.vision_model.encoder.layers
            for i, layer in enumerate(layers):
                layers[i] = Block(
                    layer.state_dict(), config.num_attention_heads, config.layer_norm_eps
                )

    def regions(self, pixels: Tensor, grid: int) -> Tensor:
        return image_tokens(self.model, self.family, pixels)


@lru_cache(maxsize=1)
def load_tower(source: Source, device: str | None = None, precision: str = "auto") -> Encoder:
    return Encoder(source, device=device, precision=precision, load=Tower)

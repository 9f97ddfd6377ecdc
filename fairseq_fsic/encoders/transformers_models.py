"""Any other image model that transformers can load, with its text side if it has one."""

from functools import cached_property, partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders.backbones import Backbone, patch_map, preprocessing_of, tokenise
from fairseq_fsic.encoders.hub import (
    ModelPlace,
    load_tokenizer,
    quiet_transformers,
    require_weights,
)

CLASS_TOKEN = ("vit", "deit")  # their checkpoints lack the pooler


class Transformers(Backbone):
    def __init__(self, source: ModelPlace, dtype: torch.dtype) -> None:
        super().__init__()
        library, self.source = quiet_transformers(), source
        model, report = library.AutoModel.from_pretrained(
            source.with_weights(), dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
        self.model: Any = model
        self.kind, self.reads_text = model.config.model_type, hasattr(model, "get_text_features")
        used = [
            name
            for name in report["missing_keys"]
            if self.kind not in CLASS_TOKEN or "pooler" not in name
        ]
        require_weights(source.name, used)
        if self.kind == "vit_mae":  # MAE would hide three quarters of the patches, at random
            model.config.mask_ratio = 0.0
        processor = source.load(
            partial(library.AutoImageProcessor.from_pretrained, trust_remote_code=False)
        )
        pixels = processor(Image.new("RGB", (64, 64)), return_tensors="pt")["pixel_values"]
        if pixels.dim() != 4:
            raise InputError(
                f"{source.name}: takes patches of varying number, as NaFlex models do. "
                "Use its variant with a fixed resolution"
            )
        self.preprocessing = preprocessing_of(processor.to_dict(), pixels.size(-1))

    def _run(self, pixels: Tensor) -> Any:
        more = {}
        if self.kind == "vit_mae":  # MAE would shuffle the patches
            count = (pixels.size(2) // self.model.config.patch_size) ** 2
            more["noise"] = torch.arange(count, device=pixels.device).expand(len(pixels), -1)
        return (self.model.vision_model if self.reads_text else self.model)(
            pixel_values=pixels, **more
        )

    def pooled(self, pixels: Tensor) -> Tensor:
        if self.reads_text:
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        output = self._run(pixels)
        if self.kind in CLASS_TOKEN:
            return output.last_hidden_state[:, 0]
        if getattr(output, "pooler_output", None) is None:
            return _as_map(output.last_hidden_state).mean((2, 3))
        return output.pooler_output.flatten(1)

    def feature_map(self, pixels: Tensor) -> Tensor:
        return _as_map(self._run(pixels).last_hidden_state)

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load(load_tokenizer)

    def text(self, captions: list[str]) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings
        tokens = tokenise(self.tokenizer, captions, length, self.kind.startswith("siglip"))
        return self.model.get_text_features(**tokens.to(self.model.device)).pooler_output


def _as_map(hidden: Tensor) -> Tensor:
    return patch_map(hidden) if hidden.dim() == 3 else hidden

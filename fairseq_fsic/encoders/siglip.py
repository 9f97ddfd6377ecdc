"""The default encoder's family, run without transformers, whose import alone takes seconds."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders.backbones import Backbone, patch_map, preprocessing_of, tokenise
from fairseq_fsic.encoders.blocks import (
    ACTIVATION,
    Block,
    Dense,
    Weights,
    attend,
    dense,
    feed_forward,
    layer_norm,
    pack_layers,
    within,
)
from fairseq_fsic.encoders.hub import ModelPlace, load_tokenizer

# What config.json may leave out.
_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": ACTIVATION,
}


def is_supported(config: dict[str, Any]) -> bool:
    towers = (_DEFAULTS | config.get(f"{side}_config", {}) for side in ("vision", "text"))
    return config.get("model_type") == "siglip" and all(
        t["hidden_act"] == ACTIVATION for t in towers
    )


def _image_settings(folder: Path) -> dict[str, Any]:
    """transformers 5 saves them inside the processor's file."""
    joint = folder / "processor_config.json"
    inner = json.loads(joint.read_bytes()).get("image_processor") if joint.exists() else None
    return inner or json.loads((folder / "preprocessor_config.json").read_bytes())


class _Stack(nn.Module):
    positions: Tensor

    def __init__(self, weights: Weights, config: dict[str, Any], norm: str) -> None:
        super().__init__()
        self.heads, self.eps = config["num_attention_heads"], config["layer_norm_eps"]
        self.register_buffer("positions", weights["embeddings.position_embedding.weight"])
        self.blocks = nn.ModuleList(
            Block(within(weights, f"encoder.layers.{i}"), self.heads, self.eps)
            for i in range(config["num_hidden_layers"])
        )
        self.norm = layer_norm(weights, norm, self.eps)

    def hidden(self, x: Tensor, last: bool = False) -> Tensor:
        x = x + self.positions
        for block in self.blocks:
            x = block(x, last=last and block is self.blocks[-1])
        return self.norm(x)


class _Vision(_Stack):
    probe: Tensor

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        super().__init__(weights, config, "post_layernorm")
        patches, head = within(weights, "embeddings.patch_embedding"), within(weights, "head")
        self.side = patches["weight"].size(3)
        self.patches = Dense(patches["weight"].flatten(1), patches["bias"])
        weight, bias, width = (
            head["attention.in_proj_weight"],
            head["attention.in_proj_bias"],
            len(patches["bias"]),
        )
        self.register_buffer("probe", F.linear(head["probe"], weight[:width], bias[:width]))
        self.memory, self.mixed = (
            Dense(weight[width:], bias[width:]),
            dense(head, "attention.out_proj"),
        )
        self.feed_forward = feed_forward(head, "layernorm", self.eps)

    def tokens(self, pixels: Tensor) -> Tensor:
        side, count = self.side, pixels.size(2) // self.side
        tiles = pixels[..., : count * side, : count * side].reshape(-1, 3, count, side, count, side)
        return self.hidden(self.patches(tiles.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)))

    def forward(self, pixels: Tensor) -> Tensor:
        key, value = self.memory(self.tokens(pixels)).chunk(2, 2)
        x = self.mixed(attend(self.probe.expand(key.size(0), -1, -1), key, value, self.heads))
        return (x + self.feed_forward(x))[:, 0]


class _Text(_Stack):
    embedding: Tensor

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        super().__init__(weights, config, "final_layer_norm")
        self.register_buffer("embedding", weights["embeddings.token_embedding.weight"])
        self.head = dense(weights, "head")

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.hidden(self.embedding[ids], last=True))[:, 0]


class Siglip(Backbone):
    reads_text = True

    def __init__(self, source: ModelPlace, config: dict[str, Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.source, self.config, self.dtype = source, config, dtype
        self.vision = self._side(_Vision, "vision")
        steps = source.load(_image_settings)
        self.preprocessing = preprocessing_of({"resample": 3} | steps, steps["size"]["height"])

    def _side(self, kind: Any, side: str) -> Any:
        with safe_open(self.source.file("model.safetensors"), "pt", backend="pread") as file:
            names = [name for name in file.keys() if name.startswith(side)]  # noqa: SIM118 (no dict)
            weights = {name: file.get_tensor(name).to(self.dtype) for name in names}
        try:
            return kind(
                within(weights, f"{side}_model"), _DEFAULTS | self.config.get(f"{side}_config", {})
            )
        except KeyError as error:
            raise InputError(
                f"{self.source.name}: lacks some of its weights, such as {error}"
            ) from None

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.vision(pixels)

    def feature_map(self, pixels: Tensor) -> Tensor:
        return patch_map(self.vision.tokens(pixels))

    @cached_property
    def _text(self) -> tuple[Any, _Text]:
        """Loaded when first needed, as captioning does without it."""
        tower = self._side(_Text, "text").requires_grad_(False).to(self.vision.probe.device)
        pack_layers(tower, self.int8)
        return self.source.load(load_tokenizer), tower

    def text(self, captions: list[str]) -> Tensor:
        tokenizer, tower = self._text
        ids = tokenise(tokenizer, captions, len(tower.positions), siglip=True)["input_ids"]
        return tower(ids.to(tower.positions.device))

"""Pretrained networks behind one interface: timm's, torchvision's, and the demo's."""

import math
from itertools import pairwise
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.errors import InputError, require_extra
from fairseq_fsic.common.identity import Preprocessing


class Backbone(nn.Module):
    preprocessing: Preprocessing
    reads_text = False
    int8 = False  # for a part that is loaded later
    batch_size = 8  # on a CPU, where small batches stay in the cache

    def regions(self, pixels: Tensor, grid: int) -> Tensor:
        """[B, 3, S, S] -> [B, R, D]: a grid of that side, or for 0 the pooled vector."""
        if not grid:
            return self.pooled(pixels)[:, None]
        return _pooled_to(self.feature_map(pixels).float(), (grid, grid)).flatten(2).transpose(1, 2)

    def pooled(self, pixels: Tensor) -> Tensor:
        """[B, 3, S, S] -> [B, D]"""
        return self.feature_map(pixels).mean((2, 3))

    def feature_map(self, pixels: Tensor) -> Tensor:
        """[B, 3, S, S] -> [B, D, H, W]"""
        raise NotImplementedError

    def text(self, captions: list[str]) -> Tensor:
        raise NotImplementedError


class Pixels(Backbone):
    """27 colours and 12 edge directions. It needs no download, and suits only simple drawings."""

    preprocessing = Preprocessing(64, (0.0,) * 3, (1.0,) * 3, "bilinear")

    def feature_map(self, pixels: Tensor) -> Tensor:
        levels = torch.linspace(0, 1, 3, device=pixels.device)
        palette = torch.cartesian_prod(levels, levels, levels)[..., None, None]
        colours = (-20 * (pixels[:, None] - palette).square().sum(2)).softmax(1)
        across = (pixels.roll(1, 3) - pixels.roll(-1, 3))[..., 1:-1, 1:-1]
        down = (pixels.roll(1, 2) - pixels.roll(-1, 2))[..., 1:-1, 1:-1]
        strength = (across.square() + down.square()).sqrt()  # ONNX has no hypot
        strongest = strength.argmax(1, keepdim=True)
        across, down = across.gather(1, strongest), down.gather(1, strongest)
        angles = torch.arange(12, device=pixels.device)[:, None, None] * math.pi / 12
        edges = strength.gather(1, strongest) * (torch.atan2(down, across) - angles).cos() ** 32
        return torch.cat([colours[..., 1:-1, 1:-1], 4 * edges], 1)

    def pooled(self, pixels: Tensor) -> Tensor:
        maps = self.feature_map(pixels)
        colours = _pooled_to(maps[:, :27], (1, 2)).flatten(1)  # left and right
        edges = F.normalize(maps[:, 27:].mean((2, 3)), dim=1)
        return torch.cat([colours.sqrt(), edges], 1)


class Timm(Backbone):
    def __init__(self, name: str) -> None:
        super().__init__()
        require_extra("timm", "an encoder of timm", "timm")
        import timm
        from huggingface_hub import try_to_load_from_cache

        # timm would ask the hub even about a file that is in the cache.
        place = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
        cached = place and try_to_load_from_cache(place, "model.safetensors")
        local = {"file": cached} if isinstance(cached, str) else None
        self.model: Any = timm.create_model(name, True, pretrained_cfg_overlay=local, num_classes=0)
        config = self.model.pretrained_cfg
        mean, std = tuple(config["mean"]), tuple(config["std"])
        size = config["input_size"][-1]
        self.preprocessing = Preprocessing(size, mean, std, config["interpolation"])

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)

    def feature_map(self, pixels: Tensor) -> Tensor:
        if not hasattr(self.model, "forward_intermediates"):
            return self.model.forward_features(pixels)  # older networks, whose output is a map
        last, (early,) = self.model.forward_intermediates(pixels, indices=1, norm=True)
        # Some networks have one more layer before they pool, which stored grids have been through.
        deeper = (
            last.dim() == 4
            and last.shape[2:] == early.shape[2:]
            and last.size(1) == self.model.num_features
        )
        return last if deeper else early


class Torchvision(Backbone):
    """The pooled vector is the last linear layer's input; the map is the last pooling's."""

    def __init__(self, name: str) -> None:
        super().__init__()
        from torchvision import models

        weights = models.get_model_weights(name)["DEFAULT"]
        self.model: nn.Module = models.get_model(name, weights=weights)
        steps = weights.transforms()
        self.preprocessing = Preprocessing(
            steps.crop_size[0], tuple(steps.mean), tuple(steps.std), steps.interpolation.value
        )
        self.before_linear = self._up_to_last(nn.Linear)
        self.before_pooling = self._up_to_last(nn.AdaptiveAvgPool2d)

    def _up_to_last(self, kind: type[nn.Module]) -> nn.Module | None:
        from torchvision.models.feature_extraction import (
            create_feature_extractor,
            get_graph_node_names,
        )

        layers = {name for name, layer in self.model.named_modules() if isinstance(layer, kind)}
        nodes = get_graph_node_names(self.model)[1]
        before = [node for node, following in pairwise(nodes) if following in layers]
        return create_feature_extractor(self.model, {before[-1]: "found"}) if before else None

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.before_linear(pixels)["found"] if self.before_linear else super().pooled(pixels)

    def feature_map(self, pixels: Tensor) -> Tensor:
        if self.before_pooling is None:
            raise InputError("--grid: this torchvision model shows no feature map. Use timm's")
        return self.before_pooling(pixels)["found"]


def _pooled_to(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Apple's GPUs can pool only to a size that divides the map's."""
    return F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, size).to(maps.device)


def preprocessing_of(steps: dict[str, Any], size: int) -> Preprocessing:
    """From the settings of one of transformers' image processors. Pixels start between 0 and 1."""
    mean, std = (steps.get(f"image_{part}", (0.5,) * 3) for part in ("mean", "std"))
    if not steps.get("do_normalize", True):
        mean, std = (0.0,) * 3, (1.0,) * 3
    return Preprocessing(
        size, tuple(mean), tuple(std), Image.Resampling(int(steps["resample"])).name.lower()
    )


def tokenise(tokenizer: Any, captions: list[str], length: int, siglip: bool) -> Any:
    """SigLIP was trained on lower case and pools its last position, so it must see the padding."""
    return tokenizer(
        [caption.lower() for caption in captions] if siglip else captions,
        padding="max_length" if siglip else True,
        truncation=True,
        max_length=length,
        return_attention_mask=not siglip,
        return_tensors="pt",
    )


def patch_map(tokens: Tensor) -> Tensor:
    """[B, class and register tokens + H * H, D] -> [B, D, H, H]"""
    side = math.isqrt(tokens.size(1))
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))

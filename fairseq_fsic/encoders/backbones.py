"""Pretrained networks from timm, torchvision and transformers, behind one interface."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.encoders.identity import Preprocessing
from fairseq_fsic.errors import InputError


class Backbone(nn.Module):
    preprocessing: Preprocessing
    reads_text = False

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
        strongest = torch.hypot(across, down).argmax(1, keepdim=True)
        across, down = across.gather(1, strongest), down.gather(1, strongest)
        angles = torch.arange(12, device=pixels.device)[:, None, None] * math.pi / 12
        edges = torch.hypot(across, down) * (torch.atan2(down, across) - angles).cos() ** 32
        return torch.cat([colours[..., 1:-1, 1:-1], 4 * edges], 1)

    def pooled(self, pixels: Tensor) -> Tensor:
        maps = self.feature_map(pixels)
        colours = F.adaptive_avg_pool2d(maps[:, :27], (1, 2)).flatten(1)  # left and right
        edges = F.normalize(maps[:, 27:].mean((2, 3)), dim=1)
        return torch.cat([colours.sqrt(), edges], 1)


class Timm(Backbone):
    def __init__(self, name: str) -> None:
        super().__init__()
        import timm

        self.model: Any = timm.create_model(name, pretrained=True, num_classes=0)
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


class Transformers(Backbone):
    """An image-text model of the SigLIP or CLIP family, or an image-only one such as DINOv2."""

    def __init__(self, name: str) -> None:
        super().__init__()
        from PIL import Image
        from transformers import AutoImageProcessor, AutoModel, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.name = name
        self.model: Any = AutoModel.from_pretrained(name, dtype="float32", trust_remote_code=False)
        self.reads_text = hasattr(self.model, "get_text_features")
        self.tokenizer: Any = None
        steps = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        size = steps(Image.new("RGB", (64, 64)), return_tensors="pt")["pixel_values"].size(-1)
        resample = Image.Resampling(int(steps.resample)).name.lower()
        self.preprocessing = Preprocessing(
            size, tuple(steps.image_mean), tuple(steps.image_std), resample
        )

    def pooled(self, pixels: Tensor) -> Tensor:
        if self.reads_text:
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        output = self.model(pixel_values=pixels)
        if self.model.config.model_type in ("vit", "deit"):  # their checkpoints lack the pooler
            return output.last_hidden_state[:, 0]
        return output.pooler_output.flatten(1)

    def feature_map(self, pixels: Tensor) -> Tensor:
        tower = self.model.vision_model if self.reads_text else self.model
        hidden = tower(pixel_values=pixels).last_hidden_state
        return _patch_map(hidden) if hidden.dim() == 3 else hidden

    def text(self, captions: list[str]) -> Tensor:
        from transformers import AutoTokenizer

        self.tokenizer = self.tokenizer or AutoTokenizer.from_pretrained(self.name)
        # SigLIP pools its last position, so it must see the padding that it was trained with.
        siglip = self.model.config.model_type.startswith("siglip")
        tokens = self.tokenizer(
            captions,
            padding="max_length" if siglip else True,
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_attention_mask=not siglip,
            return_tensors="pt",
        )
        return self.model.get_text_features(**tokens.to(self.model.device)).pooler_output


def load_backbone(name: str) -> Backbone:
    try:
        if name == "pixels":
            return Pixels()
        if name.startswith("torchvision/"):
            return Torchvision(name.removeprefix("torchvision/"))
        if name.startswith("timm/"):
            return Timm(name.removeprefix("timm/"))
        return Transformers(name)
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"cannot load the encoder {name}: {cause}") from error


def full_name(name: str) -> str:
    """One spelling for each encoder. A bare name is torchvision's if it has one, else timm's."""
    if name != "pixels" and Path(name, "config.json").is_file():
        return str(Path(name).resolve())
    if name == "pixels" or "/" in name:
        return name
    from torchvision import models

    return f"torchvision/{name}" if name in models.list_models(models) else f"timm/{name}"


def _patch_map(tokens: Tensor) -> Tensor:
    """[B, class and register tokens + H * H, D] -> [B, D, H, H]"""
    side = math.isqrt(tokens.size(1))
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))

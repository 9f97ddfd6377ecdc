"""From an encoder's name to its backbone."""

import json
from pathlib import Path

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders import siglip
from fairseq_fsic.encoders.backbones import Backbone, Pixels, Timm, Torchvision
from fairseq_fsic.encoders.hub import ModelPlace, cause_of
from fairseq_fsic.encoders.transformers_models import Transformers


def find_encoder(name: str, revision: str | None = None) -> ModelPlace:
    """One spelling for each encoder. A bare name is torchvision's if it has one, else timm's."""
    if name == "pixels" or name.startswith(("timm/", "torchvision/")):
        return ModelPlace(name)
    if "/" in name or revision or Path(name, "config.json").is_file():
        return ModelPlace.find(name, revision)
    from torchvision import models

    return ModelPlace(
        f"torchvision/{name}" if name in models.list_models(models) else f"timm/{name}"
    )


def load_backbone(source: ModelPlace, dtype: torch.dtype) -> Backbone:
    library, _, name = source.name.partition("/")
    try:
        if source.name == "pixels":
            return Pixels()
        if library in ("timm", "torchvision"):
            return (Timm if library == "timm" else Torchvision)(name).to(dtype)
        config = json.loads(source.file("config.json").read_bytes())
        if siglip.is_supported(config) and (source.with_weights() / "model.safetensors").is_file():
            return siglip.Siglip(source, config, dtype)
        return Transformers(source, dtype)
    except InputError:
        raise
    except Exception as error:  # three libraries and their downloads raise all kinds
        raise InputError(f"cannot load the encoder {source.name}: {cause_of(error)}") from error

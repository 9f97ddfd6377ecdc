"""From an encoder's name to its backbone."""

import json
from contextlib import suppress
from pathlib import Path

import torch

from fairseq_fsic.encoders import siglip
from fairseq_fsic.encoders.backbones import Backbone, Pixels, Timm, Torchvision
from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.encoders.transformers_models import Transformers
from fairseq_fsic.errors import InputError


def find_encoder(name: str, revision: str | None = None) -> Source:
    """One spelling for each encoder. A bare name is torchvision's if it has one, else timm's."""
    if name == "pixels" or name.startswith(("timm/", "torchvision/")):
        return Source(name)
    if "/" in name or Path(name, "config.json").is_file():
        return Source.find(name, revision)
    from torchvision import models

    return Source(f"torchvision/{name}" if name in models.list_models(models) else f"timm/{name}")


def load_backbone(source: Source, dtype: torch.dtype) -> Backbone:
    library, _, name = source.name.partition("/")
    try:
        if source.name == "pixels":
            return Pixels()
        if library in ("timm", "torchvision"):
            return (Timm if library == "timm" else Torchvision)(name).to(dtype)
        config = json.loads(source.file("config.json").read_bytes())
        if siglip.fits(config) and _in_one_file(source):
            return siglip.Siglip(source, config, dtype)
        return Transformers(source, dtype)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError, ImportError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"cannot load the encoder {source.name}: {cause}") from error


def _in_one_file(source: Source) -> bool:
    with suppress(InputError):
        return source.file("model.safetensors").is_file()
    return False

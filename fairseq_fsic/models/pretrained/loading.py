"""Loading a pretrained model's parts through transformers."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders.hub import (
    ModelPlace,
    cause_of,
    checked_tokenizer,
    quiet_transformers,
    require_weights,
)
from fairseq_fsic.kernels.devices import TURN

USUAL_RESOLUTION = 512
ONE_TILE = {"do_image_splitting": False}


@cache
def skeleton(source: ModelPlace) -> Any:
    """The model without weights: its configuration and its shapes."""
    library = quiet_transformers()
    with _loading(source):
        config = library.AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
        if type(config) not in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise InputError(f"{source.name}: a {config.model_type} is no image-text model")
        with torch.device("meta"):
            model = library.AutoModelForImageTextToText.from_config(config)
    takes = inspect.signature(model.forward).parameters
    if (
        config.is_encoder_decoder
        or "mm_encoder_outputs" not in takes
        or not hasattr(config, "image_token_id")
    ):
        raise InputError(
            f"{source.name}: a {config.model_type} is not supported. The model must be "
            "decoder-only, and read an image as tokens in its prompt"
        )
    return model


def load_model(source: ModelPlace, dtype: torch.dtype | str) -> Any:
    skeleton(source)
    with _loading(source):
        model, report = quiet_transformers().AutoModelForImageTextToText.from_pretrained(
            source.with_weights(), dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    require_weights(source.name, report["missing_keys"])
    return model.eval().requires_grad_(False)


@cache
def load_processor(source: ModelPlace) -> Any:
    def read(folder: Path) -> Any:
        loader = quiet_transformers().AutoProcessor
        processor = loader.from_pretrained(folder, trust_remote_code=False)
        checked_tokenizer(processor.tokenizer)
        if not processor.chat_template:
            raise ValueError("it has no chat template. Use its instruction-tuned variant")
        return processor

    if skeleton(source).config.model_type == "smolvlm":
        allow_smolvlm()
    with _loading(source):
        return source.load(read)


def allow_smolvlm() -> None:
    """Its processor insists on a package that only spells out the number of a video's frames."""
    module: Any = import_module("transformers.models.smolvlm.processing_smolvlm")
    module.num2words = module.num2words or str


def language_model_path(model: Any) -> str:
    return next(name for name, part in model.named_modules() if part is model.get_decoder())


def resolution_options(processor: Any, pixels: int) -> dict[str, Any]:
    """The processor's own options for that size, by the settings that it has."""
    own, side = processor.image_processor, pixels or USUAL_RESOLUTION
    if hasattr(own, "max_image_size"):  # square tiles of a resized image
        if pixels <= own.max_image_size["longest_edge"]:
            return ONE_TILE
        return {"do_image_splitting": True, "size": {"longest_edge": pixels}}
    if hasattr(own, "max_tiles"):  # tiles only for a large image
        across = math.ceil(pixels / own.tile_size)
        return {"do_image_splitting": across > 1, "max_tiles": max(own.min_tiles, across**2)}
    if hasattr(own, "max_patches"):  # tiles in the image's aspect ratio
        return {"max_patches": max(1, math.ceil(pixels / own.size["height"]) ** 2)}
    if hasattr(own, "merge_size") and own.size.get("shortest_edge"):  # any shape: these are areas
        return {
            "size": {
                "shortest_edge": min(own.size["shortest_edge"], side**2),
                "longest_edge": side**2,
            }
        }
    return {}


@contextmanager
def _loading(source: ModelPlace) -> Iterator[None]:
    try:
        with TURN:
            yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError, ImportError) as error:
        raise InputError(f"cannot load the model {source.name}: {cause_of(error)}") from error

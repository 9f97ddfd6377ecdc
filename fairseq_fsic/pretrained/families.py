"""Loading a pretrained captioner. All that differs between model families stands here."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from fairseq_fsic.encoders.hub import Source, quiet_transformers, require_weights
from fairseq_fsic.errors import InputError

ARCH = "fsic_pretrained"
DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption."


class Family(NamedTuple):
    language_model: str  # its place in the whole model
    tiled: bool = False  # it takes a list of tiles for each image, of which we give it one


FAMILIES = {  # by the `model_type` in config.json
    "idefics3": Family("model.text_model", tiled=True),
    "smolvlm": Family("model.text_model", tiled=True),
    "llava": Family("model.language_model"),
}
LANGUAGE_MODELS = ("llama", "mistral", "qwen2")  # their attention is the plain kind


def configuration(source: Source) -> dict[str, Any]:
    with _loading(source):
        config = json.loads(source.file("config.json").read_bytes())
    kind, inner = config.get("model_type"), config.get("text_config", {}).get("model_type", "llama")
    if kind not in FAMILIES or inner not in LANGUAGE_MODELS:
        found = kind if kind not in FAMILIES else f"{kind} with {inner}"
        raise InputError(
            f"{source.name}: a model of type {found} is not supported. The types "
            f"{', '.join(FAMILIES)} are, with {', '.join(LANGUAGE_MODELS)} as the language model"
        )
    return config


def family_of(source: Source) -> Family:
    return FAMILIES[configuration(source)["model_type"]]


def fetch_weights(source: Source) -> None:
    """Now, so that a model that cannot be had is known before any plan rests on it."""
    configuration(source)
    if source.revision:
        from huggingface_hub import snapshot_download

        try:
            snapshot_download(source.name, revision=source.revision, allow_patterns="*.safetensors")
        except Exception as error:  # its HTTP library's errors share no class with its own
            raise InputError(f"cannot fetch {source.name}: {str(error).splitlines()[0]}") from error


def load_model(source: Source, dtype: torch.dtype) -> Any:
    configuration(source)
    with _loading(source):
        model, report = quiet_transformers().AutoModelForImageTextToText.from_pretrained(
            source.name, revision=source.revision, dtype=dtype, output_loading_info=True
        )
    require_weights(source.name, report["missing_keys"])
    return model.eval().requires_grad_(False)


def load_processor(source: Source) -> Any:
    options = {"do_image_splitting": False} if family_of(source).tiled else {}
    with _loading(source):
        return quiet_transformers().AutoProcessor.from_pretrained(
            source.name, revision=source.revision, **options
        )


def blank_request(processor: Any) -> Any:
    """The model's whole input for the prompt and a blank image."""
    content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
    chat = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    return processor(text=chat, images=[Image.new("RGB", (64, 64))], return_tensors="pt")


def image_tokens(model: Any, family: Family, pixels: Tensor) -> Tensor:
    """[1, 3, S, S] -> [1, R, D], in the language model's own space."""
    found = model.get_image_features(pixel_values=pixels[None] if family.tiled else pixels)
    return found.pooler_output[0][None]


@contextmanager
def _loading(source: Source) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"cannot load the pretrained model {source.name}: {cause}") from error

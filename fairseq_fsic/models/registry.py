"""Decoders by their `--arch` name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, NamedTuple, TypeVar

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LISTENERS
from fairseq_fsic.common.settings import read_settings, setting
from fairseq_fsic.kernels.products import use_fast_products
from fairseq_fsic.models.decoder import Decoder

D = TypeVar("D", bound=type[Decoder])
PRETRAINED = "fsic_pretrained"
LOOKUP = "fsic_lookup"  # stands where a model's architecture does, for one that has no decoder
SHIPPED = ("nic_options", "attention", "transformer", "incremental", "pretrained.decoder")


@dataclass
class DecoderSettings:
    """The flags that every recipe sets. A decoder with more of its own subclasses this."""

    width: int = setting(512, "size of the embeddings and hidden states", least=1)
    dropout: float = setting(0.5, "dropout probability", least=0, most=1)


class Architecture(NamedTuple):
    decoder: Callable[[Any, int, int], Decoder]
    settings: type

    def build(self, values: Mapping[str, Any], vocabulary_size: int, feature_size: int) -> Decoder:
        decoder = self.decoder(read_settings(self.settings, values), vocabulary_size, feature_size)
        use_fast_products(decoder)
        return decoder


ARCHITECTURES: dict[str, Architecture] = {}


def register_decoder(name: str, settings: type = DecoderSettings) -> Callable[[D], D]:
    """Make a class `--arch NAME`, with a flag for each field of the dataclass `settings`.

    The class is built as `cls(settings, vocabulary_size, feature_size)`.
    """
    if not (is_dataclass(settings) and issubclass(settings, DecoderSettings)):
        raise TypeError(f"settings must be a dataclass that extends DecoderSettings: {settings}")

    def register(cls: D) -> D:
        if not issubclass(cls, Decoder):
            raise TypeError(f"{cls.__name__} must extend fairseq_fsic.Decoder")
        if name in ARCHITECTURES:
            raise ValueError(f"a decoder named {name!r} is already registered")
        ARCHITECTURES[name] = Architecture(cls, settings)
        for listener in LISTENERS:
            listener()
        return cls

    return register


def load_decoders() -> None:
    """Ours, and those that installed packages list as `fairseq_fsic.decoders` entry points."""
    for module in SHIPPED:
        import_module(f"{__package__}.{module}")
    for entry in entry_points(group="fairseq_fsic.decoders"):
        import_module(entry.module)


def architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        load_decoders()
    if name not in ARCHITECTURES:
        raise InputError(
            f"no decoder is named {name!r} (known: {', '.join(ARCHITECTURES)}). If it is your "
            "own, import its package first, or give that folder as --user-dir"
        )
    return ARCHITECTURES[name]

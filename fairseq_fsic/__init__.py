"""Few-shot image captioning by self-distillation, as a fairseq plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairseq_fsic import aliases, host
from fairseq_fsic.errors import InputError
from fairseq_fsic.settings import setting

if TYPE_CHECKING:
    from fairseq_fsic.captioner import Captioner
    from fairseq_fsic.core.decoder import Decoder, State
    from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder

__all__ = [
    "Captioner",
    "Decoder",
    "DecoderSettings",
    "InputError",
    "State",
    "register_decoder",
    "setting",
]

_LAZY = {  # these import torch, which `fsic --help` should not wait for
    "Captioner": "captioner",
    "Decoder": "core.decoder",
    "State": "core.decoder",
    "DecoderSettings": "decoders.registry",
    "register_decoder": "decoders.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


aliases.install()
host.register_with_fairseq()

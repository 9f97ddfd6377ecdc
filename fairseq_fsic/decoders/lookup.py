"""The architecture of the recipe `lookup`. fairseq needs something to train, so this is the least
that is a decoder: the tokens' frequencies. `ranking/lookup.py` finds the captions."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.core.decoder import Decoder, State
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder
from fairseq_fsic.decoders.traits import Traits

ARCH = "fsic_lookup"


class _Traits(Traits):
    recipe, copies_captions = "lookup", True

    def conflicts(self, run: Any) -> Iterator[tuple[object, str]]:
        yield run.rerank == "none", f"{ARCH} needs --rerank retrieved. Start from --recipe lookup"


@register_decoder(ARCH)
class Frequencies(Decoder):
    traits = _Traits()

    def __init__(self, settings: DecoderSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(vocabulary_size))

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return {}

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.logits.expand(*tokens.shape, -1), state

"""The architecture of the recipe `lookup`. fairseq needs something to train, so this is the least
that is a decoder: the tokens' frequencies. `assembly/lookup.py` finds the captions."""

import torch
from torch import Tensor, nn

from fairseq_fsic.core.decoder import Decoder, State
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder

ARCH = "fsic_lookup"


@register_decoder(ARCH)
class Frequencies(Decoder):
    def __init__(self, settings: DecoderSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(vocabulary_size))

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return {}

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.logits.expand(*tokens.shape, -1), state

"""Up-Down (Anderson et al., 2018): one LSTM chooses where to look, a second what to say."""

import torch
from torch import Tensor, nn

from fairseq_fsic.common.dropout import Dropout
from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import State
from fairseq_fsic.decoders.attention import Attention, region_projection
from fairseq_fsic.decoders.recurrent import RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder


@register_decoder("fsic_updown")
class UpDown(RecurrentDecoder):
    def __init__(self, settings: DecoderSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width = settings.width
        self.projection = region_projection(feature_size, width, settings.dropout)
        self.embedding = word_embedding(vocabulary_size, width)
        self.attention = Attention(width)
        # The attention LSTM's weights, split by input so that two parts leave the time loop.
        self.from_input = nn.Linear(width, 4 * width)
        self.from_image = nn.Linear(width, 4 * width, bias=False)
        self.from_hidden = nn.Linear(2 * width, 4 * width, bias=False)
        self.language = nn.Linear(3 * width, 4 * width)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, vocabulary_size)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        image = Images(projected, mask).pooled()
        zeros = dict.fromkeys(("look", "look_cell", "say", "say_cell"), torch.zeros_like(image))
        return self.attention.start(projected, mask) | zeros | {"image": self.from_image(image)}

    def embed(self, tokens: Tensor) -> Tensor:
        return self.from_input(self.embedding(tokens))

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        past = self.from_hidden(torch.cat([state["say"], state["look"]], 1))
        look, look_cell = lstm_cell(embedded + state["image"] + past, state["look_cell"])
        gates = self.language(torch.cat([self.attention(look, state), look, state["say"]], 1))
        say, say_cell = lstm_cell(gates, state["say_cell"])
        return say, state | {"look": look, "look_cell": look_cell, "say": say, "say_cell": say_cell}

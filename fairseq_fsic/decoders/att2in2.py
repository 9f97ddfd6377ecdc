"""Att2in2 (Rennie et al., 2017): the attended regions enter only the LSTM's cell input."""

from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.dropout import Dropout
from fairseq_fsic.core.decoder import State
from fairseq_fsic.decoders.attention import Attention, region_projection
from fairseq_fsic.decoders.recurrent import RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder


@register_decoder("fsic_att2in2")
class Att2in2(RecurrentDecoder):
    def __init__(self, settings: DecoderSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width = settings.width
        self.projection = region_projection(feature_size, width, settings.dropout)
        self.embedding = word_embedding(vocabulary_size, width)
        self.attention = Attention(width)
        self.from_input = nn.Linear(width, 5 * width)
        self.from_hidden = nn.Linear(width, 5 * width, bias=False)
        self.from_image = nn.Linear(width, 2 * width, bias=False)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, vocabulary_size)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        zeros = projected.new_zeros(len(projected), projected.size(2))
        return self.attention.start(projected, mask) | {"hidden": zeros, "cell": zeros}

    def embed(self, tokens: Tensor) -> Tensor:
        return self.from_input(self.embedding(tokens))

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        hidden = state["hidden"]
        image = F.pad(self.from_image(self.attention(hidden, state)), (3 * hidden.size(1), 0))
        hidden, cell = lstm_cell(embedded + self.from_hidden(hidden) + image, state["cell"])
        return hidden, state | {"hidden": hidden, "cell": cell}

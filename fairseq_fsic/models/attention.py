"""The paper's two decoders with attention over regions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.kernels.dropout import Dropout
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import State
from fairseq_fsic.models.recurrent import RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.models.registry import DecoderSettings, register_decoder


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def start(self, regions: Tensor, mask: Tensor | None) -> State:
        """The part of a decoder's state that `forward` reads."""
        state = {"regions": regions, "keys": self.key(regions)}
        return state if mask is None else state | {"padding": ~mask}

    def forward(self, hidden: Tensor, state: State) -> Tensor:
        scores = self.score((state["keys"] + self.query(hidden)[:, None]).tanh_())[..., 0]
        if "padding" in state:
            scores = scores.masked_fill(state["padding"], -math.inf)
        return (scores.softmax(1)[:, None] @ state["regions"])[:, 0]


def region_projection(feature_size: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(feature_size, width), nn.ReLU(), nn.Dropout(dropout))


@register_decoder("fsic_att2in2")
class Att2in2(RecurrentDecoder):
    """Rennie et al. (2017): the attended regions enter only the LSTM's cell input."""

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


@register_decoder("fsic_updown")
class UpDown(RecurrentDecoder):
    """Anderson et al. (2018): one LSTM chooses where to look, and a second what to say."""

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

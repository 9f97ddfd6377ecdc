"""Neural Image Caption (Vinyals et al., 2015): one LSTM, whose first input is the image.

`--arch fsic_nic` is this model. It is registered in `nic_options.py`, with our options for it.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from fairseq_fsic.common.settings import setting
from fairseq_fsic.kernels.dropout import Dropout
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import State
from fairseq_fsic.models.recurrent import RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.models.registry import DecoderSettings


@dataclass
class NicSettings(DecoderSettings):
    cell: str = setting("maxout", "the LSTM's cell input", choices=("maxout", "tanh"))


class Nic(RecurrentDecoder):
    def __init__(self, settings: NicSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width = settings.width
        gates = width * (5 if settings.cell == "maxout" else 4)
        self.projection = nn.Linear(feature_size, width)
        self.embedding = word_embedding(vocabulary_size, width)
        self.from_input = nn.Linear(width, gates)
        self.from_hidden = nn.Linear(width, gates, bias=False)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, vocabulary_size)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        image = Images(projected, mask).pooled()
        hidden, cell = lstm_cell(self.from_input(image), image.new_zeros(image.shape))
        return {"hidden": hidden, "cell": cell}

    def embed(self, tokens: Tensor) -> Tensor:
        return self.from_input(self.embedding(tokens))

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = lstm_cell(embedded + self.from_hidden(state["hidden"]), state["cell"])
        return hidden, state | {"hidden": hidden, "cell": cell}

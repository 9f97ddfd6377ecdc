"""Neural Image Caption (Vinyals et al., 2015): one LSTM, whose first input is the image."""

from dataclasses import dataclass

from torch import Tensor, nn

from fairseq_fsic.core.batches import Images
from fairseq_fsic.core.decoder import State
from fairseq_fsic.decoders.recurrent import RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder
from fairseq_fsic.settings import setting


@dataclass
class NicSettings(DecoderSettings):
    cell: str = setting("maxout", "the LSTM's cell input", choices=("maxout", "tanh"))
    image_input: str = setting("first", "the steps that see the image", choices=("first", "all"))


@register_decoder("fsic_nic", NicSettings)
class Nic(RecurrentDecoder):
    def __init__(self, settings: NicSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width = settings.width
        gates = width * (5 if settings.cell == "maxout" else 4)
        self.projection = nn.Linear(feature_size, width)
        self.embedding = word_embedding(vocabulary_size, width)
        self.from_input = nn.Linear(width, gates)
        self.from_hidden = nn.Linear(width, gates, bias=False)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, vocabulary_size)
        self.keeps_image = settings.image_input == "all"

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        image = Images(projected, mask).pooled()
        gates = self.from_input(image)
        hidden, cell = lstm_cell(gates, image.new_zeros(image.shape))
        return {"hidden": hidden, "cell": cell} | ({"image": gates} if self.keeps_image else {})

    def embed(self, tokens: Tensor) -> Tensor:
        return self.from_input(self.embedding(tokens))

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        if self.keeps_image:
            embedded = embedded + state["image"]
        gates = embedded.addmm(state["hidden"], self.from_hidden.weight.T)
        hidden, cell = lstm_cell(gates, state["cell"])
        return hidden, state | {"hidden": hidden, "cell": cell}

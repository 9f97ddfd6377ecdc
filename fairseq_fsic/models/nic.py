"""Neural Image Caption (Vinyals et al., 2015): one LSTM, whose first input is the image."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.settings import setting
from fairseq_fsic.kernels.dropout import Dropout
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import State
from fairseq_fsic.models.recurrent import EMBEDDING_STD, RecurrentDecoder, lstm_cell, word_embedding
from fairseq_fsic.models.registry import DecoderSettings, register_decoder

TIED_GAIN = 10  # the output layer starts with far smaller weights than suit an embedding


@dataclass
class NicSettings(DecoderSettings):
    cell: str = setting("maxout", "the LSTM's cell input", choices=("maxout", "tanh"))
    image_input: str = setting(
        "first", "the time steps that see the image", choices=("first", "all")
    )
    image_shortcut: str = setting(
        "off", "the output layer sees the image too", choices=("on", "off")
    )
    embeddings: str = setting(
        "own", "tied word embeddings are the output layer's weights", choices=("own", "tied")
    )


@register_decoder("fsic_nic", NicSettings)
class Nic(RecurrentDecoder):
    def __init__(self, settings: NicSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width = settings.width
        gates = width * (5 if settings.cell == "maxout" else 4)
        self.shortcut = settings.image_shortcut == "on"
        self.projection = nn.Linear(feature_size, 2 * width if self.shortcut else width)
        tied = settings.embeddings == "tied"
        self.embedding = None if tied else word_embedding(vocabulary_size, width)
        self.from_input = nn.Linear(width, gates)
        self.from_hidden = nn.Linear(width, gates, bias=False)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, vocabulary_size)
        self.keeps_image = settings.image_input == "all"
        if tied:
            nn.init.normal_(self.output.weight, std=EMBEDDING_STD / TIED_GAIN)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        image, state = Images(projected, mask).pooled(), {}
        if self.shortcut:
            image, state["shortcut"] = image.chunk(2, 1)
        gates = self.from_input(image)
        if self.keeps_image:
            state["image"] = gates
        hidden, cell = lstm_cell(gates, image.new_zeros(image.shape))
        return state | {"hidden": hidden, "cell": cell}

    def embed(self, tokens: Tensor) -> Tensor:
        if self.embedding is None:
            return self.from_input(TIED_GAIN * F.embedding(tokens, self.output.weight))
        return self.from_input(self.embedding(tokens))

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        if self.keeps_image:
            embedded = embedded + state["image"]
        hidden, cell = lstm_cell(embedded + self.from_hidden(state["hidden"]), state["cell"])
        output = hidden + state["shortcut"] if self.shortcut else hidden
        return output, state | {"hidden": hidden, "cell": cell}

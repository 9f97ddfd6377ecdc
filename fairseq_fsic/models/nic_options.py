"""Our options for NIC, which let it learn in fewer updates. By default it is the paper's."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.settings import setting
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.decoder import State
from fairseq_fsic.models.nic import Nic, NicSettings
from fairseq_fsic.models.recurrent import EMBEDDING_STD, lstm_cell
from fairseq_fsic.models.registry import register_decoder

TIED_GAIN = 10  # the output layer starts with far smaller weights than suit an embedding


@dataclass
class NicOptions(NicSettings):
    image_input: str = setting(
        "first", "the time steps that see the image", choices=("first", "all")
    )
    image_shortcut: str = setting(
        "off", "the output layer sees the image too", choices=("on", "off")
    )
    embeddings: str = setting(
        "own", "tied word embeddings are the output layer's weights", choices=("own", "tied")
    )


@register_decoder("fsic_nic", NicOptions)
class NicWithOptions(Nic):
    def __init__(self, settings: NicOptions, vocabulary_size: int, feature_size: int) -> None:
        super().__init__(settings, vocabulary_size, feature_size)
        self.keeps_image = settings.image_input == "all"
        self.shortcut = settings.image_shortcut == "on"
        self.tied = settings.embeddings == "tied"
        if self.shortcut:
            self.projection = nn.Linear(feature_size, 2 * settings.width)
        if self.tied:
            del self.embedding
            nn.init.normal_(self.output.weight, std=EMBEDDING_STD / TIED_GAIN)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        if not (self.keeps_image or self.shortcut):
            return super().start_projected(projected, mask)
        image, state = Images(projected, mask).pooled(), {}
        if self.shortcut:
            image, state["shortcut"] = image.chunk(2, 1)
        gates = self.from_input(image)
        if self.keeps_image:
            state["image"] = gates
        hidden, cell = lstm_cell(gates, image.new_zeros(image.shape))
        return state | {"hidden": hidden, "cell": cell}

    def embed(self, tokens: Tensor) -> Tensor:
        if self.tied:
            return self.from_input(TIED_GAIN * F.embedding(tokens, self.output.weight))
        return super().embed(tokens)

    def step(self, embedded: Tensor, state: State) -> tuple[Tensor, State]:
        if self.keeps_image:
            embedded = embedded + state["image"]
        output, state = super().step(embedded, state)
        if self.shortcut:
            output = output + state["shortcut"]
        return output, state

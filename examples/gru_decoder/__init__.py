"""A GRU decoder, in a package of its own: `--user-dir examples/gru_decoder --arch gru`."""

from dataclasses import dataclass

from torch import Tensor, nn

from fairseq_fsic import Decoder, DecoderSettings, State, register_decoder, setting


@dataclass
class GruSettings(DecoderSettings):  # which has --width and --dropout
    gru_layers: int = setting(1, "number of GRU layers", least=1)


@register_decoder("gru", GruSettings)
class Gru(Decoder):
    def __init__(self, settings: GruSettings, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        self.image = nn.Linear(feature_size, settings.width)
        self.embedding = nn.Embedding(vocabulary_size, settings.width)
        self.gru = nn.GRU(settings.width, settings.width, settings.gru_layers, batch_first=True)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, vocabulary_size)

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        if mask is None:
            pooled = features.mean(1)
        else:
            pooled = (features * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        hidden = self.image(pooled).tanh()
        return {"hidden": hidden[:, None].expand(-1, self.gru.num_layers, -1)}

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        # The state is batch-first, but nn.GRU wants its layers first.
        before = state["hidden"].transpose(0, 1).contiguous()
        outputs, after = self.gru(self.embedding(tokens), before)
        return self.output(self.dropout(outputs)), {"hidden": after.transpose(0, 1)}

"""fairseq's own decoders as base decoders. Only building one imports fairseq."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.host import require_fairseq
from fairseq_fsic.common.settings import setting
from fairseq_fsic.criterions.losses import logits_of
from fairseq_fsic.models.batches import Images, Packed
from fairseq_fsic.models.decoder import SHARED, Decoder, Reader, State
from fairseq_fsic.models.registry import DecoderSettings, register_decoder
from fairseq_fsic.models.transformer import TransformerSettings
from fairseq_fsic.text.symbols import SPECIALS

CACHE = f"cache{SHARED}"


class _Cache(NamedTuple):
    """fairseq's incremental state, and the tensors of our state when it was made.

    A search replaces those as it reorders its beams, which tells how the cache must follow.
    """

    incremental_state: dict[str, dict[str, Any]]
    rows: Tensor
    regions: Tensor


class FairseqDecoder(Decoder):
    """Any `FairseqIncrementalDecoder`, with the image's regions in the place of a source text.

    Training reads whole captions in one call, and the search uses the incremental state.
    """

    decoder: Any

    def __init__(self, decoder: nn.Module, feature_size: int, width: int) -> None:
        """`width` is that of the encoder's output which the decoder expects."""
        super().__init__()
        self.projection = nn.Linear(feature_size, width)
        self.decoder = decoder

    @staticmethod
    def dictionary(size: int) -> Any:
        """For the decoder's constructor, which reads only its size and its special tokens."""
        require_fairseq()
        from fairseq.data import Dictionary

        dictionary = Dictionary()
        for index in range(len(SPECIALS), size):
            dictionary.add_symbol(str(index))
        return dictionary

    def encoder_out(self, regions: Tensor, mask: Tensor | None) -> Any:
        """Regions [B, R, H] as the decoder takes them: by default, as the Transformer does."""
        padding = [] if mask is None else [~mask]
        return {"encoder_out": [regions.transpose(0, 1)], "encoder_padding_mask": padding}

    def project(self, features: Tensor) -> Tensor:
        return self.projection(features)

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        return self.start_projected(self.project(features), mask)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        state = {
            "regions": projected,
            "tokens": projected.new_zeros(len(projected), 0, dtype=torch.long),
        }
        return state if mask is None else state | {"mask": mask}

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        incremental_state, so_far, outputs = self._reordered(state), state["tokens"], []
        for token in tokens.split(1, 1):
            so_far = torch.cat([so_far, token], 1)
            outputs.append(self._run(so_far, state, incremental_state)[:, -1])
        rows = torch.arange(len(tokens), device=tokens.device)
        cache: Any = _Cache(incremental_state, rows, state["regions"])
        logits = logits_of(torch.stack(outputs, 1), self.head())
        return logits, state | {"tokens": so_far, "rows": rows, CACHE: cache}

    def reader(self, captions: Packed) -> Reader:
        return lambda state: captions.tokens_of(self._run(captions.inputs, state, None))

    def _run(self, tokens: Tensor, state: State, incremental_state: Any) -> Tensor:
        """With a `head`, it stops short of that, so that padding never reaches the output layer."""
        run = self.decoder if self.head() is None else self.decoder.extract_features
        encoder_out = self.encoder_out(state["regions"], state.get("mask"))
        return run(tokens, encoder_out=encoder_out, incremental_state=incremental_state)[0]

    def _reordered(self, state: State) -> dict[str, Any]:
        """A copy of the incremental state for the present rows, which the decoder may change."""
        cache: Any = state.get(CACHE)
        if cache is None:
            return {}
        copy, rows = _copied(cache.incremental_state), state["rows"]
        orders = [] if rows is cache.rows else [rows]
        if orders and len(rows) == len(cache.rows) and state["regions"] is not cache.regions:
            # fairseq's attention assumes that a batch of the same size has the same sources.
            orders = [torch.cat([rows, rows[:1]]), cache.rows]
        for order in orders:
            self.decoder.reorder_incremental_state_scripting(copy, order)
        return copy


def _copied(value: Any) -> Any:
    """The containers are new, and the tensors the same."""
    if isinstance(value, dict):
        return {name: _copied(part) for name, part in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


@dataclass
class LstmSettings(DecoderSettings):
    lstm_layers: int = setting(1, "number of LSTM layers", least=1)


@register_decoder("fsic_fairseq_lstm", LstmSettings)
class FairseqLstm(FairseqDecoder):
    def __init__(self, settings: LstmSettings, vocabulary_size: int, feature_size: int) -> None:
        dictionary, width = self.dictionary(vocabulary_size), settings.width
        from fairseq.models.lstm import LSTMDecoder

        decoder = LSTMDecoder(
            dictionary,
            embed_dim=width,
            hidden_size=width,
            out_embed_dim=width,
            encoder_output_units=width,
            num_layers=settings.lstm_layers,
            dropout_in=settings.dropout / 2,  # dropout acts more than once
            dropout_out=settings.dropout / 2,
        )
        super().__init__(decoder, feature_size, width)

    def encoder_out(self, regions: Tensor, mask: Tensor | None) -> Any:
        """The mean region stands for the encoder's last hidden state and cell."""
        last = Images(regions, mask).pooled().expand(self.decoder.num_layers, -1, -1)
        return regions.transpose(0, 1), last, last, None if mask is None else ~mask.T

    def head(self) -> nn.Module:
        return self.decoder.fc_out


@register_decoder("fsic_fairseq_transformer", TransformerSettings)
class FairseqTransformer(FairseqDecoder):
    def __init__(
        self, settings: TransformerSettings, vocabulary_size: int, feature_size: int
    ) -> None:
        dictionary, width = self.dictionary(vocabulary_size), settings.width
        from fairseq.models import transformer

        if width % settings.heads:
            raise InputError(f"--width {width} must divide by --heads {settings.heads}")
        cfg = transformer.TransformerConfig(dropout=settings.dropout / 2)
        cfg.encoder = transformer.transformer_config.EncDecBaseConfig(embed_dim=width)
        cfg.decoder = transformer.transformer_config.DecoderConfig(
            embed_dim=width,
            ffn_embed_dim=2 * width,
            layers=settings.layers,
            attention_heads=settings.heads,
            normalize_before=True,
        )
        embedding = transformer.Embedding(vocabulary_size, width, dictionary.pad())
        decoder = transformer.TransformerDecoderBase(cfg, dictionary, embedding)
        super().__init__(decoder, feature_size, width)

    def head(self) -> nn.Module:
        return self.decoder.output_projection

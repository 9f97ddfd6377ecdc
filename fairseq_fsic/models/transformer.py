"""A pre-norm Transformer decoder (Vaswani et al., 2017) that attends to the regions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import setting
from fairseq_fsic.models.batches import Packed
from fairseq_fsic.models.decoder import LayeredDecoder, Reader, State
from fairseq_fsic.models.registry import DecoderSettings, register_decoder


@dataclass
class TransformerSettings(DecoderSettings):
    layers: int = setting(2, "number of Transformer layers", least=1)
    heads: int = setting(4, "number of attention heads", least=1)


class Layout(NamedTuple):
    """Only attention needs [B, T, ...]; the linear layers can run on packed tokens."""

    pad: Callable[[Tensor], Tensor] = lambda x: x
    unpad: Callable[[Tensor], Tensor] = lambda x: x


def layout_of(captions: Packed) -> Layout:
    def pad(x: Tensor) -> Tensor:
        padded = x.new_zeros(captions.inputs.numel(), *x.shape[1:])
        return padded.index_copy(0, captions.positions, x).unflatten(0, captions.inputs.shape)

    return Layout(pad, captions.tokens_of)


class Layer(nn.Module):
    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.to_self = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_self = nn.Linear(width, width)
        self.to_regions = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.region_memory = nn.Linear(width, 2 * width)
        self.from_regions = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(settings.dropout / 2)  # dropout acts three times in each layer

    def attend(self, query: Tensor, memory: Tensor, allowed: Tensor | None) -> Tensor:
        """Queries [B, T, H] on a memory [B, S, 2H] of keys and values."""
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (query, *memory.chunk(2, 2))
        )
        return F.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)

    def forward(
        self, x: Tensor, past: Tensor, regions: Tensor, mask: Tensor | None, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        query, memory = layout.pad(self.to_self(x)).tensor_split([x.size(-1)], 2)
        memory = torch.cat([past, memory], 1)
        causal = x.new_ones(query.size(1), memory.size(1), dtype=torch.bool).tril(past.size(1))
        x = x + self.dropout(self.from_self(layout.unpad(self.attend(query, memory, causal))))
        seen = self.attend(layout.pad(self.to_regions(x)), regions, mask)
        x = x + self.dropout(self.from_regions(layout.unpad(seen)))
        return x + self.dropout(self.feed_forward(x)), memory


@register_decoder("fsic_transformer", TransformerSettings)
class Transformer(LayeredDecoder):
    def __init__(
        self, settings: TransformerSettings, vocabulary_size: int, feature_size: int
    ) -> None:
        super().__init__()
        width = settings.width
        if width % settings.heads or width % 2:
            raise InputError(f"--width {width} must be even and divide by --heads {settings.heads}")
        self.projection = nn.Linear(feature_size, width)
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, vocabulary_size)

    def start_projected(self, projected: Tensor, mask: Tensor | None) -> State:
        state = {} if mask is None else {"mask": mask[:, None, None]}
        for i, layer in enumerate(self.layers):
            state[f"regions{i}"] = regions = layer.get_submodule("region_memory")(projected)
            state[f"past{i}"] = regions.new_zeros(len(regions), 0, regions.size(2))
        return state

    def embed(self, tokens: Tensor, offset: int) -> Tensor:
        half = self.embedding.embedding_dim // 2
        rates = 1e4 ** (-torch.arange(half, device=tokens.device) / half)
        angles = (
            torch.arange(offset, offset + tokens.size(1), device=tokens.device)[:, None] * rates
        )
        return self.embedding(tokens) + torch.cat([angles.sin(), angles.cos()], 1)

    def run(self, x: Tensor, state: State, layout: Layout) -> tuple[Tensor, State]:
        caches = {}
        for i, layer in enumerate(self.layers):
            past, regions = state[f"past{i}"], state[f"regions{i}"]
            x, caches[f"past{i}"] = layer(x, past, regions, state.get("mask"), layout)
        return self.norm(x), state | caches

    def hidden(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self.run(self.embed(tokens, state["past0"].size(1)), state, Layout())

    def reader(self, captions: Packed) -> Reader:
        embedded = captions.tokens_of(self.embed(captions.inputs, 0))
        return lambda state: self.run(embedded, state, layout_of(captions))[0]

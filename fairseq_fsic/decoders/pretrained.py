"""A LoRA adapter on a frozen vision-language model. The features are its vision tower's tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_fsic.core.batches import Packed
from fairseq_fsic.core.decoder import SHARED, Decoder, Reader, State
from fairseq_fsic.decoders.registry import DecoderSettings, register_decoder
from fairseq_fsic.decoders.transformer import Layout, layout_of
from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.pretrained.attention import Seating, over_captions, over_prefix
from fairseq_fsic.pretrained.families import ARCH, DEFAULT_MODEL
from fairseq_fsic.pretrained.frozen import frozen_model
from fairseq_fsic.settings import PRECISIONS, setting


@dataclass
class PretrainedSettings(DecoderSettings):
    pretrained_model: str = setting(
        DEFAULT_MODEL, "the frozen model's name on the hub, or its folder"
    )
    pretrained_revision: str = setting(
        "", "the frozen model's commit on the hub; by default the latest"
    )
    pretrained_precision: str = setting(
        "auto",
        "the frozen model's precision; auto is bf16 on CPUs that are faster in it",
        choices=PRECISIONS,
    )
    lora_rank: int = setting(8, "rank of the adapters", least=1, most=1024)

    @property
    def source(self) -> Source:
        return Source.find(self.pretrained_model, self.pretrained_revision or None)


@register_decoder(ARCH, PretrainedSettings)
class Pretrained(Decoder):
    """Its sizes are the frozen model's, whatever it is given."""

    def __init__(
        self, settings: PretrainedSettings, vocabulary_size: int, feature_size: int
    ) -> None:
        super().__init__()
        self.frozen = frozen_model(
            settings.source, settings.lora_rank, settings.pretrained_precision
        )
        self.vocabulary_size, self.feature_size = self.frozen.head.weight.shape
        self.adapter = nn.ParameterList(map(torch.zeros, self.frozen.shapes.values()))
        for name, weight in zip(self.frozen.shapes, self.adapter, strict=True):
            if "lora_A" in name:  # as peft starts it; B stays 0
                nn.init.kaiming_uniform_(weight, a=5**0.5)

    def start(self, features: Tensor, mask: Tensor | None) -> State:
        frozen, count = self.frozen, len(features)
        frozen.move_to(features.device)
        before, after = (
            frozen.embed(ids).expand(count, -1, -1) for ids in (frozen.before, frozen.after)
        )
        prefix = torch.cat([before, features.to(frozen.dtype), after], 1)
        real = prefix.new_ones(prefix.shape[:2], dtype=torch.bool)
        if mask is not None:
            real[:, before.size(1) : before.size(1) + mask.size(1)] = mask
        state = {"image": torch.arange(count, device=real.device), "real": real}

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            state[f"prefix{layer}{SHARED}"] = kept = memory.permute(0, 2, 3, 1, 4).contiguous()
            state[f"past{layer}"] = kept[..., :0, :]
            return over_prefix(query, memory, real)

        frozen.run(list(self.adapter.parameters()), prefix, real.cumsum(1) - 1, attend)
        return state

    def hidden(self, tokens: Tensor, state: State, layout: Layout) -> tuple[Tensor, State]:
        """The layers see one long row of tokens, which `layout` regroups for attention."""
        frozen, after = self.frozen, dict(state)
        seating = Seating(state["image"], len(state[f"prefix0{SHARED}"]))
        steps = torch.arange(tokens.size(1), device=tokens.device) + state["past0"].size(3)
        positions = state["real"].sum(1, keepdim=True) + steps

        def attend(layer: int, query: Tensor, memory: Tensor) -> Tensor:
            latest = layout.pad(memory[0]).permute(0, 2, 3, 1, 4)
            own = after[f"past{layer}"] = torch.cat([state[f"past{layer}"], latest], 3)
            prefix = state[f"prefix{layer}{SHARED}"]
            mixed = over_captions(layout.pad(query[0]), own, prefix, state["real"], seating)
            return layout.unpad(mixed)[None]

        embedded = frozen.embed(frozen.reads[layout.unpad(tokens)])
        rows = frozen.run(
            list(self.adapter.parameters()), embedded[None], layout.unpad(positions)[None], attend
        )
        return rows[0], after

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        whole = Layout(lambda x: x.unflatten(0, tokens.shape), lambda x: x.flatten(0, 1))
        rows, state = self.hidden(tokens, state, whole)
        return whole.pad(self.frozen.head(rows)), state

    def head(self) -> nn.Module:
        return self.frozen.head

    def reader(self, captions: Packed) -> Reader:
        return lambda state: self.hidden(captions.inputs, state, layout_of(captions))[0]

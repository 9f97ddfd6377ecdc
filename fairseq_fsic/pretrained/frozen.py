"""The one frozen language model, which every student and teacher runs with its own adapter."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.encoders.hub import Source, quiet_transformers
from fairseq_fsic.hardware.devices import dtype_for
from fairseq_fsic.hardware.products import Linear, use_fast_products
from fairseq_fsic.pretrained import attention
from fairseq_fsic.pretrained.families import family_of, load_model
from fairseq_fsic.pretrained.vocabulary import vocabulary_of

LORA_SCALE = 2


def lora_config(rank: int, **more: Any) -> Any:
    from peft import LoraConfig

    more.setdefault("target_modules", "all-linear")
    return LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, **more)


class _Adapted(nn.Module):
    """Stands in for one of peft's layers, and computes the same in half the operations."""

    def __init__(self, base: nn.Module, adapter: list[Tensor], place: int) -> None:
        super().__init__()
        self.base, self.adapter, self.place = base, adapter, place

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        y = self.base(rows)
        down, up = self.adapter[self.place], self.adapter[self.place + 1]
        y.addmm_(F.linear(rows, down), up.T.to(y.dtype), alpha=LORA_SCALE)
        return y.unflatten(0, x.shape[:-1])


class FrozenModel:
    """Not a module, so that no member saves, copies or averages it."""

    def __init__(self, source: Source, rank: int, precision: str) -> None:
        from peft import inject_adapter_in_model

        self.precision, self.device = precision, torch.device("cpu")
        self.dtype = dtype_for(precision, self.device)
        whole, vocabulary = load_model(source, self.dtype), vocabulary_of(source)
        self.body = whole.get_submodule(family_of(source).language_model)
        quiet_transformers().AttentionInterface.register(attention.NAME, attention.attention)
        self.body.set_attn_implementation(attention.NAME)
        with torch.random.fork_rng(devices=[]):  # a cached model must leave the same random state
            inject_adapter_in_model(lora_config(rank), self.body)
        self.shapes = {name: p.shape for name, p in self.body.named_parameters() if "lora_" in name}
        self.adapter: list[Tensor] = []  # that of the member who is running
        for place, name in list(enumerate(self.shapes))[::2]:  # each layer has an A and a B
            path = name.partition(".lora_A")[0]
            self.body.set_submodule(
                path, _Adapted(self.body.get_submodule(path).base_layer, self.adapter, place)
            )
        use_fast_products(self.body.requires_grad_(False))

        output = whole.get_output_embeddings().weight[vocabulary.writes]
        self.head = Linear(output.size(1), len(output), bias=False, device="meta")
        self.head.weight = nn.Parameter(output, requires_grad=False)
        self.reads, prompt = torch.tensor(vocabulary.reads), torch.tensor(vocabulary.prompt[:-1])
        image = prompt.eq(vocabulary.image_token).nonzero()[:, 0]
        self.before, self.after = prompt[: image[0]], prompt[image[-1] + 1 :]
        self.embed = self.body.get_input_embeddings()

    def __deepcopy__(self, memo: object) -> "FrozenModel":
        return self

    def move_to(self, device: torch.device) -> None:
        if device == self.device:
            return
        self.device, self.dtype = device, dtype_for(self.precision, device)
        for module in (self.body, self.head):
            # Only the weights change precision: the rotary frequencies must stay in float32.
            module.to(device)._apply(
                lambda t: t.to(self.dtype) if isinstance(t, nn.Parameter) else t
            )
        self.reads, self.before, self.after = (
            t.to(device) for t in (self.reads, self.before, self.after)
        )

    def run(
        self, adapter: list[Tensor], embedded: Tensor, positions: Tensor, attend: attention.Attend
    ) -> Tensor:
        """The last hidden states, [B, T, D] like `embedded`. `adapter` follows `shapes`."""
        self.adapter[:] = (weight.to(self.dtype) for weight in adapter)
        return self.body(
            inputs_embeds=embedded, position_ids=positions, use_cache=False, attend=attend
        ).last_hidden_state


@lru_cache(maxsize=1)
def frozen_model(source: Source, rank: int, precision: str) -> FrozenModel:
    return FrozenModel(source, rank, precision)

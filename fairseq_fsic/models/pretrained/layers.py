"""The layers of Llama's family on one long row of tokens, in few and large operations."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fairseq_fsic.kernels.devices import TURN
from fairseq_fsic.kernels.products import in_cached_parts
from fairseq_fsic.models.ensemble import widen
from fairseq_fsic.models.pretrained.frozen import Adapted, FrozenModel

# Given a layer's number, queries [N, H, d] and keys with values [N, 2, G, d]: [N, H, d].
# H query heads share G heads of keys and values.
Attend = Callable[[int, Tensor, Tensor], Tensor]


class Layers:
    def __init__(self, frozen: FrozenModel) -> None:
        self.frozen, self.body = frozen, frozen.body
        with TURN:
            self.to_heads = [
                Adapted.joined(own.q_proj, own.k_proj, own.v_proj)
                for own in (layer.self_attn for layer in self.body.layers)
            ]
            self.to_gates = [
                Adapted.joined(layer.mlp.gate_proj, layer.mlp.up_proj) for layer in self.body.layers
            ]

    def __call__(
        self, adapter: Sequence[Tensor], x: Tensor, positions: Tensor, attend: Attend
    ) -> Tensor:
        """The last hidden states [N, D] of embedded tokens [N, D] at these positions [N]."""
        heads, groups = self.body.config.num_attention_heads, self.body.config.num_key_value_heads
        cos, sin = (part[0, :, None] for part in self.body.rotary_emb(x, positions[None]))
        half = cos.size(2) // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], 2)

        def through(i: int, x: Tensor) -> Tensor:
            layer = self.body.layers[i]
            own = layer.self_attn
            found = self.to_heads[i](layer.input_layernorm(x)).unflatten(1, (-1, 2 * half))
            turned, value = widen(found).split([heads + groups, groups], 1)
            turned = (turned * cos).addcmul_(turned.roll(half, 2), sin)
            query, key = turned.split([heads, groups], 1)
            query, memory = query * own.scaling, torch.stack([key, value], 1)
            if self.frozen.int8:  # beside 8 bits, attention loses nothing in bf16
                query, memory = query.to(found.dtype), memory.to(found.dtype)
            mixed = attend(i, query, memory)
            x = x + own.o_proj(mixed.flatten(1).to(found.dtype))
            return in_cached_parts(partial(self._feed_forward, i), x)

        with self.frozen.adapted(adapter):
            for i in range(len(self.body.layers)):
                x = self.frozen.checkpointed(through, i, x)
        return self.body.norm(x)

    def _feed_forward(self, i: int, x: Tensor) -> Tensor:
        layer = self.body.layers[i]
        gate, up = self.to_gates[i](layer.post_attention_layernorm(x)).chunk(2, 1)
        return x + layer.mlp.down_proj(layer.mlp.act_fn(gate) * up)

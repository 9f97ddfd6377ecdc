"""SigLIP's Transformer block for inference. SmolVLM's vision tower is made of the same."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.kernels import int8
from fairseq_fsic.kernels.products import AMX, ONEDNN_BF16, WIDE, in_cached_parts, laid_out, softmax

ACTIVATION = "gelu_pytorch_tanh"  # as transformers' configurations name it
Weights = Mapping[str, Tensor]


class Dense(nn.Module):
    """A frozen linear layer, and perhaps a GELU. oneDNN does both in one pass."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> None:
        super().__init__()
        self.gelu, self.packed = gelu, False
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.rounded: int8.Product | None = None

    def quantize(self) -> None:
        self.rounded = int8.Product.in_place_of(self.weight, self.bias)
        del self.weight

    def pack(self) -> None:
        """Lay the weights out for this processor. They can then no longer be moved or cast."""
        pays = WIDE if self.weight.dtype == torch.float32 else ONEDNN_BF16
        if pays and self.weight.is_cpu and not self.packed:
            self.weight = laid_out(self.weight)
            self.packed = True

    def forward(self, x: Tensor) -> Tensor:
        if self.rounded:  # the exact GELU is within 8 bits of the tanh form, and quicker
            return torch.ops.aten.gelu_(self.rounded(x)) if self.gelu else self.rounded(x)
        if self.packed:
            after, kind = ("gelu", "tanh") if self.gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, after, [], kind)
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x, approximate="tanh") if self.gelu else x


def within(weights: Weights, prefix: str) -> Weights:
    return {
        name[len(prefix) + 1 :]: w for name, w in weights.items() if name.startswith(f"{prefix}.")
    }


def dense(weights: Weights, *names: str, gelu: bool = False) -> Dense:
    """Several names give one layer with their outputs side by side."""
    parts = ([weights[f"{name}.{kind}"] for name in names] for kind in ("weight", "bias"))
    weight, bias = (torch.cat(part) if len(part) > 1 else part[0] for part in parts)
    return Dense(weight, bias, gelu)


def layer_norm(weights: Weights, name: str, eps: float) -> nn.LayerNorm:
    norm = nn.LayerNorm(len(weights[f"{name}.weight"]), eps)
    norm.load_state_dict(within(weights, name), assign=True)
    return norm


def feed_forward(weights: Weights, norm: str, eps: float) -> nn.Module:
    return nn.Sequential(
        layer_norm(weights, norm, eps),
        dense(weights, "mlp.fc1", gelu=True),
        dense(weights, "mlp.fc2"),
    )


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Unmasked attention on [B, T, D]."""
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if AMX or not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    # Without AMX, the fused kernel gains nothing from bf16. These pieces stay in the cache.
    shape, count = query.shape, max(1, 2**19 // (query.size(2) * key.size(2)))
    parts = (x.flatten(0, 1).split(count) for x in (query * shape[3] ** -0.5, key, value))
    mixed = torch.cat([_weights(q, k) @ v for q, k, v in zip(*parts, strict=True)])
    return mixed.view(shape).transpose(1, 2).flatten(2)


def _weights(query: Tensor, key: Tensor) -> Tensor:
    """Of some heads, [H, T, T]. The scores of a single one need never leave oneDNN."""
    if ONEDNN_BF16 and len(query) == 1:
        return F.linear(query.to_mkldnn(), key[0].to_mkldnn()).softmax(2).to_dense()
    return softmax(query @ key.mT)


class Block(nn.Module):
    def __init__(self, weights: Weights, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = layer_norm(weights, "layer_norm1", eps)
        self.before = dense(weights, *(f"self_attn.{part}_proj" for part in "qkv"))
        self.after = dense(weights, "self_attn.out_proj")
        self.feed_forward = feed_forward(weights, "layer_norm2", eps)

    def forward(self, x: Tensor, *mask: Any, last: bool = False, **unused: Any) -> Tensor:
        """[B, T, D], or with `last` only the last position. No position may be masked."""
        return in_cached_parts(partial(self._through, last=last), x)

    def _through(self, x: Tensor, last: bool) -> Tensor:
        x = x.contiguous()  # patches come transposed, and every sum below would stay so
        query, key, value = self.before(self.norm(x)).chunk(3, 2)
        if last:
            x, query = x[:, -1:], query[:, -1:]
        x = x + self.after(attend(query, key, value, self.heads))
        return x + self.feed_forward(x)


def pack_layers(model: nn.Module, quantize: bool = False) -> None:
    for module in model.modules():
        if isinstance(module, Dense):
            (module.quantize if quantize else module.pack)()
    return_freed_memory()

"""Matrix products in 8 bits, for processors that have instructions for them but none for bf16."""

from typing import Any

import torch
from torch import Tensor, nn

# Without these instructions, torch's product is a plain loop.
SUPPORTED = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get(
    "avx512_vnni", False
)
LARGEST = 127


def quantized(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[N, K] in 8 bits, and the scales [N, 1]. One for each row, as a few patches are huge."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = largest.clamp_min_(1e-20) / LARGEST
    return (rows / scales).round_().to(torch.int8), scales


def product(x: Tensor, weight: Tensor, weight_scales: Tensor, bias: Tensor | None) -> Tensor:
    """About x @ weight.T + bias, for a `quantized` weight."""
    y = _times(x.flatten(0, -2), weight.T).mul_(weight_scales.T)
    return (y if bias is None else y.add_(bias)).unflatten(0, x.shape[:-1])


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    rows, scales = quantized(rows)
    whole = torch._int_mm(rows, matrix)
    return whole.view(torch.float32).copy_(whole).mul_(scales)


class Int8Linear(nn.Module):
    """A frozen linear layer. With `exact_gradient`, it keeps its float32 weight for that."""

    def __init__(self, layer: nn.Linear, exact_gradient: bool = False) -> None:
        super().__init__()
        self.rounded, self.scales = quantized(layer.weight)
        self.out_features, self.bias = layer.out_features, layer.bias
        self.exact = layer.weight.detach() if exact_gradient else None

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Int8Linear) -> Tensor:
        ctx.layer = layer
        # Detached, as autograd forbids changing a custom function's view in place.
        return product(x.float(), layer.rounded, layer.scales, layer.bias).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        if layer.exact is not None:
            return gradient @ layer.exact, None
        rows = _times(gradient.flatten(0, -2) * layer.scales.T, layer.rounded)
        return rows.unflatten(0, gradient.shape[:-1]), None

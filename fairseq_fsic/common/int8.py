"""Matrix products in 8 bits, for x86 processors that have no instructions for bf16."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.common.allocator import return_freed_memory

_CPU = torch.cpu.get_capabilities() if torch.backends.mkldnn.is_available() else {}
SUPPORTED = _CPU.get("avx2", False)  # for `LaidOut`
VNNI = _CPU.get("avx512_vnni", False)  # without it, `Int8Linear` would be a plain loop
LARGEST, ZERO = 127, 128


def quantized(rows: Tensor, limit: int = LARGEST) -> tuple[Tensor, Tensor]:
    """[N, K] in 8 bits, and the scales [N, 1]. One for each row, as a few patches are huge."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = largest.clamp_min_(1e-20) / limit
    return (rows / scales).round_().to(torch.int8), scales


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """About rows @ matrix, for a matrix in 8 bits."""
    rows, scales = quantized(rows)
    whole = torch._int_mm(rows, matrix)
    return whole.view(torch.float32).copy_(whole).mul_(scales)


class LaidOut:
    """A layer for inputs of few shapes, as oneDNN compiles a kernel for each. No gradient."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        # AVX2 adds two products in 16 bits, which only weights of 7 bits cannot overflow.
        rounded, scales = quantized(weight.float(), LARGEST if VNNI else LARGEST // 2)
        packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.weight = packed, scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self.bias = bias.float().clone()

    def __call__(self, x: Tensor) -> Tensor:
        rows, scales = quantized(x.flatten(0, -2))
        unsigned = rows.view(torch.uint8).bitwise_xor_(ZERO)  # for signed ones it has only a loop
        y = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, *self.weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, y, scales, out=y).unflatten(0, x.shape[:-1])


class Int8Linear(nn.Module):
    """A frozen linear layer. With `exact_gradient`, it keeps its whole weight for that."""

    def __init__(self, layer: nn.Linear, exact_gradient: bool = False) -> None:
        super().__init__()
        self.weight, self.scales = quantized(layer.weight.float())
        self.out_features, self.bias = len(layer.weight), layer.bias
        self.exact = layer.weight.detach() if exact_gradient else None

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)


def own_the_rest(model: nn.Module) -> None:
    """What was not rounded is copied, or it would keep the whole file of weights in memory."""
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            weight.data = weight.data.clone()
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.clone())
    return_freed_memory()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Int8Linear) -> Tensor:
        ctx.layer = layer
        y = product(x.float().flatten(0, -2), layer.weight.T).mul_(layer.scales.T)
        y = y if layer.bias is None else y.add_(layer.bias)
        # Detached, as autograd forbids changing a custom function's view in place.
        return y.unflatten(0, x.shape[:-1]).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        if layer.exact is not None:
            return gradient @ layer.exact.float(), None
        rows = product(gradient.flatten(0, -2) * layer.scales.T, layer.weight)
        return rows.unflatten(0, gradient.shape[:-1]), None

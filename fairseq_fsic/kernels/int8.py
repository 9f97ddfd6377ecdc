"""Matrix products in 8 bits, for x86 processors. All else keeps its own precision."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.common.allocator import return_freed_memory
from fairseq_fsic.kernels.products import AMX, padded_rows

_CPU = torch.cpu.get_capabilities() if torch.backends.mkldnn.is_available() else {}
SUPPORTED = _CPU.get("avx2", False)
VNNI = _CPU.get("avx512_vnni", False)
LARGEST, ZERO = 127, 128
CACHED_ROWS = 128  # of a weight, which stay in the cache while they are rounded


def pays(precision: str, device: torch.device) -> bool:
    """Unless a precision was named. Intel's matrix units are quick in bf16, and were not timed."""
    return (precision, device.type) == ("auto", "cpu") and SUPPORTED and not AMX


def quantized(rows: Tensor, limit: int = LARGEST) -> tuple[Tensor, Tensor]:
    """[N, K] in 8 bits, and the scales [N, 1]. One for each row, as a few patches are huge."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = largest.clamp_min_(1e-20) / limit
    return (rows / scales).round_().to(torch.int8), scales


def rounded_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    # Without VNNI, two products are added in 16 bits, which only weights of 7 bits cannot overflow.
    limit = LARGEST if VNNI else LARGEST // 2
    parts = (quantized(rows.float(), limit) for rows in weight.split(CACHED_ROWS))
    values, scales = zip(*parts, strict=True)
    return torch.cat(values), torch.cat(scales)


class LaidOut:
    """Gives about x @ (weight * scales).T + bias, with no gradient."""

    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor | None = None) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weight.contiguous(), None)
        self.weight = packed, scales[:, 0].float(), torch.zeros(len(scales), dtype=torch.long)
        self.bias = None if bias is None else bias.float().clone()

    def __call__(self, x: Tensor) -> Tensor:
        rows, scales = quantized(x.float().flatten(0, -2))
        unsigned = rows.view(torch.uint8).bitwise_xor_(ZERO)  # for signed ones it has only a loop
        unsigned = padded_rows(unsigned)
        y = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, *self.weight, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(rows)]
        y = y.mul_(scales) if self.bias is None else torch.addcmul(self.bias, y, scales, out=y)
        return y.to(x.dtype).unflatten(0, x.shape[:-1])


class Int8Linear(nn.Module):
    """A frozen linear layer. With `exact_gradient`, it keeps its whole weight for that."""

    def __init__(self, layer: nn.Linear, exact_gradient: bool = False) -> None:
        super().__init__()
        self.weight, self.scales = rounded_weight(layer.weight)
        self.out_features, self.bias = len(layer.weight), layer.bias
        self.exact = layer.weight.detach() if exact_gradient else None

    def __getstate__(self) -> dict[str, Any]:
        """A copy may get other weights, so it lays them out for itself."""
        return {k: v for k, v in vars(self).items() if not isinstance(v, LaidOut)}

    @cached_property
    def to_output(self) -> LaidOut:
        return LaidOut(self.weight, self.scales, self.bias)

    @cached_property
    def to_input(self) -> LaidOut:
        return LaidOut(self.weight.T, torch.ones(self.weight.size(1), 1))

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
        # Detached, as autograd forbids changing a custom function's view in place.
        return layer.to_output(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        if layer.exact is not None:
            return gradient @ layer.exact.to(gradient.dtype), None
        return layer.to_input(gradient * layer.scales[:, 0]).to(gradient.dtype), None

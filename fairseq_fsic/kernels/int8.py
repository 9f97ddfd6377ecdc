"""Matrix products in 8 bits, for x86 processors. All else keeps its own precision."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_fsic.common.allocator import discard
from fairseq_fsic.kernels.products import AMX, padded_rows

_CPU = torch.cpu.get_capabilities() if torch.backends.mkldnn.is_available() else {}
SUPPORTED = _CPU.get("avx2", False)
VNNI = _CPU.get("avx512_vnni", False)
LARGEST, ZERO = 127, 128
CACHED_ROWS = 128  # of a weight, which stay in the cache while they are rounded
# Laying a weight out for oneDNN takes as long as it then saves in about so many products.
LAID_OUT_AFTER = 128


def pays(precision: str, device: torch.device) -> bool:
    """Unless a precision was named. Intel's matrix units are quick in bf16, and were not timed."""
    return (precision, device.type) == ("auto", "cpu") and SUPPORTED and not AMX


def quantized(rows: Tensor, limit: int = LARGEST) -> tuple[Tensor, Tensor]:
    """[N, K] in 8 bits, and the scales [N, 1]. One for each row, as a few patches are huge."""
    wide = rows.to(torch.float32, copy=True)
    largest = torch.maximum(wide.amax(1, keepdim=True), -wide.amin(1, keepdim=True))
    scales = largest.clamp_min_(1e-20) / limit
    return wide.div_(scales).round_().to(torch.int8), scales


def rounded_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's [N, K] as [K, N] in 8 bits, which oneDNN reads fastest, and the scales [N]."""
    # Without VNNI, two products are added in 16 bits, which only weights of 7 bits cannot overflow.
    limit = LARGEST if VNNI else LARGEST // 2
    parts = (quantized(rows, limit) for rows in weight.split(CACHED_ROWS))
    values, scales = zip(*((rows.T.contiguous(), scales) for rows, scales in parts), strict=True)
    return torch.cat(values, 1), torch.cat(scales)[:, 0]


class Product:
    """Gives about x @ (weight * scales) + bias, with no gradient."""

    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.scales, self.uses = weight, scales, 0
        self.zeros = torch.zeros(len(scales), dtype=torch.long)
        self.bias = None if bias is None else bias.clone()

    @classmethod
    def in_place_of(cls, weight: Tensor, bias: Tensor | None) -> "Product":
        """Of a linear layer, whose weight is spoiled: its memory is given back."""
        product = cls(*rounded_weight(weight), bias)
        if weight.is_contiguous():
            discard(weight.data_ptr(), weight.nbytes)
        return product

    def __call__(self, x: Tensor) -> Tensor:
        self.uses += 1
        if self.uses == 1:  # and no sooner, as many products are joined before any use
            self.weight = self.weight.contiguous().to_mkldnn()
        if self.uses == LAID_OUT_AFTER:  # the sums are whole numbers, so no result changes
            by_output = self.weight.to_dense().T.contiguous()  # oneDNN ignores strides
            self.weight = torch.ops.onednn.qlinear_prepack(by_output, None)
        rows, scales = quantized(x.flatten(0, -2))
        unsigned = rows.view(torch.uint8).bitwise_xor_(ZERO)  # for signed ones it has only a loop
        weight = (self.weight, self.scales, self.zeros)
        y = torch.ops.onednn.qlinear_pointwise(
            padded_rows(unsigned), 1.0, ZERO, *weight, None, 1.0, 0, x.dtype, "none", [], ""
        )[: len(rows)]
        if self.bias is None:
            y.mul_(scales.to(y.dtype))
        else:
            torch.addcmul(self.bias.to(y.dtype), y, scales.to(y.dtype), out=y)
        return y.unflatten(0, x.shape[:-1])

    @cached_property
    def transposed(self) -> "Product":
        """Without the scales."""
        return Product(self.weight.to_dense().T, torch.ones(self.weight.size(0)))


class Int8Linear(nn.Module):
    """A frozen linear layer."""

    def __init__(self, to_output: Product) -> None:
        super().__init__()
        self.to_output = to_output
        self.out_features, self.columns = len(to_output.scales), slice(None)

    @classmethod
    def joined(cls, parts: Sequence["Int8Linear"]) -> "Int8Linear":
        """Their outputs side by side. Each part then takes its own columns of the whole."""
        products = [part.to_output for part in parts]
        biases = [one.bias for one in products if one.bias is not None]
        whole = Product(
            torch.cat([one.weight.to_dense() for one in products], 1),
            torch.cat([one.scales for one in products]),
            torch.cat(biases) if biases else None,
        )
        start = 0
        for part in parts:
            part.to_output, part.columns = whole, slice(start, start + part.out_features)
            start += part.out_features
        return cls(whole)

    def forward(self, x: Tensor) -> Tensor:
        return _WithGradient.apply(x, self)[..., self.columns]

    def to_input(self, gradient: Tensor) -> Tensor:
        return self.to_output.transposed(gradient * self.to_output.scales).to(gradient.dtype)


class Int8Head(Int8Linear):
    """An output layer. In 8 bits, the gradient of all the unlikely tokens would round to zero."""

    _wide: Tensor | None = None

    def to_input(self, gradient: Tensor) -> Tensor:
        if self._wide is None:
            product = self.to_output
            self._wide = product.weight.to_dense().to(gradient.dtype).mul_(product.scales)
        return gradient @ self._wide.T.to(gradient.dtype)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Int8Linear) -> Tensor:
        ctx.layer = layer
        # Detached, as autograd forbids changing a custom function's view in place.
        return layer.to_output(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.to_input(gradient), None

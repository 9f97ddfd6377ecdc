"""Matrix products through oneDNN. On AMD processors, torch's default MKL runs at half its rate."""

import platform
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
# On Intel's own processors MKL is as fast, and for a recurrent step's products three times faster.
# Not chosen by timing, which could differ after a resume and so change the rounding.
AVOID_MKL = ONEDNN and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")
LEAST_WORK = 2**22  # multiplications; below this, oneDNN's set-up for a new shape costs more


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`."""
    if (
        AVOID_MKL
        and x.numel() * len(weight) >= LEAST_WORK
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")  # bf16 goes to oneDNN by itself
        and not torch.compiler.is_compiling()
    ):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return onednn_product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        to_x, to_weight, to_bias = ctx.needs_input_grad
        rows = gradient.flatten(0, -2).contiguous()
        return (
            onednn_product(gradient, weight.T) if to_x else None,
            # oneDNN copies a transposed first factor, so that had better be the small one.
            onednn_product(x.flatten(0, -2).T, rows.T).T if to_weight else None,
            rows.sum(0) if to_bias else None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_fast_products(model: nn.Module) -> None:
    """In place, for all the plain linear layers of a model."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear

"""Matrix products through oneDNN. On AMD processors, torch's default MKL runs at half its rate."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
# On Intel's own processors MKL is as fast, and for a recurrent step's products three times faster.
# Not chosen by timing, which could differ after a resume and so change the rounding.
AVOID_MKL = ONEDNN and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")
LEAST_WORK = 2**22  # multiplications; below this, a call of oneDNN costs more than it saves

Uses = dict[int, tuple[Tensor, Tensor]]  # for each use of a weight, its input and output gradient


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`."""
    if _suits(x, weight) and x.numel() * len(weight) >= LEAST_WORK:
        return _Linear.apply(x, weight, bias, None)
    return F.linear(x, weight, bias)


def dot_products(keys: Tensor, queries: Tensor) -> Tensor:
    """[queries, keys], without a gradient, for keys that are too many to copy."""
    return onednn_product(keys, queries).T if _suits(keys, queries) else queries @ keys.T


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def usual_rows(count: int) -> int:
    """Rounded up to one of few sizes: oneDNN compiles, and keeps, a kernel for each new shape."""
    step = 2 ** max(0, count.bit_length() - 5)
    return -(-count // step) * step


def _suits(x: Tensor, weight: Tensor) -> bool:
    return (
        AVOID_MKL
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")  # bf16 goes to oneDNN by itself
        and not torch.compiler.is_compiling()
    )


def _padded(x: Tensor) -> Tensor:
    rows = x.reshape(-1, x.size(-1))
    missing = usual_rows(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(missing, rows.size(1))]) if missing else rows


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
    product = onednn_product if rows.numel() * len(weight) >= LEAST_WORK else F.linear
    shape = like.shape[:-1]
    # Detached, as autograd forbids changing a custom function's view in place.
    return product(rows, weight, bias)[: shape.numel()].view(*shape, -1).detach()


def _to_weight(rows: Tensor, gradient: Tensor) -> Tensor:
    # oneDNN copies a transposed first factor, so that had better be the small one.
    return onednn_product(rows.T, gradient.contiguous().T).T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, uses: Uses | None
    ) -> Tensor:
        rows, ctx.uses = _padded(x), uses
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        to_x, to_weight, to_bias, _ = ctx.needs_input_grad
        padded = _padded(gradient)
        if ctx.uses is not None:
            ctx.uses[id(ctx)], to_weight = (rows.detach(), padded), False
        return (
            _product(padded, weight.T, None, gradient) if to_x else None,
            _to_weight(rows, padded) if to_weight else None,
            padded.sum(0) if to_bias else None,
            None,
        )


class _AllUses(torch.autograd.Function):
    """Stands between a weight and its uses, so autograd comes here after the last of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.detach()

    @staticmethod
    def backward(ctx: Any, nothing: None) -> tuple[Tensor, None]:
        rows, gradient = (_padded(torch.cat(part)) for part in zip(*ctx.uses.values(), strict=True))
        ctx.uses.clear()
        return _to_weight(rows, gradient), None


class Linear(nn.Linear):
    shared: tuple[Tensor, Uses] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.shared and _suits(input, self.weight):
            return _Linear.apply(input, self.shared[0], self.bias, self.shared[1])
        return linear(input, self.weight, self.bias)


@contextmanager
def one_gradient_product(model: nn.Module) -> Iterator[None]:
    """A layer that runs at each time step gets its weight's gradient in one large product."""
    layers = [m for m in model.modules() if isinstance(m, Linear) and m.weight.requires_grad]
    for layer in layers if AVOID_MKL and torch.is_grad_enabled() else ():
        uses: Uses = {}
        layer.shared = (_AllUses.apply(layer.weight, uses), uses)
    try:
        yield
    finally:
        for layer in layers:
            layer.shared = None


def use_fast_products(model: nn.Module) -> None:
    """In place, for all the plain linear layers of a model."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear

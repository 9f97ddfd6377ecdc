"""Matrix products through oneDNN, for AMD's AVX-512: torch's default MKL runs at half its rate."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_CPU = torch.cpu.get_capabilities()
WIDE = ONEDNN and _CPU.get("avx512_f", False)  # with AVX2 alone, MKL is the faster by a tenth
# On Intel's own processors MKL is as fast, and for a recurrent step's products three times faster.
# Not chosen by timing, which could differ after a resume and so change the rounding.
AVOID_MKL = WIDE and "Intel" not in _CPU.get("cpu_name", "")
AMX = _CPU.get("amx_bf16", False)  # Intel's matrix units
ONEDNN_BF16 = ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
LEAST_WORK = 2**22  # multiplications; below this, a call of oneDNN costs more than it saves
CACHED_TOKENS = 1600  # whose activations stay in a processor's cache

Uses = dict[int, tuple[Tensor, Tensor]]  # for each use of a weight, its input and output gradient


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`."""
    if _suits(x, weight) and _large(x, weight):
        return _Linear.apply(x, weight, bias, None)
    return F.linear(x, weight, bias)


def dot_products(keys: Tensor, queries: Tensor) -> Tensor:
    """[queries, keys], without a gradient, for keys that are too many to copy."""
    if _suits(keys, queries) and _large(keys, queries):
        return onednn_product(keys, queries).T
    return queries @ keys.T


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def laid_out(weight: Tensor) -> Tensor:
    """In the order in which oneDNN reads it. Otherwise each product begins by making this copy."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)


def softmax(scores: Tensor) -> Tensor:
    """Over the last dimension. In bf16, oneDNN takes half of torch's time."""
    if ONEDNN_BF16 and scores.is_cpu and scores.dtype == torch.bfloat16:
        return _Softmax.apply(scores)
    return scores.softmax(-1)


def in_cached_parts(work: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`work(x)` for tokens [B, ..., D], where it treats each of the B apart from the others."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return work(x)
    parts = x.split(max(1, CACHED_TOKENS // x.shape[1:-1].numel()))
    return torch.cat(list(map(work, parts))) if len(parts) > 1 else work(x)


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


def _large(x: Tensor, weight: Tensor) -> bool:
    return x.numel() * len(weight) >= LEAST_WORK


def padded_rows(x: Tensor) -> Tensor:
    rows = x.reshape(-1, x.size(-1))
    missing = usual_rows(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(missing, rows.size(1))]) if missing else rows


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
    product = onednn_product if weight.is_mkldnn or _large(rows, weight) else F.linear
    shape = like.shape[:-1]
    # Detached, as autograd forbids changing a custom function's view in place.
    return product(rows, weight, bias)[: shape.numel()].view(*shape, -1).detach()


def _to_weight(rows: Tensor, gradient: Tensor) -> Tensor:
    # oneDNN copies a transposed first factor, so that had better be the small one.
    return onednn_product(rows.T, gradient.contiguous().T).T


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        weights = scores.detach().to_mkldnn().softmax(-1).to_dense()
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (weights,) = ctx.saved_tensors
        return torch.ops.aten._softmax_backward_data(gradient, weights, -1, weights.dtype)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, uses: Uses | None
    ) -> Tensor:
        rows, ctx.uses = padded_rows(x), uses
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        to_x, to_weight, to_bias, _ = ctx.needs_input_grad
        padded = padded_rows(gradient)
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
        rows, gradient = (
            padded_rows(torch.cat(part)) for part in zip(*ctx.uses.values(), strict=True)
        )
        ctx.uses.clear()
        return _to_weight(rows, gradient), None


class _Layouts:
    """Of a weight that does not change. Each is made when it is first needed."""

    def __init__(self, weight: Tensor) -> None:
        self.forward = cache(lambda: laid_out(weight.detach()))
        self.backward = cache(lambda: laid_out(weight.detach().T))


class _FixedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layouts: _Layouts, bias: Tensor | None) -> Tensor:
        ctx.layouts = layouts
        return _product(padded_rows(x), layouts.forward(), bias, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(padded_rows(gradient), ctx.layouts.backward(), None, gradient), None, None


class Linear(nn.Linear):
    shared: tuple[Tensor, Uses] | None = None
    layouts: _Layouts | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.shared and _suits(input, self.weight):
            return _Linear.apply(input, self.shared[0], self.bias, self.shared[1])
        if self.layouts and _suits(input, self.weight) and _large(input, self.weight):
            return _FixedLinear.apply(input, self.layouts, self.bias)
        return linear(input, self.weight, self.bias)


def one_gradient_product(model: nn.Module) -> AbstractContextManager[None]:
    """A layer that runs at each time step gets its weight's gradient in one large product."""

    def share(weight: Tensor) -> tuple[Tensor, Uses] | None:
        uses: Uses = {}
        learns = weight.requires_grad and torch.is_grad_enabled()
        return (_AllUses.apply(weight, uses), uses) if learns else None

    return _lend([model], "shared", share)


def fixed_weights(models: Iterable[nn.Module]) -> AbstractContextManager[None]:
    """For many calls in which no weight of these models changes or needs a gradient."""
    return _lend(models, "layouts", _Layouts)


@contextmanager
def _lend(models: Iterable[nn.Module], name: str, make: Callable[[Tensor], Any]) -> Iterator[None]:
    modules = (module for model in models if AVOID_MKL for module in model.modules())
    layers = [module for module in modules if isinstance(module, Linear)]
    for layer in layers:
        setattr(layer, name, make(layer.weight))
    try:
        yield
    finally:
        for layer in layers:
            setattr(layer, name, None)


def use_fast_products(model: nn.Module) -> None:
    """In place, for all the plain linear layers of a model."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear

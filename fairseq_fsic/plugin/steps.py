"""Training steps under each of fairseq's ways to lower the precision."""

from typing import Any

import torch
from fairseq.optim import AMPOptimizer


def autocast_for(model: torch.nn.Module, optimizer: Any, bf16: bool) -> torch.autocast:
    weight = next(model.parameters())
    half = isinstance(optimizer, AMPOptimizer) or weight.dtype == torch.float16
    return torch.autocast(
        weight.device.type, torch.float16 if half else torch.bfloat16, half or bf16
    )


def take_step(optimizer: Any) -> bool:
    """False if the step was skipped, as its gradient overflowed."""
    if not isinstance(optimizer, AMPOptimizer):
        optimizer.step()
        return True
    # Clipping has unscaled the gradient. AMPOptimizer.step would do so again, as it shows the
    # scaler another object than it did then.
    before = optimizer.scaler.get_scale()
    optimizer.scaler.update()
    if optimizer.scaler.get_scale() < before:
        return False
    optimizer.fp32_optimizer.step()
    return True

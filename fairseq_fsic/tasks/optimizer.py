"""The optimiser `fsic_adam`: torch's fused Adam, as the paper's authors used it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import AMPOptimizer, FairseqOptimizer, register_optimizer
from omegaconf import II

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import read_settings, setting


@dataclass
class AdamSettings:
    weight_decay: float = setting(0.0, "strength of the weight decay", least=0)
    decay_style: str = setting(
        "coupled",
        "weight decay as L2 in the gradient, or as in AdamW",
        choices=("coupled", "decoupled"),
    )
    clip_value: float = setting(0.0, "clip each element of the gradient; 0 is off", least=0)
    beta2: float = setting(
        0.999, "Adam's decay of the squared gradient's mean", least=0, most=0.99999
    )


@dataclass
class AdamConfig(AdamSettings, FairseqDataclass):
    lr: list[float] = field(default=II("optimization.lr"))


@register_optimizer("fsic_adam", dataclass=AdamConfig)
class FsicAdam(FairseqOptimizer):
    def __init__(self, cfg: AdamConfig, params: Iterable[torch.nn.Parameter]) -> None:
        super().__init__(cfg)
        self.settings = read_settings(AdamSettings, cfg)
        self._optimizer = torch.optim.Adam(params, **self.optimizer_config, fused=True)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "betas": (0.9, self.settings.beta2),
            "weight_decay": self.settings.weight_decay,
            "decoupled_weight_decay": self.settings.decay_style == "decoupled",
        }

    @property
    def supports_flat_params(self) -> bool:
        return True

    @property
    def supports_memory_efficient_fp16(self) -> bool:
        raise InputError(
            "--memory-efficient-fp16 would keep Adam's averages in half precision, where they "
            "round to zero. Use --amp or --fp16"
        )

    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        self.multiply_grads(1 / scale)
        if self.settings.clip_value:
            torch.nn.utils.clip_grad_value_(self.params, self.settings.clip_value)
        self.optimizer.step(closure)

    def multiply_grads(self, c: Any) -> None:
        if torch.is_tensor(c) or c != 1:
            super().multiply_grads(c)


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

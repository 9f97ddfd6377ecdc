"""On a CPU, torch draws dropout's random numbers one at a time. Here a draw serves four values."""

import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < LEVELS):
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: input.numel()].view(input.shape)
        kept = levels.ge(dropped - LEVELS // 2).to(input.dtype)
        return input * kept.mul_(LEVELS / (LEVELS - dropped))

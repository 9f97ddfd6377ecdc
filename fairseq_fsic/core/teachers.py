"""Mean teachers (Eq. 3)."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_fsic.core.decoder import Decoder


class FullPrecision(nn.Module):
    """A module that follows its parent between devices, but not into half precision."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FullPrecision":
        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            narrowed = converted.element_size() < min(4, tensor.element_size())
            return tensor.to(converted.device) if narrowed else converted

        return super()._apply(convert, recurse)


class MeanTeachers(FullPrecision):
    """One moving average for each student. In half precision, small steps would round to zero."""

    def __init__(self, students: Iterable[Decoder]) -> None:
        super().__init__()
        self.members = nn.ModuleList(map(deepcopy, students)).requires_grad_(False)
        self.eval()

    def __iter__(self) -> Iterator[Decoder]:
        return cast(Iterator[Decoder], iter(self.members))

    def train(self, mode: bool = True) -> "MeanTeachers":
        return super().train(False)  # fairseq calls train() on the whole model at every step

    @contextmanager
    def dropout(self, enabled: bool) -> Iterator[None]:
        self.members.train(enabled)
        try:
            yield
        finally:
            self.members.eval()

    @torch.no_grad()
    def update(self, students: nn.ModuleList, alpha: float) -> None:
        averages: list[Tensor] = list(self.members.parameters())
        latest = [parameter.to(averages[0].dtype) for parameter in students.parameters()]
        torch._foreach_lerp_(averages, latest, 1 - alpha)
        for ours, theirs in zip(self.members.buffers(), students.buffers(), strict=True):
            ours.copy_(theirs)

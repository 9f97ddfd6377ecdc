"""The processes that torchrun starts, which share out a job's images."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from fairseq_fsic.common.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    def share(self, items: Sequence[T], batch: int) -> list[T]:
        """Whole batches, so that each is computed exactly as one process would."""
        return [item for i, item in enumerate(items) if i // batch % self.count == self.own]

    def gather(self, value: T) -> list[T]:
        """Every rank's. It returns once all have come here."""
        found: list[Any] = [value] * self.count
        if self.count > 1:
            from torch import distributed

            distributed.all_gather_object(found, value)
        return found

    def require_same(self, value: object, message: str) -> None:
        """Hosts may have no common disk, and so other files under the same names."""
        if any(other != value for other in self.gather(value)):
            raise InputError(message)


@contextmanager
def ranks(wanted: bool) -> Iterator[Ranks]:
    """Each takes the GPU of its local rank, and only the first reports."""
    if not wanted:
        yield Ranks()
        return
    if "RANK" not in os.environ:
        raise InputError("distributed=True is for a program that torchrun started")
    import torch
    from torch import distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # torchrun ends all ranks if one dies, so a long wait is only a slow rank.
    if new := not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=timedelta(days=30))
    if distributed.get_rank():
        logging.getLogger("fairseq_fsic").setLevel(logging.ERROR)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        if new:
            distributed.destroy_process_group()

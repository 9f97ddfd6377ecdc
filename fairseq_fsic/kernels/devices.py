"""Which device and precision frozen models run in."""

import logging
import re
import shutil
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import PRECISIONS

log = logging.getLogger(__name__)

T = TypeVar("T")
_ARCH = re.compile(r"(?:sm|compute)_(\d+)")
# Threads take turns to load and to run models: loading changes torch's default precision, and a
# search lays out the weights. One turn uses all the cores anyway.
TURN = threading.RLock()


def default_device(asked: str | None) -> torch.device:
    present = {"cuda": has_usable_card(), "mps": torch.backends.mps.is_available()}
    if asked is None:
        warn_of_idle_card()
        return torch.device(next((name for name, there in present.items() if there), "cpu"))
    device = torch.device(asked)
    if not present.get(device.type, True):
        raise InputError(f"--device is {asked}, but torch can use no such GPU")
    return device


def has_usable_card() -> bool:
    """torch offers a card that is older than its kernels too, and fails at the first of them."""
    if not torch.cuda.is_available():
        return False
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := _ARCH.match(name))]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= min(built, default=0):
        return True
    _warn_of_old_card(10 * major + minor, min(built))
    return False


@cache
def _warn_of_old_card(card: int, oldest: int) -> None:
    log.warning(
        "This card is an sm_%d, and torch %s has kernels only from sm_%d on, so the CPU does the "
        "work. pytorch.org has builds for older cards.",
        *(card, torch.__version__, oldest),
    )


def training_device(cpu: bool) -> torch.device:
    device = default_device("cpu" if cpu else None)
    return device if device.type == "cuda" else torch.device("cpu")  # fairseq knows no other


def require_gpus(count: int, cpu: bool) -> None:
    if count > (present := 0 if cpu or not has_usable_card() else torch.cuda.device_count()):
        raise InputError(
            f"--gpus is {count}, but {'--cpu allows' if cpu else 'torch sees'} {present}"
        )


@cache
def warn_of_idle_card() -> None:
    if not torch.cuda.is_available() and shutil.which("nvidia-smi"):
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
        log.warning(
            "This machine has NVIDIA's driver, but torch %s (built for %s) can use no card, so "
            "the CPU does the work. Compare `nvidia-smi` with the builds at pytorch.org.",
            torch.__version__,
            build,
        )


@cache
def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where there are instructions for it. A timing could differ between processes."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def fills_gpu(precision: str, device: torch.device) -> bool:
    """Large batches change the rounding, so they come with bf16. No card has run them yet."""
    return (precision, device.type) == ("bf16", "cuda")


def dtype_for(precision: str, device: torch.device) -> torch.dtype:
    if precision not in PRECISIONS:
        raise InputError(
            f"--precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}"
        )
    named = {"float32": torch.float32, "bf16": torch.bfloat16}
    return fastest_dtype(device) if precision == "auto" else named[precision]


def in_halves(work: Callable[[list[Any]], list[T]], batch: list[Any]) -> list[T]:
    """`work(batch)`, or of its halves in turn where the GPU's memory is too small for it."""
    try:
        return work(batch)
    except RuntimeError as error:  # Apple's GPUs have no class of error for full memory
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        if len(batch) == 1:
            raise InputError(
                "one item is too much for the GPU's memory. Use --device cpu"
            ) from None
    middle = len(batch) // 2  # outside the handler, whose traceback holds on to the tensors
    return in_halves(work, batch[:middle]) + in_halves(work, batch[middle:])


def describe(device: torch.device, dtype: torch.dtype) -> str:
    name = {"cpu": "the CPU", "mps": "Apple's GPU"}.get(device.type)
    name = name or torch.cuda.get_device_properties(device).name
    return f"{name} in {str(dtype).removeprefix('torch.')}"

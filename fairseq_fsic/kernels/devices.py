"""Which device and precision frozen models run in."""

import logging
import shutil
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import PRECISIONS
from fairseq_fsic.kernels import int8

log = logging.getLogger(__name__)

T = TypeVar("T")
# Threads take turns to load and to run models: loading changes torch's default precision, and a
# search lays out the weights. One turn uses all the cores anyway.
TURN = threading.RLock()


def default_device(asked: str | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if asked is None:
        warn_of_idle_card()
        return torch.device(next((name for name, there in present.items() if there), "cpu"))
    device = torch.device(asked)
    if not present.get(device.type, True):
        raise InputError(f"--device is {asked}, but torch sees no such GPU")
    return device


def training_device(cpu: bool) -> torch.device:
    device = default_device("cpu" if cpu else None)
    return device if device.type == "cuda" else torch.device("cpu")  # fairseq knows no other


def require_gpus(count: int, cpu: bool) -> None:
    if count > (present := 0 if cpu else torch.cuda.device_count()):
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


def int8_pays(precision: str, device: torch.device) -> bool:
    """On a CPU that has instructions for it and none for bf16, unless a precision was named."""
    if (precision, device.type) != ("auto", "cpu") or fastest_dtype(device) != torch.float32:
        return False
    return int8.SUPPORTED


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

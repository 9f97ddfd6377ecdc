"""Reading fairseq's checkpoints, without fairseq and without running code from them."""

import pickle
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.versions import check_version

# fairseq keeps the settings of its older components, such as `sgd`, in a Namespace.
torch.serialization.add_safe_globals([Namespace])


def find_checkpoint(path: Path) -> Path:
    """A run's best checkpoint, or else its last."""
    for candidate in (path, path / "checkpoint_best.pt", path / "checkpoint_last.pt"):
        if candidate.is_file():
            return candidate
    raise InputError(f"{path}: no checkpoint or export there")


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: holds more than weights and settings, so is not opened"
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: not a checkpoint, or a damaged one") from error
    task = state.get("task_state", {}) if isinstance(state, dict) else {}
    check_version("checkpoint", task.get("format_version"), path)
    return state


def updates_done(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]

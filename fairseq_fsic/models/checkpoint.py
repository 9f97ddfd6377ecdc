"""Reading a trained model from a checkpoint or an export, without fairseq and without running code."""

import base64
import json
import pickle
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fairseq_fsic import upgrade
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import check_version
from fairseq_fsic.models.model_io import ModelIO

CONFIG, WEIGHTS = "model.json", "model.safetensors"


class Saved(NamedTuple):
    """A trained model without its students."""

    settings: dict[str, Any]
    interface: ModelIO
    weights: dict[str, Tensor]
    data: Path | None = None  # where a checkpoint's data set was


class Stored(NamedTuple):
    """A model as its files have it. Nothing that it names has been looked for yet."""

    settings: dict[str, Any]
    record: dict[str, Any]  # of `ModelIO`
    weights: dict[str, Tensor]  # a checkpoint's include the students
    data: Path | None = None


def is_export(path: Path) -> bool:
    return (path / CONFIG).is_file()


def read_model(path: Path, moved_to: str | None = None, rerank: bool = True) -> Saved:
    """From an export, a run or a checkpoint. `moved_to` is its pretrained model's new place."""
    settings, record, weights, data = read_stored(path, rerank)
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("students.")}
    try:
        return Saved(settings, ModelIO.parse(record, moved_to), kept, data)
    except (RuntimeError, UnicodeError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path}: its vocabulary or its settings are damaged") from error


def read_stored(path: Path, rerank: bool = True) -> Stored:
    settings, record, weights, data = _as_written(path)
    return Stored(settings, upgrade.model_record(record), upgrade.weights(weights, rerank), data)


def _as_written(path: Path) -> Stored:
    if not is_export(path):
        state = read_checkpoint(find_checkpoint(path))
        weights = {name.removeprefix("core."): tensor for name, tensor in state["model"].items()}
        cfg = state["cfg"]
        return Stored(cfg["model"], state["task_state"], weights, Path(cfg["task"]["data"]))
    try:
        config = json.loads((path / CONFIG).read_bytes())
        check_version("export", config.get("format_version"), path)
        vocabulary = (path / f"vocabulary.{config['vocabulary']}").read_bytes()
        record = config | {"vocabulary_base64": base64.b64encode(vocabulary)}
        return Stored(config["model"], record, load_file(path / WEIGHTS))
    except (
        json.JSONDecodeError,
        UnicodeError,
        AttributeError,
        KeyError,
        OSError,
        SafetensorError,
    ) as error:
        raise InputError(f"{path}: the export is incomplete or damaged: {error}") from error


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
    state["task_state"] = upgrade.model_record(task)
    return state


def updates_done(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]

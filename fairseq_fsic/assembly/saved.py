"""Reading a trained model from a checkpoint or an export. `assembly/export.py` writes exports."""

import base64
import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.checkpoints import find_checkpoint, read_checkpoint
from fairseq_fsic.data.versions import check_version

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


def read_model(path: Path, moved_to: str | None = None) -> Saved:
    """From an export, a run or a checkpoint. `moved_to` is its pretrained model's new place."""
    settings, record, weights, data = read_stored(path)
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("students.")}
    try:
        return Saved(settings, ModelIO.parse(record, moved_to), kept, data)
    except (RuntimeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: its vocabulary or its settings are damaged") from error


def read_stored(path: Path) -> Stored:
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

"""Reading a checkpoint or an export, without fairseq and without running code."""

import base64
import json
import pickle
from argparse import Namespace
from dataclasses import replace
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
from fairseq_fsic.common.host import ensemble_parts
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.registry import architecture

CONFIG, WEIGHTS = "model.json", "model.safetensors"
TEACHERS = "teachers.members."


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
    if parts := ensemble_parts(path):
        return _joined([read_model(part, moved_to, rerank) for part in parts], path)
    settings, record, weights, data = read_stored(path, rerank)
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("students.")}
    try:
        return Saved(settings, ModelIO.parse(record, moved_to), kept, data)
    except (RuntimeError, UnicodeError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path}: its vocabulary or its settings are damaged") from error


def _joined(models: list[Saved], path: Path) -> Saved:
    """One model with the teachers of all. The rest, such as how it reranks, is the first's."""
    first, members = models[0], list[dict[str, Tensor]]()
    for model in models:
        for member in range(model.settings["ensemble_size"]):
            members.append(_within(model.weights, f"{TEACHERS}{member}."))
        spaces = zip(
            *(_within(one.weights, "space.").values() for one in (first, model)), strict=True
        )
        reads = (model.interface.encoder, model.interface.vocabulary.serialized)
        if reads != (first.interface.encoder, first.interface.vocabulary.serialized) or not all(
            torch.equal(*pair) for pair in spaces
        ):
            raise InputError(f"{path}: these were trained on different features or vocabularies")
        if _decoder_of(model) != _decoder_of(first):
            raise InputError(
                f"{path}: these are different decoders. `fairseq-generate --path` joins those"
            )
    weights = first.weights | {
        f"{TEACHERS}{m}.{name}": weight
        for m, own in enumerate(members)
        for name, weight in own.items()
    }
    learned = frozenset().union(*(model.interface.learned for model in models))
    settings = {**first.settings, "ensemble_size": len(members)}
    return Saved(settings, replace(first.interface, learned=learned), weights, first.data)


def _decoder_of(model: Saved) -> tuple[str, Any]:
    name = model.settings["_name"]
    return name, read_settings(architecture(name).settings, {**model.settings, "dropout": 0.0})


def _within(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): weight for n, weight in weights.items() if n.startswith(prefix)}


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

"""The portable model folder: `model.json`, `model.safetensors` and the tokeniser."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fairseq_fsic.data.vocabulary import load_vocabulary
from fairseq_fsic.encoders.identity import Identity
from fairseq_fsic.errors import InputError
from fairseq_fsic.storage.atomic import replacing
from fairseq_fsic.storage.checkpoints import find_checkpoint, read_checkpoint
from fairseq_fsic.storage.model_io import ModelIO
from fairseq_fsic.storage.versions import VERSIONS, check_version

CONFIG, WEIGHTS = "model.json", "model.safetensors"


class Saved(NamedTuple):
    """A trained model without its students."""

    settings: dict[str, Any]
    interface: ModelIO
    weights: dict[str, Tensor]


def read_model(path: Path, moved_to: str | None = None) -> Saved:
    """From an export, a run or a checkpoint. `moved_to` is its pretrained model's new place."""
    if (path / CONFIG).is_file():
        return _read_export(path, moved_to)
    state = read_checkpoint(find_checkpoint(path))
    weights = {
        name.removeprefix("core."): tensor
        for name, tensor in state["model"].items()
        if not name.startswith("core.students.")
    }
    return Saved(state["cfg"]["model"], ModelIO.parse(state["task_state"], moved_to), weights)


def write_export(saved: Saved, out: Path, more: dict[str, bytes] | None = None) -> None:
    """`more` are further files, by name."""
    interface = saved.interface
    config = {
        "format_version": VERSIONS["export"],
        "model": saved.settings,
        "vocabulary": interface.vocabulary.kind,
        "encoder": interface.encoder and asdict(interface.encoder),
        "feature_size": interface.feature_size,
        "second": interface.second,
    }
    files = {
        CONFIG: json.dumps(config, indent=1).encode(),
        WEIGHTS: save(
            {name: tensor.contiguous().clone() for name, tensor in saved.weights.items()}
        ),
        interface.vocabulary.file_name: interface.vocabulary.serialized,
    } | (more or {})
    if out.exists() and any(out.iterdir()):
        if all(
            (out / name).is_file() and (out / name).read_bytes() == files[name] for name in files
        ):
            return
        raise InputError(
            f"{out}: exists and holds something other than this model. Use a new --out"
        )
    with replacing(out) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)


def _read_export(path: Path, moved_to: str | None) -> Saved:
    try:
        config = json.loads((path / CONFIG).read_bytes())
        check_version("export", config.get("format_version"), path)
        vocabulary = load_vocabulary(path, config["vocabulary"], moved_to)
        encoder = Identity.parse(config["encoder"])
        interface = ModelIO(vocabulary, encoder, config["feature_size"], config.get("second"))
        return Saved(config["model"], interface, load_file(path / WEIGHTS))
    except (
        json.JSONDecodeError,
        UnicodeError,
        AttributeError,
        TypeError,
        KeyError,
        OSError,
        SafetensorError,
    ) as error:
        raise InputError(f"{path}: the export is incomplete or damaged: {error}") from error

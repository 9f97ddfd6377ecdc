"""Writing the portable model folder: `model.json`, `model.safetensors` and the tokeniser."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save

from fairseq_fsic.assembly.onnx_export import onnx_files
from fairseq_fsic.assembly.saved import CONFIG, WEIGHTS, Saved
from fairseq_fsic.common.atomic import replacing, write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.versions import VERSIONS
from fairseq_fsic.decoders.registry import traits_of
from fairseq_fsic.encoders.hub import ModelPlace


def write_export(saved: Saved, out: Path, onnx: bool = False) -> None:
    """A folder that holds this very model gets any files that it lacks."""
    interface, traits = saved.interface, traits_of(saved.settings["_name"])
    record = {name: v for name, v in interface.record().items() if name != "vocabulary_base64"}
    settings = {name: v for name, v in saved.settings.items() if name != "second_decoder"}
    config = {"format_version": VERSIONS["export"], "model": settings, **record}
    vocabulary = interface.vocabulary.serialized
    if not interface.vocabulary.learned:  # it is JSON that names the base model
        spec = _without_paths(json.loads(vocabulary))
        vocabulary, settings["pretrained_model"] = json.dumps(spec).encode(), spec["name"]
    files = {
        CONFIG: json.dumps(_without_paths(config), indent=1).encode(),
        WEIGHTS: save(
            {name: tensor.contiguous().clone() for name, tensor in saved.weights.items()}
        ),
        interface.vocabulary.file_name: vocabulary,
    }
    begun = out.exists() and any(out.iterdir())
    if begun and not all((out / n).is_file() and (out / n).read_bytes() == files[n] for n in files):
        raise InputError(
            f"{out}: exists and holds something other than this model. Use a new --out"
        )
    files |= traits.export_files(saved.settings, interface.vocabulary, saved.weights)
    files |= onnx_files(saved) if onnx else {}
    if begun:
        for name in (name for name in files if not (out / name).exists()):
            write_bytes(out / name, files[name])
        return
    with replacing(out) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)


def _without_paths(record: Any) -> Any:
    """A model in a folder is named by the folder's own name, wherever the record has one."""
    if not isinstance(record, dict):
        return record
    if "name" in record and "revision" in record:
        return record | {"name": ModelPlace(record["name"], record["revision"]).shared_name}
    return {key: _without_paths(value) for key, value in record.items()}


def write_whole(saved: Saved, out: Path, *, onnx: bool, **formats: bool) -> None:
    """Only the weights that write captions, so nothing in it needs making private."""
    if onnx:
        raise InputError(
            "--onnx is for a small decoder, and --merged and --gguf for a pretrained one"
        )
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: exists and is not empty. Use a new --out")
    with replacing(out) as draft:
        draft.mkdir()
        wanted = [name for name in formats if formats[name]]
        traits_of(saved.settings["_name"]).write_whole(
            saved.settings, saved.interface.vocabulary, saved.weights, draft, wanted
        )

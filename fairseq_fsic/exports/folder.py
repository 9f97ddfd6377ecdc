"""Writing the portable model folder: `model.json`, `model.safetensors` and the tokeniser."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save

from fairseq_fsic.common.atomic import replacing, write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import VERSIONS
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.exports.onnx_files import onnx_files
from fairseq_fsic.exports.peft_files import peft_files
from fairseq_fsic.exports.private import without_captions
from fairseq_fsic.models.checkpoint import CONFIG, WEIGHTS, Saved
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.settings import ExportSettings


def export_model(saved: Saved, settings: ExportSettings, data: Any = None) -> Saved:
    """It returns the model as it was written. `data` is the run's data set, if that is known."""
    if settings.merged or settings.gguf:
        write_whole(
            saved,
            Path(settings.out),
            onnx=settings.onnx,
            merged=settings.merged,
            gguf=settings.gguf,
        )
        return saved
    shipped = saved if settings.with_captions else without_captions(saved, data)
    write_export(shipped, Path(settings.out), settings.onnx)
    return shipped


def model_files(saved: Saved, **more: Any) -> dict[str, bytes]:
    """By their names. `more` goes into the configuration."""
    interface = saved.interface
    record = {name: v for name, v in interface.record().items() if name != "vocabulary_base64"}
    settings = {name: v for name, v in saved.settings.items() if name != "second_decoder"}
    config = {"format_version": VERSIONS["export"], "model": settings, **record, **more}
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
    return files


def write_export(saved: Saved, out: Path, onnx: bool = False) -> None:
    """A folder that holds this very model gets any files that it lacks."""
    interface = _without_learned(saved.interface)
    files = model_files(saved._replace(interface=interface))
    begun = out.exists() and any(out.iterdir())
    if begun and not all((out / n).is_file() and (out / n).read_bytes() == files[n] for n in files):
        raise InputError(
            f"{out}: exists and holds something other than this model. Use a new --out"
        )
    if isinstance(interface.vocabulary, PretrainedVocabulary):
        files |= peft_files(saved.settings, interface.vocabulary, saved.weights)
    files |= onnx_files(saved) if onnx else {}
    if begun:
        for name in (name for name in files if not (out / name).exists()):
            write_bytes(out / name, files[name])
        return
    with replacing(out) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)


def _without_learned(interface: ModelIO) -> ModelIO:
    """With the digests of its images, anyone could test whether a file was learned."""
    second = interface.second and interface.second | {"learned": ""}
    return replace(interface, learned=frozenset(), second=second)


def _without_paths(record: Any) -> Any:
    """A model in a folder is named by the folder's own name, wherever the record has one."""
    if not isinstance(record, dict):
        return record
    if "name" in record and "revision" in record:
        return record | {"name": ModelPlace(record["name"], record["revision"]).shared_name}
    return {key: _without_paths(value) for key, value in record.items()}


def write_whole(saved: Saved, out: Path, *, onnx: bool, merged: bool, gguf: bool) -> None:
    """The model with its base, for other programs. Nothing in it needs making private."""
    from fairseq_fsic.exports import gguf_files
    from fairseq_fsic.exports.merged import merged_model, write_merged

    vocabulary = saved.interface.vocabulary
    if onnx:
        raise InputError(
            "--onnx is for a small decoder, and --merged and --gguf for a pretrained one"
        )
    if not isinstance(vocabulary, PretrainedVocabulary):
        raise InputError("--merged and --gguf take a pretrained model. A small decoder has --onnx")
    if len(saved.interface.forms) > 1:
        raise InputError("other programs cannot ask for one of several fields. Export it plainly")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: exists and is not empty. Use a new --out")
    if gguf:
        gguf_files.require_convertible(vocabulary)
    with replacing(out) as draft:
        draft.mkdir()
        model = merged_model(saved.settings, vocabulary, saved.weights)
        if merged:
            write_merged(model, vocabulary, draft)
        if gguf:
            gguf_files.write_gguf(model, vocabulary, draft)

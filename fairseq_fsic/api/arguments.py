"""What the public functions take."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.project.models import RUN, is_project
from fairseq_fsic.readers.rows import SIDECAR_LAYOUTS, ReadOptions

if TYPE_CHECKING:
    from fairseq_fsic.captioner import Captioner
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.project.captioning import BaseCaptioner

Place = str | os.PathLike[str]
READING = ("encoding", "image_column", "caption_column", "sidecars", "accept_drafts")


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def captioner_of(
    model: "Place | BaseCaptioner", user_dir: Place | None = None, **decoding: Any
) -> "BaseCaptioner":
    """A trained model, or a project's tutor."""
    from fairseq_fsic.captioner import Captioner

    if isinstance(model, str | os.PathLike):
        import_user_dir(user_dir)
        return Captioner.load(Path(model), **decoding)
    if decoding:
        raise InputError(f"{min(decoding)} is for loading a model: give it to Captioner.load")
    return model


def model_of(
    model: "Place | Captioner", user_dir: Place | None = None, **decoding: Any
) -> "Captioner":
    """A trained model, also of a project that has a tutor."""
    from fairseq_fsic.captioner import Captioner

    if isinstance(model, str | os.PathLike) and is_project(Path(model)):
        model = Path(model, RUN)
    if not isinstance(found := captioner_of(model, user_dir, **decoding), Captioner):
        raise InputError("this takes a trained model, and not a tutor")
    return found


def data_of(data: Place | None, model: "Place | Captioner | None" = None) -> "PreparedData":
    """A data set or a project. With neither, the data set that belongs to a project's model."""
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.project.project import Project

    place = data or (model if isinstance(model, str | os.PathLike) else model and model.path)
    project = Project.around(Path(place)) if place else None
    if project and place:
        return project.data_of(project.model(Path(place)))
    if not data:
        raise InputError("give the data set too: only a project knows its own")
    return PreparedData(Path(data))


def reading_of(
    encoding: str | Sequence[str] = (),
    image_column: str | None = None,
    caption_column: str | Sequence[str] = (),
    sidecars: str = ReadOptions.sidecars,
    accept_drafts: bool = False,
) -> ReadOptions:
    """An encoding is NAME for all files, or FILE=NAME."""
    named = {file: name for file, _, name in (one.rpartition("=") for one in _several(encoding))}
    for file, name in named.items():
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise InputError(f"--encoding: {name!r} is not a text encoding") from None
        if file and not Path(file).expanduser().exists():
            raise InputError(f"--encoding: {file!r} does not exist")
    if sidecars not in SIDECAR_LAYOUTS:
        raise InputError(
            f"--sidecars is {sidecars!r}, but must be one of {', '.join(SIDECAR_LAYOUTS)}"
        )
    return ReadOptions(
        named.pop("", ReadOptions.encoding),
        image_column,
        _several(caption_column),
        tuple((Path(file).expanduser(), name) for file, name in named.items()),
        sidecars,
        accept_drafts,
    )


def flags_of(
    flags: Mapping[str, Any] | None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    gpus: int | None = None,
) -> dict[str, Any]:
    """From {"lora_rank": 4} or {"--lora-rank": 4} to fairseq's spelling."""
    found = {name.lstrip("-").replace("_", "-"): value for name, value in (flags or {}).items()}
    found |= {"prompt": prompt} if prompt else {}
    found |= {} if context is None else {"context": ",".join(_several(context))}
    if gpus is not None:
        from fairseq_fsic.common.devices import require_gpus

        require_positive(gpus=gpus)
        require_gpus(gpus, "cpu" in found)
        found["distributed-world-size"] = gpus
    for name, value in found.items():
        if str(value).lower().lstrip("+-") in ("nan", "inf", "infinity"):
            raise InputError(f"--{name} is {value}, but must be a finite number")
    return {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in found.items()}


def require_positive(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} is {value}, but must be above 0")


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)

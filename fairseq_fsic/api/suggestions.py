"""Which unpaired images to caption next."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common.devices import default_device
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.vlm.spec import ARCH, PretrainedSettings
from fairseq_fsic.vlm.vocabulary import vocabulary_of

DRAFTS = 4


class Suggestion(NamedTuple):
    name: str  # as `prepare` will find the image
    path: str | None
    drafts: list[str]  # the best first
    doubtful: Sequence[str] = ()  # words of the drafts
    context: dict[str, str] | None = None


def suggestions(captioner: Captioner, data: PreparedData, count: int) -> list[Suggestion]:
    unpaired = data.split("unpaired")
    first: dict[str, int] = {}  # of each picture, as its copies would teach nothing more
    order = covering_images(data, count)
    chosen = [i for i in order if first.setdefault(unpaired.entries[i].picture, i) == i]
    found = _drafts(captioner, data, chosen)
    entries = [unpaired.entries[i] for i in chosen]
    return [
        Suggestion(
            name_of(entry, data),
            entry.path,
            list(dict.fromkeys(c.text for c in drafts)),
            sorted({word for one in drafts for word in one.doubtful}),
            entry.context,
        )
        for entry, drafts in zip(entries, found, strict=True)
    ]


def _drafts(captioner: Captioner, data: PreparedData, chosen: list[int]) -> list[list[Caption]]:
    entries, rows = data.parts["unpaired"]
    if captioner.path:
        return captioner.stored(data, rows[chosen], DRAFTS)
    found = captioner.stream([entries[i].path or entries[i].name for i in chosen], DRAFTS)
    return [
        own if isinstance(own, list) else [] for own in captioner.with_progress(found, len(chosen))
    ]


def untrained_captioner(
    pretrained_model: str | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> Captioner:
    """The pretrained model as it is published."""
    settings: dict[str, Any] = {
        "_name": ARCH,
        "ensemble_size": 1,
        "decode_beam": DRAFTS,
        "decode_max_len": 48,
    }
    settings |= {"decode_lenpen": 1.0, "pretrained_precision": precision}
    settings |= {"pretrained_model": pretrained_model} if pretrained_model else {}
    spec = read_settings(PretrainedSettings, settings).spec
    spec.source.with_weights()
    model = build_model(settings, interface := ModelIO(vocabulary_of(spec), None, 0))
    return Captioner(model.to(default_device(device)), interface, precision=precision)


def name_of(entry: Entry, data: PreparedData) -> str:
    """As `prepare` will find it with the same --images."""
    folder = data.place_now(data.manifest["images"])
    inside = (
        folder and entry.path and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    )
    return entry.name if inside or not entry.path else entry.path

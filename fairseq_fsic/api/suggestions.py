"""Which unpaired images to caption next."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.devices import default_device
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.decoders.registry import traits_of
from fairseq_fsic.vlm.spec import ARCH

log = logging.getLogger(__name__)

DRAFTS = 4


class Suggestion(NamedTuple):
    name: str  # as `prepare` will find the image
    path: str | None
    drafts: list[str]  # the best first
    doubtful: Sequence[str] = ()  # words of the drafts
    context: dict[str, str] | None = None


def suggestions(captioner: Captioner | None, data: PreparedData, count: int) -> list[Suggestion]:
    unpaired = data.split("unpaired")
    first: dict[str, int] = {}  # of each picture, as its copies would teach nothing more
    order = covering_images(data, count)
    chosen = [i for i in order if first.setdefault(unpaired.entries[i].picture, i) == i]
    found = (
        captioner.stored(data, unpaired.rows[chosen], DRAFTS) if captioner else [[]] * len(chosen)
    )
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


def untrained_captioner(
    data: PreparedData,
    pretrained_model: str | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> Captioner | None:
    """The pretrained model as it is published, if it can be had."""
    settings: dict[str, Any] = {
        "_name": ARCH,
        "ensemble_size": 1,
        "decode_beam": DRAFTS,
        "decode_max_len": 48,
    }
    settings |= {"decode_lenpen": 1.0, "pretrained_precision": precision}
    settings |= {"pretrained_model": pretrained_model} if pretrained_model else {}
    try:
        traits_of(ARCH).fetch(settings, data)
        vocabulary = traits_of(ARCH).vocabulary(settings, data)
        interface = ModelIO(vocabulary, data.store.encoder, data.store.size)
        model = build_model(settings, interface).to(default_device(device))
    except InputError as error:
        log.warning("There will be no drafts: %s", error)
        return None
    return Captioner(model, interface, precision=precision)


def name_of(entry: Entry, data: PreparedData) -> str:
    """As `prepare` will find it with the same --images."""
    folder = data.place_now(data.manifest["images"])
    inside = (
        folder and entry.path and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    )
    return entry.name if inside or not entry.path else entry.path

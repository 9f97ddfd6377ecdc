"""Which unpaired images to caption next."""

import logging
from pathlib import Path
from typing import NamedTuple

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.encoders.hub import Source
from fairseq_fsic.errors import InputError
from fairseq_fsic.hardware.devices import default_device
from fairseq_fsic.pretrained.families import ARCH, DEFAULT_MODEL
from fairseq_fsic.pretrained.vocabulary import vocabulary_of
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.storage.model_io import ModelIO

log = logging.getLogger(__name__)

DRAFTS = 4


class Suggestion(NamedTuple):
    name: str  # as `prepare` will find it
    path: str | None
    drafts: list[str]  # the best first


def suggestions(captioner: Captioner | None, data: PreparedData, count: int) -> list[Suggestion]:
    unpaired = data.split("unpaired")
    chosen = covering_images(data, count)
    found = (
        captioner.stored(data, unpaired.rows[chosen], DRAFTS) if captioner else [[]] * len(chosen)
    )
    entries = [unpaired.entries[i] for i in chosen]
    return [
        Suggestion(
            _name(entry, data.manifest["images"]),
            entry.path,
            list(dict.fromkeys(c.text for c in drafts)),
        )
        for entry, drafts in zip(entries, found, strict=True)
    ]


def suggest_images(captioner: Captioner, data: PreparedData, count: int) -> list[tuple[str, str]]:
    """Each image's name, with its best draft."""
    return [(one.name, one.drafts[0]) for one in suggestions(captioner, data, count)]


def untrained_captioner(
    data: PreparedData, pretrained_model: str | None, device: str | None, precision: str
) -> Captioner | None:
    """The pretrained model as it is published, if it can be had."""
    settings = {"_name": ARCH, "ensemble_size": 1, "decode_beam": DRAFTS, "decode_max_len": 48}
    settings |= {"decode_lenpen": 1.0, "pretrained_precision": precision}
    try:
        vocabulary = vocabulary_of(Source.find(pretrained_model or DEFAULT_MODEL))
        interface = ModelIO(vocabulary, data.store.encoder, data.store.size)
        model = build_model(settings, interface).to(default_device(device))
    except InputError as error:
        log.warning("There will be no drafts: %s", error)
        return None
    return Captioner(model, interface, precision=precision)


def _name(entry: Entry, folder: str | None) -> str:
    inside = (
        folder and entry.path and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    )
    return entry.name if inside or not entry.path else entry.path

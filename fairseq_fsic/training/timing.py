"""What the steps of a run cost on this machine, from timing a few of them on the user's data."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.assembly.model import CaptionModel, ModelSettings
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.raw_images import RawImages
from fairseq_fsic.common.devices import training_device
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.common.symbols import BOS
from fairseq_fsic.common.words import content_words
from fairseq_fsic.core.batches import Images, pack
from fairseq_fsic.core.decoder import select
from fairseq_fsic.core.lessons import Lesson, cross_entropies
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import StreamSettings, spread
from fairseq_fsic.training.command import SCHEDULE, Command
from fairseq_fsic.training.process import run_command

START_UP = 15  # seconds, for a process to import its libraries
UPDATES, MOST_JUDGED = 12, 200  # of a miniature run, and its validation images
IMAGES, TEXTS = 2, 60  # that a pretrained model is timed on, and that give the captions' length
LABEL = 2  # captions, about
FORKED = 0.75  # of the samples have a row of their own, on average
# These flags change how many steps there are, or what is learned, but not what a step costs.
_FREE = {*SCHEDULE, "lr", "teacher-alpha", "max-valid-images", "hold-out", "second-decoder"}
_FREE |= {"start-from", "rerank-consensus", "save-dir", "tensorboard-logdir"}


class Costs(NamedTuple):
    """Seconds for one of each."""

    start: float = START_UP
    update: float = 0
    decoding: float = 0  # an image, with its ranking
    tower: float = 0  # an image
    encoder: float = 0  # an image

    @property
    def captioning(self) -> float:
        return self.encoder + self.tower + self.decoding


class Timings:
    """Remembers them, as fitting a time budget asks again and again."""

    def __init__(self) -> None:
        self._known: dict[object, Costs] = {}

    def of(self, command: Command, data: PreparedData) -> Costs:
        flags = {name: str(value) for name, value in command.flags.items() if name not in _FREE}
        if (key := (data.path, *sorted(flags.items()))) not in self._known:
            with closing(Bar("Timing a few steps", None, "step")):
                self._known[key] = measure(command, data)
        return self._known[key]


class Seconds(NamedTuple):
    total: float
    tower: float  # of those, for the images that have not been through it


def training_seconds(command: Command, data: PreparedData, costs: Costs) -> Seconds:
    updates, view = command.number("max-update"), command.view(data)
    valid = min(data.unseen_images, command.number("max-valid-images") or data.unseen_images)
    validations = -(-updates // command.number("updates-per-epoch", 100))
    learned = data.split("train").rows[: updates * command.number("batch-size")]
    judged = data.split("valid").rows[:valid] if valid else learned[:0]
    tower = costs.tower * view.prepare_images(np.concatenate([learned, judged]))[0]
    work = updates * costs.update + validations * valid * costs.decoding
    return Seconds(costs.start + work + tower, tower)


def measure(command: Command, data: PreparedData) -> Costs:
    if not (data.counts["paired_images"] or data.counts["unpaired_images"]):
        return Costs()  # training will say what it lacks
    if command.has_tower:
        try:
            return _of_steps(command, command.view(data))
        finally:
            command.traits.unload()  # training loads its own copy, in another process
    costs = _of_miniature(command, data) if command.number("max-update") > UPDATES else Costs()
    return costs._replace(encoder=_of_encoder(_raw_images(command, data), data))


def _of_miniature(command: Command, data: PreparedData) -> Costs:
    """A whole run of a small decoder, with its phases in proportion and one validation."""
    judged = min(data.unseen_images, command.number("max-valid-images") or MOST_JUDGED, MOST_JUDGED)
    short = {"max-update": UPDATES, "updates-per-epoch": UPDATES, "log-interval": 1}
    short |= {"max-valid-images": judged}
    own = {k: v for k, v in command.overrides.items() if k not in ("start-from", "labels")}
    with tempfile.TemporaryDirectory() as folder:
        small = replace(command.scaled(UPDATES / command.number("max-update")), run=Path(folder))
        started = time.monotonic()
        times = run_command(replace(small, overrides=own | short), quiet=True)
        validation = time.monotonic() - times[UPDATES]
    update = (times[UPDATES] - times[1]) / (UPDATES - 1)
    return Costs(times[1] - started, update, judged and validation / judged)


def _of_steps(command: Command, data: PreparedData) -> Costs:
    """One of each kind. A miniature would take minutes, and an untrained model rambles."""
    started, raw = time.monotonic(), _raw_images(command, data)
    settings = (
        command.settings | command.settings_of(ModelSettings) | {"_name": command.flags["arch"]}
    )
    model = build_model(settings, raw.io).to(raw.device)
    model.student(0).head()  # loads the frozen model
    loading = time.monotonic() - started

    paired = data.counts["paired_captions"]
    rows = (data.split("train").rows if paired else data.unpaired_image_rows)[:IMAGES]
    images = model.for_decoding(next(stored_images(data, rows)).to(model.device))
    texts = spread(np.arange(paired or data.counts["unpaired_captions"]), TEXTS)
    each, length = (
        paired / data.counts["paired_images"] if paired else 1,
        data.lengths(texts).mean(),
    )
    prompt, token = _of_learning(model, images, data.tokens(texts[: round(len(rows) * each)]))
    prompt, caption = prompt * len(model.students), token * (length + 1) * len(model.students)

    decoding = _of_decoding(model, images, length + 1)
    if model.settings.rerank_check:  # about as many words are new to it as in the user's captions
        new = len(frozenset().union(*(content_words(data.caption(row)) for row in texts)))
        words = iter(["one", "two"])
        decoding += new / len(texts) * _seconds(lambda: raw.word_vectors([next(words)]))
    request, path = raw.requester, _first_file(data)
    tower = (
        _seconds(lambda: next(request.each([(request.load(path), {})]))) if request and path else 0
    )
    update = bool(paired) * command.number("batch-size") * (prompt + each * caption)
    if "labels" in command.flags:
        size = command.number("labelled-batch-size", StreamSettings.labelled_batch_size)
        update += size * (prompt + LABEL * caption)
    return Costs(START_UP + loading, update, decoding, tower, _of_encoder(raw, data))


def _of_learning(model: CaptionModel, images: Images, texts: np.ndarray) -> tuple[float, float]:
    """For a prompt, and for a token."""
    tokens, count = torch.from_numpy(texts).to(model.device), len(images.features)
    owners = torch.arange(len(tokens), device=model.device) % count
    lessons = {"": [Lesson(model.student(0), images, tokens, owners)]}
    with torch.enable_grad():
        seconds = _seconds(lambda: cross_entropies(lessons, 0)[""].backward())
    prompts = sum(model.traits.tokens_read(images))
    token = seconds / (prompts + len(pack(tokens).targets))
    return token * prompts / count, token


@torch.no_grad()
def _of_decoding(model: CaptionModel, images: Images, steps: float) -> float:
    ensemble, search, count = model.ensemble(), model.default_search(), len(images.features)
    together, started = model.images_at_once(search), time.monotonic()
    first = torch.full((count, 1), BOS, device=model.device)
    _, state = ensemble(first, ensemble.begin(images))  # some read the prompt only with a token
    prompts = time.monotonic() - started

    def step(rows: int) -> float:
        owners = torch.arange(rows, device=model.device) % count
        tokens = torch.full_like(owners, BOS)[:, None]
        return _seconds(lambda: ensemble(tokens, select(state, owners))[0].topk(search.top_k or 1))

    full = step(max(together, round(together * search.beam * FORKED)))
    # The longest caption of a batch goes on alone for about as many steps again.
    return prompts / count + steps * (full + step(1)) / together


def _of_encoder(raw: RawImages, data: PreparedData) -> float:
    """Training needs neither the encoder nor the files, so they may be missing."""
    with suppress(InputError):
        if path := _first_file(data):
            return _seconds(lambda: list(raw.encoder.images([path])))
    return 0


def _raw_images(command: Command, data: PreparedData) -> RawImages:
    device = training_device(bool(command.flags.get("cpu")))
    precision = command.settings.get("pretrained_precision", "auto")
    return RawImages(ModelIO.of(data), command.traits, str(device), precision)


def _first_file(data: PreparedData) -> Path | None:
    paths = (entry.path for part in data.parts.values() for entry in part.entries[:1])
    return next((Path(path) for path in paths if path and Path(path).is_file()), None)


def _seconds(step: Callable[[], Any], times: int = 2) -> float:
    """Of the last time, as the first also loads and allocates."""
    for _ in range(times):
        started = time.monotonic()
        step()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return time.monotonic() - started

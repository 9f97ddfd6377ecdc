"""Labellers: functions from unpaired images to their weighted captions."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.collect import Collection
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.feature_sources import Features
from fairseq_fsic.data.labels import Label, read_labels
from fairseq_fsic.data.pipeline import work_folder, write_data_set
from fairseq_fsic.data.request import Request
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.readers.findings import Findings

# Given a data set and some of its rows, a label for each. An empty label is not learned.
Labeller = Callable[[PreparedData, np.ndarray], Iterator[Label]]
RETRIEVED, SAMPLES = 3, 16  # captions for an image: those looked up, and those that are ranked
SPREAD = 0.1  # a caption's weight is exp(score / (SPREAD * the best score)), normalised


def retrieval(data: PreparedData, rows: np.ndarray) -> Iterator[Label]:
    """The captions of the corpus that are nearest to each image."""
    fitted = fit_parts(data, SampleSettings(), "adapted" if text_is_useful(data) else "predicted")
    for images in stored_images(data, rows):
        for near in fitted.memory.look_up(fitted.space.directions(images), RETRIEVED).tolist():
            yield [(data.vocabulary.decode(ids), 1 / len(near)) for ids in near]


def registered(function: Callable[..., Mapping[str, float]]) -> Labeller:
    """A user's own, which is given each image's file and context."""

    def label(data: PreparedData, rows: np.ndarray) -> Iterator[Label]:
        entries = dict(zip(*reversed(data.parts["unpaired"]), strict=True))
        for entry in map(entries.__getitem__, rows):
            found = function(Path(entry.path or entry.name), entry.context)
            if not isinstance(found, Mapping) or not all(w > 0 for w in found.values()):
                raise InputError(
                    "a labeller must return a dictionary of captions to weights above 0"
                )
            yield [(text, weight / sum(found.values())) for text, weight in found.items()]

    return label


def trained_model(run: Path, count: int, device: str | None, precision: str) -> Labeller:
    """Its best captions, under Confidence Reweighting by its reranker's scores."""

    def label(data: PreparedData, rows: np.ndarray) -> Iterator[Label]:
        captioner = Captioner.load_model(run, device, precision=precision, beam=max(count, SAMPLES))
        for found in captioner.stream_stored(data, rows, count):
            scores = {one.text: one.score or one.confidence or 0.0 for one in found if one.text}
            best = max(scores.values(), default=0.0)
            odds = {
                t: math.exp((s - best) / (SPREAD * abs(best) + 1e-6)) for t, s in scores.items()
            }
            yield [(text, value / sum(odds.values())) for text, value in odds.items()]
        captioner.model.traits.unload()  # training loads its own copy, in another process

    return label


def with_labels_in_corpus(
    data: PreparedData, labels: Path, out: Path, device: str | None
) -> PreparedData:
    """A small decoder learns its vocabulary and its language from the corpus, so they go there."""
    shutil.rmtree(out, ignore_errors=True)
    corpus = [data.caption(row) for row in data.unpaired_caption_rows]
    corpus += [text for label in read_labels(labels)[1].values() for text, _ in label]
    collection = Collection({name: part.entries for name, part in data.parts.items()}, corpus)
    request = Request(
        out, features=data.path, vocabulary=data.vocabulary.kind, max_corpus=0, device=device
    )
    features = Features(request, collection.entries(), work_folder(out))
    write_data_set(request, collection, features, Findings())
    return PreparedData(out, data.hold_out)

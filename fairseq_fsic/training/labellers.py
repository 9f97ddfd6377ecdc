"""Labellers: functions from unpaired images to their weighted captions."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from fairseq_fsic.captioners.trained import load_trained
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.collect import Collection
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.feature_sources import Features
from fairseq_fsic.data.labels import PseudoLabel, read_labels
from fairseq_fsic.data.pipeline import work_folder, write_data_set
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.models.pretrained.model import unload
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.settings import Decoding, PrepareSettings
from fairseq_fsic.text.fields import with_name

# Given a data set and some of its rows, a label for each. An empty label is not learned.
Labeller = Callable[[PreparedData, np.ndarray], Iterator[PseudoLabel]]
RETRIEVED = 3  # captions that are looked up for an image
SHARPNESS = 20  # at which a reranker's scores are in about the units of a log-probability


def retrieval(data: PreparedData, rows: np.ndarray) -> Iterator[PseudoLabel]:
    """The captions of the corpus that are nearest to each image."""
    fitted = fit_parts(data, SampleSettings(), "adapted" if text_is_useful(data) else "predicted")
    for images in stored_images(data, rows):
        for near in fitted.memory.look_up(fitted.space.directions(images), RETRIEVED).tolist():
            yield [(data.vocabulary.decode(ids), 1 / len(near)) for ids in near]


def registered(function: Callable[..., Mapping[str, float]]) -> Labeller:
    """A user's own, which is given each image's file and context."""

    def label(data: PreparedData, rows: np.ndarray) -> Iterator[PseudoLabel]:
        entries = dict(zip(*reversed(data.parts["unpaired"]), strict=True))
        for entry in map(entries.__getitem__, rows):
            found = function(Path(entry.path or entry.name), entry.context)
            if not isinstance(found, Mapping) or not all(w > 0 for w in found.values()):
                raise InputError(
                    "a labeller must return a dictionary of captions to weights above 0"
                )
            yield [(text, weight / sum(found.values())) for text, weight in found.items()]

    return label


def trained_model(run: Path, count: int, least_weight: float, decoding: Decoding) -> Labeller:
    """Its best captions, under Confidence Reweighting (Eq. 4) by its reranker's scores.

    Those are of a caption's likelihood, and of how well the image supports its words. A caption
    that lacks the examples' shape has no weight.
    """

    def label(data: PreparedData, rows: np.ndarray) -> Iterator[PseudoLabel]:
        captioner = load_trained(run, decoding)
        for found in captioner.stored(data, rows, count):
            if isinstance(found, InputError):
                yield []
                continue
            weighted = []
            for field, captions in found.fields.items():
                form = captioner.rules[field].form
                scores = {c.text: c.score or 0 for c in captions if not form.faults(c.text)}
                if captions and captions[0].score is None:  # it was composed, and has no rival
                    scores = dict(list(scores.items())[:1])
                gamma = torch.tensor(list(scores.values())).mul(SHARPNESS).softmax(0).tolist()
                weighted += [
                    (with_name(field, text), weight / len(found.fields))
                    for text, weight in zip(scores, gamma, strict=True)
                    if weight >= least_weight
                ]
            yield weighted
        del captioner
        unload()  # training loads its own copy, in another process

    return label


def with_labels_in_corpus(
    data: PreparedData, labels: Path, out: Path, device: str | None
) -> PreparedData:
    """A small decoder learns its vocabulary and its language from the corpus, so they go there."""
    shutil.rmtree(out, ignore_errors=True)
    corpus = [data.caption(row) for row in data.unpaired_caption_rows]
    corpus += [text for label in read_labels(labels)[1].values() for text, _ in label]
    collection = Collection({name: part.entries for name, part in data.parts.items()}, corpus)
    settings = PrepareSettings(
        out=out,
        features=data.path,
        vocabulary=data.vocabulary.kind,
        max_corpus=0,
        device=device,
        field=[name for name in data.fields if name],
    )
    features = Features(settings, collection.entries(), work_folder(out))
    write_data_set(settings, collection, features, Findings())
    return PreparedData(out, data.hold_out)

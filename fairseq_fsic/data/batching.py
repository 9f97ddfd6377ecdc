"""From the prepared data's arrays to what the method takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fairseq_fsic.common.settings import DECODE_BATCH
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings, draw_sample
from fairseq_fsic.data.streams import Arrays, unpaired_rows
from fairseq_fsic.models.batches import Batch, Images, Labelled
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.model_io import ModelIO
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.retrieval.pooled import rare_tokens


def as_tensors(arrays: Arrays) -> dict[str, Any]:
    return {k: torch.from_numpy(a) if isinstance(a, np.ndarray) else a for k, a in arrays.items()}


def as_images(part: dict[str, Any]) -> Images:
    return Images(part["features"], part["mask"], part.get("requests"))


def as_batch(sample: dict[str, dict[str, Any]]) -> Batch:
    """Samples are plain dictionaries, as fairseq would turn named tuples into bare ones."""
    pairs, images = sample.get("pairs"), sample.get("images")
    batch = Batch(None, None, None)
    if pairs is not None:
        batch = Batch(as_images(pairs), pairs["tokens"], pairs["image"])
    if own := sample.get("labelled"):
        labelled = Labelled(as_images(own), own["tokens"], own["image"], own["weights"])
        batch = batch._replace(labelled=labelled)
    unpaired = None if images is None else as_images(images)
    return batch._replace(images=unpaired, **sample.get("captions", {}))


def stored_images(
    data: PreparedData, rows: np.ndarray, size: int = DECODE_BATCH
) -> Iterator[Images]:
    for start in range(0, len(rows), size):
        yield as_images(as_tensors(data.images(rows[start : start + size])))


def fit_parts(data: PreparedData, settings: SampleSettings, retrieve_by: str) -> FittedParts:
    def sample() -> TrainingSample:
        part = as_tensors(draw_sample(data, settings))
        scored_as = torch.tensor(data.vocabulary.scored_as())
        return TrainingSample(
            as_images(part), part["tokens"], part["text"], part["owners"], scored_as
        )

    def lenders() -> Images:
        rows = np.concatenate([data.split("train").rows, unpaired_rows(data, settings)])
        return as_images(as_tensors(data.images(rows)))

    return FittedParts(sample, retrieve_by, lenders if data.has_requests else None)


def fit_to_data(
    model: "CaptionModel", interface: "ModelIO", data: PreparedData, settings: SampleSettings
) -> "ModelIO":
    """Take from the training data what a model measures and its checkpoints record."""
    fitted = fit_parts(data, settings, model.settings.retrieve_by)
    model.fit(fitted)
    rare = rare_tokens(fitted.sample.tokens, fitted.sample.owners, len(data.vocabulary))
    return replace(
        interface,
        learned=interface.learned | data.split("train").digests(),
        rare=tuple(rare) if data.vocabulary.learned else None,
    )

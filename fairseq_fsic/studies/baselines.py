"""Captions without training: look them up among the training captions."""

import torch

from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.preparation.alignment import text_is_useful
from fairseq_fsic.storage.dataset import PreparedData, Split

CONSENSUS_OF = 16


def baseline_captions(data: PreparedData, split: Split) -> dict[str, list[str]]:
    """The nearest caption, and the one among the nearest that agrees most with the others."""
    fitted = fit_parts(data, SampleSettings(), "text" if text_is_useful(data) else "predicted")
    nearest, consensus = [], []
    for images in stored_images(data, split.rows):
        found = fitted.memory.look_up(fitted.space.directions(images), CONSENSUS_OF)
        nearest += found[:, 0].tolist()
        consensus += found[
            torch.arange(len(found)), fitted.memory.cider_with_each_other(found).argmax(1)
        ].tolist()
    return {
        "nearest": [data.vocabulary.decode(ids) for ids in nearest],
        "consensus": [data.vocabulary.decode(ids) for ids in consensus],
    }

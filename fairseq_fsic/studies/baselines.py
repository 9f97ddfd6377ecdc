"""Captions without training: look them up among the training captions."""

import torch

from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.material import SampleSettings
from fairseq_fsic.preparation.alignment import text_is_useful
from fairseq_fsic.tensors import build_bridge, stored_images

CONSENSUS_OF = 16


def baseline_captions(data: PreparedData, split: Split) -> dict[str, list[str]]:
    """The nearest caption, and the one among the nearest that agrees most with the others."""
    bridge = build_bridge(data, SampleSettings(), "text" if text_is_useful(data) else "predicted")
    nearest, consensus = [], []
    for images in stored_images(data, split.rows):
        found = bridge.memory.look_up(bridge.space.directions(images), CONSENSUS_OF)
        nearest += found[:, 0].tolist()
        consensus += found[
            torch.arange(len(found)), bridge.memory.consensus(found).argmax(1)
        ].tolist()
    return {
        "nearest": [data.vocabulary.decode(ids) for ids in nearest],
        "consensus": [data.vocabulary.decode(ids) for ids in consensus],
    }

"""Captioning a split and scoring it."""

import logging
from typing import Any

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.metrics.diagnostics import diagnose, warnings_about
from fairseq_fsic.metrics.scores import ScoreOptions, score
from fairseq_fsic.storage.dataset import PreparedData, Split

log = logging.getLogger(__name__)


def caption_split(captioner: Captioner, data: PreparedData, split: Split) -> list[str]:
    return [found[0].text for found in captioner.stored(data, split.rows)]


def references_of(split: Split) -> list[list[str]]:
    return [entry.captions for entry in split.entries]


def assess(
    captions: list[str], references: list[list[str]], options: ScoreOptions | None = None
) -> dict[str, Any]:
    """The scores, and beside them what they can hide."""
    measures = diagnose(captions, references)
    for warning in warnings_about(measures, len(captions)):
        log.warning(warning)
    return score(captions, references, options) | measures | {"images": len(captions)}

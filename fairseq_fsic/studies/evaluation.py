"""Captioning a split and scoring it."""

import logging
from typing import Any

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.metrics.diagnostics import diagnose, warnings_about
from fairseq_fsic.metrics.intervals import bootstrap
from fairseq_fsic.metrics.scores import ScoreOptions, cider_by_image, score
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


def standing(
    captions: list[str], baselines: dict[str, list[str]], references: list[list[str]]
) -> list[str]:
    """In words: how sure the CIDEr is, and whether a baseline does better."""
    if len(captions) < 2:
        return []
    ours = cider_by_image(captions, references)
    lines = [f"CIDEr is {bootstrap(ours[None])}, with its 95% interval over {len(ours)} images."]
    leads = {name: cider_by_image(texts, references) - ours for name, texts in baselines.items()}
    if leads and leads[name := max(leads, key=lambda name: leads[name].mean())].mean() > 0:
        lines.append(
            f"The baseline '{name}', which needs no training, beats this model by "
            f"{bootstrap(leads[name][None])}. Try `fsic train` without --recipe, or with lookup."
        )
    return lines

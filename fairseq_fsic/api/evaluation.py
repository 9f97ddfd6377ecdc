"""Captioning a split and scoring it."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_fsic.assembly.ranker import ranker_of
from fairseq_fsic.assembly.saved import is_export
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.metrics.diagnostics import diagnose, warnings_about
from fairseq_fsic.metrics.intervals import Interval, bootstrap
from fairseq_fsic.metrics.measures import CIDER, Measure
from fairseq_fsic.metrics.scores import ScoreOptions, score
from fairseq_fsic.project.project import find_model
from fairseq_fsic.tutor.judge import MARKS

log = logging.getLogger(__name__)

AT_ONCE = 10  # images
LEAST_IMAGES = 10  # on fewer, a bootstrap interval is far too narrow


def caption_split(captioner: Captioner, data: PreparedData, split: Split) -> list[str]:
    return [found[0].text for found in captioner.stored(data, split.rows)]


def captions_by_each(
    captioners: list[Captioner], data: PreparedData, split: Split
) -> list[list[str]]:
    """For a model and its export. Where they search alike, one search serves both."""
    rankers, first = [ranker_of(one.model) for one in captioners], captioners[0]
    alike = all(one.search == first.search for one in captioners)
    found: list[list[str]] = [[] for _ in captioners]
    batches = stored_images(first.view_of(data), split.rows, AT_ONCE)
    with closing(Bar("Scoring the export", len(split.rows), "image")) as bar:
        for images in (batch.to(first.model.device) for batch in batches):
            searched = rankers[0].proposers[0](images) if alike else None
            for rank, captions in zip(rankers, found, strict=True):
                captions += [best.text for best, *_ in rank(images, searched)]
            bar.reach(len(found[0]))
    return found


def run_folder(captioner: Captioner) -> Path | None:
    files = captioner.path and find_model(captioner.path)
    return files and (files if files.is_dir() else files.parent)


def marks_file(captioner: Captioner) -> Path | None:
    """An export is shared, so it gets none."""
    folder = run_folder(captioner)
    return folder / MARKS if folder and not is_export(folder) else None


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


def unlearned(captioner: Captioner, data: PreparedData, name: str) -> Split:
    """A validation or test split, without any image that the model learned from other data."""
    whole = data.split(name)
    split = whole.without(captioner.interface.learned)
    if not split.entries:
        raise InputError(f"the model has learned all the {name} images, so they cannot score it")
    if left_out := len(whole.entries) - len(split.entries):
        log.warning("%d %s images are left out, as the model has learned them.", left_out, name)
    return split


class Verdict(NamedTuple):
    kind: str  # "better", "worse" or "unclear"
    sentence: str


def verdict_on(
    captions: list[str],
    baselines: dict[str, list[str]],
    references: list[list[str]],
    copies: bool,
    measure: Measure = CIDER,
) -> Verdict:
    """Does the model beat the best baseline? If it `copies` captions, it is much like one."""
    if len(captions) < LEAST_IMAGES:
        return Verdict(
            "unclear", f"{len(captions)} images are too few to tell whether this model is good."
        )
    ours = measure.by_image(captions, references)
    leads = (ours - measure.by_image(texts, references) for texts in baselines.values())
    lead = bootstrap(min(leads, key=np.mean)[None])
    rival = "copying a training caption, which needs no training"
    if lead.low > 0:
        return Verdict(
            "better", f"This model is better than {rival}: it leads by {_span(lead, measure)}."
        )
    if lead.high < 0:
        behind = Interval(-lead.mean, -lead.high, -lead.low)
        advice = "add captions" if copies else "try `fsic train` without --recipe, or add captions"
        gap = _span(behind, measure)
        return Verdict(
            "worse", f"This model is worse than {rival}: it trails by {gap}, so {advice}."
        )
    return Verdict(
        "unclear",
        f"On {len(ours)} images, this model cannot be told from {rival}: "
        f"the difference is {_span(lead, measure)}.",
    )


def _span(interval: Interval, measure: Measure) -> str:
    mean, low, high = (f"{round(value, 1) + 0:.1f}" for value in interval)
    return f"{mean} {measure.name} (95% interval {low} to {high})"

"""The default: train the recipes that fit the time, and keep the one that scores best."""

import logging
import math
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import regex

from fairseq_fsic.data.streams import spread
from fairseq_fsic.errors import InputError
from fairseq_fsic.files.atomic import replacing
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training import resuming
from fairseq_fsic.training.costs import in_words
from fairseq_fsic.training.evidence import held_out_views
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.logs import LOG, cider_of, kept_validation
from fairseq_fsic.training.lookup import tune_lookup
from fairseq_fsic.training.sizing import small_recipe

log = logging.getLogger(__name__)

# The small decoder's rivals: the large model with a corpus and without one, and no model at all.
LARGE, LARGE_ALONE, LOOKUP = "best", "pretrained", "lookup"
HOUR = 3600
JUDGED = (200, 60)  # validation images at most; the second if time is short
LEAST_CORPUS = 200  # captions, for a small decoder to be trusted unseen


class Choice(NamedTuple):
    recipe: str
    trained: bool = False  # for the comparison, and now in the job's folder
    score: Interval | None = None  # by cross-validation


def choose_recipe(job: Job) -> Choice:
    data, seconds = job.data, job.seconds_left or HOUR
    small, views = small_recipe(data)[0], held_out_views(data)
    large = _large_recipe(job)
    rounds = 1 + len(views) * (len(views) > 1)  # after cross-validation, once more on all pairs

    def needs(names: list[str], judged: int) -> float:
        # A recipe may train the small model as its stage, so count that time once.
        staged = {stage for name in names for stage in job.helpers(name).values()}
        own = [name for name in names if name not in staged]
        return rounds * sum(_candidate(job, name, data, judged).seconds(name) for name in own)

    options = [([small, large], judged) for judged in JUDGED if large] + [([small], JUDGED[0])]
    names, judged = next((one for one in options if needs(*one) <= seconds), ([], 0))
    if not names or (large and large not in names):  # one model without a comparison may still fit
        alone = large if large and job.seconds(large) <= seconds else None
        if not names or (alone and len(views) > 1):
            return _by_rule(data, small, alone, "A comparison would take too long")
    if large and large not in names:
        more = math.ceil(needs([small, large], JUDGED[-1]) / 60)
        log.info("With --time-budget %d, the recipe %s would be tried too.", more, large)
    if not views:
        return _by_rule(
            data,
            small,
            large if large in names else None,
            "There are too few captioned images to compare recipes",
        )

    on = "the validation images" if len(views) == 1 else "the pairs, by cross-validation"
    log.info(
        "Comparing lookup, %s on %s: about %s.",
        " and ".join(names),
        on,
        in_words(needs(names, judged)),
    )
    scores = {name: _score(job, name, views, judged) for name in names}
    if looked_up := tune_lookup(data, judged)[1]:
        scores = {LOOKUP: looked_up} | scores
    for name, score in scores.items():
        cost = in_words(job.costs(name).captioning)
        log.info("  %-11s CIDEr %-22s about %s to caption an image", name, score, cost)
    winner = max(scores, key=lambda name: scores[name].mean)
    log.info("Recipe %s, as it scored best.", winner)
    if trained := len(views) == 1 and winner != LOOKUP:
        _promote(job.stage(winner).run, job.run)
    return Choice(winner, trained, scores[winner] if len(views) > 1 else None)


def _large_recipe(job: Job) -> str | None:
    data = job.data
    if data.manifest["encoder"].startswith("pixels"):  # its users want no download
        return None
    try:
        plan = job.plan(LARGE_ALONE)
        plan.traits.fetch(plan.settings, data)
    except InputError as error:
        log.warning("The pretrained captioner is left out: %s.", error)
        return None
    return LARGE if data.counts["unpaired_captions"] >= LEAST_CORPUS else LARGE_ALONE


def _by_rule(data: PreparedData, small: str, large: str | None, why: str) -> Choice:
    rows = np.arange(data.counts["paired_captions"] or data.counts["unpaired_captions"])
    letters = regex.findall(r"\p{L}", "".join(map(data.caption, spread(rows, 1000))))
    # The pretrained model knows little else.
    latin = len(regex.findall(r"\p{Latin}", "".join(letters))) >= 0.9 * len(letters)
    sentences = data.counts["unpaired_captions"] + data.counts["paired_captions"]
    if large and latin:
        name, reason = large, "a pretrained model needs the fewest examples"
    elif sentences >= LEAST_CORPUS:
        name, reason = small, small_recipe(data)[1]
    else:
        name, reason = LOOKUP, f"{sentences} sentences are too few to learn a language from"
    log.info("%s. Recipe %s, as %s.", why, name, reason)
    return Choice(name)


def _candidate(job: Job, name: str, view: PreparedData, judged: int) -> Job:
    if view.fold:
        job = replace(job, data=view, stages=job.stages / f"fold{view.fold}")
    own = replace(job.stage(name), deadline=None)  # by the estimates, every candidate fits the time
    own.overrides.update({"max-valid-images": judged, "fold": view.fold})
    return own


def _score(job: Job, name: str, views: list[PreparedData], judged: int) -> Interval:
    found = []
    for view in views:
        log.info("Trying %s%s.", name, f", part {view.fold} of {len(views)}" if view.fold else "")
        candidate = _candidate(job, name, view, judged)
        candidate.train(name, announce=False)
        stats = kept_validation(candidate.run)
        assert stats
        found.append(cider_of(stats))
    mean = fmean(one.mean for one in found)
    margin = math.hypot(*((one.high - one.low) / 2 for one in found)) / len(found)
    return found[0] if len(found) == 1 else Interval(mean, max(0, mean - margin), mean + margin)


def _promote(stage: Path, run: Path) -> None:
    for name in (
        LOG,
        resuming.RECORD,
        "trained-on.json",
        "checkpoint_best.pt",
        "checkpoint_last.pt",
    ):
        with replacing(run / name) as draft:
            shutil.copyfile(stage / name, draft)
    if (stage / "tensorboard").exists():
        shutil.copytree(stage / "tensorboard", run / "tensorboard", dirs_exist_ok=True)

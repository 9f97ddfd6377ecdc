"""The default: train the recipes that fit the time, and keep the one that scores best."""

import logging
import math
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import spread
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training import resuming, upgrades
from fairseq_fsic.training.candidates import candidate, held_out_score
from fairseq_fsic.training.costs import in_words, uses_gpu
from fairseq_fsic.training.evidence import held_out_views
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.lesson_choice import useful_lessons
from fairseq_fsic.training.logs import LOG
from fairseq_fsic.training.lookup import tune_lookup
from fairseq_fsic.training.plan import LESSON_IMAGES
from fairseq_fsic.training.recipes import Flags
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
    flags: Flags = {}  # noqa: RUF012 (never changed); of the upgrades that it took


def choose_recipe(job: Job) -> Choice:
    data, seconds, began = job.data, job.seconds_left or HOUR, time.monotonic()
    small, views = small_recipe(data)[0], held_out_views(data)
    large, own = _large_recipe(job), not upgrades.LARGER.is_open(job)
    rounds = 1 + len(views) * (len(views) > 1)  # after cross-validation, once more on all pairs

    def needs(names: list[str], judged: int) -> float:
        # A recipe may train the small model as its stage, so count that time once.
        staged = {stage for name in names for stage in job.helpers(name).values()}
        rest = [name for name in names if name not in staged]
        return rounds * sum(candidate(job, name, data, judged).seconds(name) for name in rest)

    # From less text than this, a small decoder cannot learn a language.
    rivals = [small] * (_sentences(data) >= LEAST_CORPUS)
    options = [([*rivals, large], judged) for judged in JUDGED if large] + [([small], JUDGED[0])]
    names, judged = next((one for one in options if needs(*one) <= seconds), ([], 0))
    if not names or (large and large not in names):  # one model without a comparison may still fit
        alone = large if large and job.seconds(large) <= seconds else None
        if not names or (alone and len(views) > 1):
            return _by_rule(data, small, alone, "A comparison would take too long", own)
    if large and large not in names:
        more = math.ceil(needs([*rivals, large], JUDGED[-1]) / 60)
        log.info("With --time-budget %d, the recipe %s would be tried too.", more, large)
        large = None
    needed = needs(names, judged)
    offered = _affordable(job, large, needed, needs([large], judged)) if large else []
    if not views:
        why = "There are too few captioned images to compare recipes"
        choice = _by_rule(data, small, large, why, own)
        if choice.recipe != large or upgrades.LARGER not in offered:
            return choice
        log.info("There is time for %s.", upgrades.LARGER)
        return choice._replace(flags=upgrades.LARGER.flags)

    on = "the validation images" if len(views) == 1 else "the pairs, by cross-validation"
    log.info("Comparing lookup, %s on %s: about %s.", " and ".join(names), on, in_words(needed))
    scores = {name: held_out_score(job, name, views, judged) for name in names}
    if looked_up := tune_lookup(data, judged)[1]:
        scores = {LOOKUP: looked_up} | scores
    measure = measure_for(data.caption_kind).name
    for name, score in scores.items():
        cost = in_words(job.costs(name).captioning)
        log.info("  %-11s %s %-22s about %s to caption an image", name, measure, score, cost)
    top = max(scores, key=lambda name: scores[name].mean)
    winner = max(names, key=lambda name: scores[name].mean)
    # Lookup's score is the best of several settings', so it must lead by a standard error.
    if scores[top].mean > (scores[winner].mean + scores[winner].high) / 2:
        winner = top
    why = "it scored best" if winner == top else f"{top}'s lead is within the noise"
    log.info("Recipe %s, as %s.", winner, why)

    best, flags = scores[winner], Flags()
    for one in offered if winner == large else ():
        score = held_out_score(one.of(job), winner, views, judged)
        better = score.mean > upgrades.WORTH * best.mean
        verdict = "taken" if better else "not worth its time"
        log.info("With %s it scores %s %s, so that is %s.", one, measure, score, verdict)
        if better:
            job, best, flags = one.of(job), score, flags | one.flags
    if winner == large and LESSON_IMAGES not in job.overrides:
        best, taught = useful_lessons(job, winner, best, views, judged, began + seconds)
        job, flags = replace(job, overrides=job.overrides | taught), flags | taught
    if trained := len(views) == 1 and winner != LOOKUP:
        _promote(candidate(job, winner, data, judged).run, job.run)
    return Choice(winner, trained, best if len(views) > 1 else None, flags)


def _large_recipe(job: Job) -> str | None:
    if job.data.manifest["encoder"].startswith("pixels"):  # its users want no download
        return None
    if not upgrades.can_be_had(job, LARGE_ALONE):
        return None
    plan = job.plan(LARGE_ALONE)
    if advice := plan.traits.advice(plan.settings, job.data):
        log.warning(advice)
    return LARGE if job.data.counts["unpaired_captions"] >= LEAST_CORPUS else LARGE_ALONE


def _affordable(job: Job, large: str, needed: float, once: float) -> list[upgrades.Upgrade]:
    """Without a GPU, only more time than the usual hour asks for them. They build on each other."""
    seconds, found = job.seconds_left or HOUR, []
    least = 0 if uses_gpu(job.plan(large)) else HOUR + 60
    for one in upgrades.possible(job):
        once *= one.cost
        if (wanted := max(least, needed := needed + once)) > seconds:
            log.info("With --time-budget %d, %s would be tried.", 30 * (wanted // 1800 + 1), one)
            break
        found += [one] * upgrades.can_be_had(one.of(job), large)
    return found


def _sentences(data: PreparedData) -> int:
    return data.counts["unpaired_captions"] + data.counts["paired_captions"]


def _by_rule(data: PreparedData, small: str, large: str | None, why: str, own: bool) -> Choice:
    """`own` says that the user chose the pretrained model."""
    rows = np.arange(data.counts["paired_captions"] or data.counts["unpaired_captions"])
    letters = regex.findall(r"\p{L}", "".join(map(data.caption, spread(rows, 1000))))
    # The default pretrained model knows little else.
    latin = len(regex.findall(r"\p{Latin}", "".join(letters))) >= 0.9 * len(letters)
    sentences = _sentences(data)
    if large and (latin or own):
        name, reason = large, "a pretrained model needs the fewest examples"
    elif sentences >= LEAST_CORPUS:
        name, reason = small, small_recipe(data)[1]
    else:
        name, reason = LOOKUP, f"{sentences} sentences are too few to learn a language from"
    log.info("%s. Recipe %s, as %s.", why, name, reason)
    return Choice(name)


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

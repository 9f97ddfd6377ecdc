"""The default: train the recipes that fit the time, and keep the one that scores best."""

import logging
import math
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fairseq_fsic.errors import InputError
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.pretrained.families import fetch_weights
from fairseq_fsic.storage.atomic import replacing
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.costs import in_words, source_of
from fairseq_fsic.training.evidence import held_out_views
from fairseq_fsic.training.fitting import small_recipe
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.logs import LOG, cider_of, kept_validation
from fairseq_fsic.training.lookup import tune_lookup

log = logging.getLogger(__name__)

HOUR = 3600
JUDGED = (200, 60)  # validation images at most; the second if time is short
LEAST_CORPUS = 200  # captions, for a small decoder to be trusted unseen


class Choice(NamedTuple):
    recipe: str
    trained: bool = False  # for the comparison, and now in the job's folder


def choose_recipe(job: Job) -> Choice:
    data, seconds = job.data, job.seconds_left or HOUR
    small, views = small_recipe(data)[0], held_out_views(data)
    large = _large_recipe(job)
    rounds = 1 + len(views) * (len(views) > 1)  # after cross-validation, once more on all pairs

    def needs(names: list[str], judged: int) -> float:
        own = [name for name in names if name != small or "best" not in names]  # it is part of that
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
        scores = {"lookup": looked_up} | scores
    for name, score in scores.items():
        cost = in_words(job.costs(name).captioning)
        log.info("  %-11s CIDEr %-22s about %s to caption an image", name, score, cost)
    winner = max(scores, key=lambda name: scores[name].mean)
    log.info("Recipe %s, as it scored best.", winner)
    if trained := len(views) == 1 and winner != "lookup":
        _promote(job.stage(winner).run, job.run)
    return Choice(winner, trained)


def _large_recipe(job: Job) -> str | None:
    data = job.data
    learned = data.parts["train"].entries or data.parts["unpaired"].entries
    if data.manifest["encoder"].startswith("pixels"):  # its users want no download
        return None
    try:
        if not all(
            e.path and Path(e.path).is_file() for e in learned + data.parts["valid"].entries
        ):
            raise InputError("it needs the image files")
        fetch_weights(source_of(job.plan("pretrained")))
    except InputError as error:
        log.warning("The pretrained captioner is left out: %s.", error)
        return None
    return "best" if data.counts["unpaired_captions"] >= LEAST_CORPUS else "pretrained"


def _by_rule(data: PreparedData, small: str, large: str | None, why: str) -> Choice:
    text = "".join(text for entry in data.parts["train"].entries for text in entry.captions)
    latin = len(text.encode()) < 1.1 * len(text) + 1  # the pretrained model knows little else
    sentences = data.counts["unpaired_captions"] + data.counts["paired_captions"]
    if large and latin:
        name, reason = large, "a pretrained model needs the fewest examples"
    elif sentences >= LEAST_CORPUS:
        name, reason = small, small_recipe(data)[1]
    else:
        name, reason = "lookup", f"{sentences} sentences are too few to learn a language from"
    log.info("%s. Recipe %s, as %s.", why, name, reason)
    return Choice(name)


def _candidate(job: Job, name: str, view: PreparedData, judged: int) -> Job:
    if view.fold:
        job = replace(job, data=view, stages=job.stages / f"fold{view.fold}")
    own = replace(job.stage(name), deadline=None)  # the estimates have said that it fits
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
    for name in (LOG, "trained-on.json", "checkpoint_best.pt", "checkpoint_last.pt"):
        with replacing(run / name) as draft:
            shutil.copyfile(stage / name, draft)
    if (stage / "tensorboard").exists():
        shutil.copytree(stage / "tensorboard", run / "tensorboard", dirs_exist_ok=True)

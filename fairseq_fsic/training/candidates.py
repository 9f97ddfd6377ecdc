"""Training a recipe for a comparison, and its scores on held-out images."""

import logging
import math
from dataclasses import replace
from statistics import fmean

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.logs import kept_validation, score_of

log = logging.getLogger(__name__)


def candidate(job: Job, name: str, view: PreparedData, judged: int) -> Job:
    if view.fold:
        job = replace(job, data=view, stages=job.stages / f"fold{view.fold}")
    own = replace(job.stage(name), deadline=None)  # by the estimates, every candidate fits the time
    own.overrides.update({"max-valid-images": judged, "fold": view.fold})
    return replace(own, run=own.folder(name, own.course(name)))


def held_out_score(job: Job, name: str, views: list[PreparedData], judged: int) -> Interval:
    """It trains the recipe for each view."""
    found = []
    for view in views:
        part = f", part {view.fold} of {len(views)}" if view.fold else ""
        own = candidate(job, name, view, judged)
        log.info("Trying %s%s.", own.run.name, part)
        own.train(name, announce=False)
        stats = kept_validation(own.run)
        score = stats and score_of(stats, measure_for(job.data.caption_kind))
        if not score:
            raise InputError(f"{own.run}: its log has no score. Use a new --save-dir")
        found.append(score)
    mean = fmean(one.mean for one in found)
    margin = math.hypot(*((one.high - one.low) / 2 for one in found)) / len(found)
    return found[0] if len(found) == 1 else Interval(mean, max(0, mean - margin), mean + margin)


def plain_score(job: Job, name: str, views: list[PreparedData], judged: int) -> float:
    """Of the models that `held_out_score` has trained, without reranking."""

    def of(view: PreparedData) -> float:
        run = candidate(job, name, view, judged).run
        captioner = Captioner.load(run, job.device, rerank=False, precision=job.precision)
        split = some_of(view.split("valid").without(captioner.interface.learned), judged)
        captions = [found[0].text for found in captioner.stored(view, split.rows)]
        return measure_for(view.caption_kind)(captions, [e.captions for e in split.entries]).mean

    return fmean(map(of, views))

"""How many lessons the default gives: rounds of them, while they fit the time and help."""

import logging
import math
import time
from dataclasses import replace

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training.candidates import candidate, held_out_score, plain_score
from fairseq_fsic.training.jobs import Job
from fairseq_fsic.training.recipes import Flags
from fairseq_fsic.training.tutoring import Course
from fairseq_fsic.training.upgrades import WORTH

log = logging.getLogger(__name__)

COUNTS, LEAST_IMAGES, MOST_ROUNDS = (600, 300), 50, 3  # the first count that fits the time
PLAIN = 0.25  # of reranking's time


def useful_lessons(
    job: Job, name: str, best: Interval, views: list[PreparedData], judged: int, deadline: float
) -> tuple[Interval, Flags]:
    """Judged by the sum of two scores: with reranking, and without as in other programs."""
    there, measure = job.data.counts["unpaired_images"], measure_for(job.data.caption_kind).name
    counts = [min(there, count) for count in COUNTS if there >= LEAST_IMAGES]
    runs = len(views) + (len(views) > 1)  # after cross-validation, once more on all pairs
    scores, flags = list[tuple[float, float]](), Flags()

    def student(course: Course) -> Job:
        return replace(job, overrides=job.overrides | course.flags)

    def needs(course: Course) -> float:
        own = candidate(student(course), name, job.data, judged)
        once, tower = own.round_seconds(name, course)
        judging = 2 * PLAIN * min(judged, job.data.unseen_images) * own.costs(name).decoding
        return runs * once + tower + judging

    for number in range(1, MOST_ROUNDS + 1) if counts else ():
        left, courses = deadline - time.monotonic(), [Course(count, number) for count in counts]
        if not (course := next((one for one in courses if needs(one) <= left), None)):
            more = math.ceil((needs(courses[-1]) - left) / 60)
            log.info(
                "Round %d of lessons on the unpaired images needs %d minutes more.", number, more
            )
            break
        counts, scores = (
            [course.asked],
            scores or [(best.mean, plain_score(job, name, views, judged))],
        )
        reranked = held_out_score(student(course), name, views, judged)
        before, after = (
            scores[-1],
            (reranked.mean, plain_score(student(course), name, views, judged)),
        )
        kept = sum(after) > sum(before)
        log.info(
            "Lessons on %d unpaired images take %s from %.1f to %.1f, and without reranking from "
            "%.1f to %.1f: %s.",
            *(course.asked, measure, before[0], after[0], before[1], after[1]),
            "kept" if kept else "not kept",
        )
        if kept:
            best, scores, flags = reranked, [*scores, after], course.flags
        if sum(after) <= WORTH * sum(before):
            break
    if flags:
        gains = [last - first for first, last in zip(scores[0], scores[-1], strict=True)]
        log.info(
            "The unpaired images added %.1f %s, and %.1f without reranking.",
            gains[0],
            measure,
            gains[1],
        )
    return best, flags

"""Fitting a schedule into a time budget."""

import logging
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.costs import costs_of, training_seconds
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan

log = logging.getLogger(__name__)

PROBE_UPDATES = 12
MARGIN = 0.85


def within_budget(plan: Plan, minutes: float, data: PreparedData) -> Plan:
    """Shorten the whole schedule of a new run, if it would not fit."""
    if costs_of(plan, data).tower:
        flags = _estimate(plan, 60 * minutes, data)
    else:
        flags = {"scale": _measure(plan, 60 * minutes)}
    if (scale := flags.pop("scale")) < 1:
        log.info("To fit %.3g minutes, the schedule is cut to %.0f%%.", minutes, 100 * scale)
    return replace(plan.scaled(scale), overrides=flags | plan.overrides)


def with_deadline(plan: Plan, minutes: float, data: PreparedData) -> Plan:
    """Not with a tower: fairseq's clock leaves its work out, and half an adapter is of no use."""
    if costs_of(plan, data).tower:
        return plan
    return replace(plan, overrides={"stop-time-hours": minutes / 60} | plan.overrides)


def _estimate(plan: Plan, seconds: float, data: PreparedData) -> dict[str, float]:
    """A miniature would cost minutes here. Validation gives way first, as it teaches nothing."""
    most = plan.number("max-valid-images") or data.unseen_images
    for scale, valid in (
        (1, most),
        (1, 30),
        *((s, 8) for s in (1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1)),
    ):
        trial = replace(plan.scaled(scale), overrides={"max-valid-images": valid} | plan.overrides)
        if training_seconds(trial, data) <= MARGIN * seconds:
            break
    else:
        log.warning("Even the shortest schedule needs more than the time budget.")
    return {"scale": scale, "max-valid-images": valid}


def _measure(plan: Plan, seconds: float) -> float:
    """Time a miniature of the run, with its phases in proportion and one validation."""
    if plan.number("max-update") <= PROBE_UPDATES:
        return 1.0
    log.info("Timing a few updates.")
    total, started = plan.number("max-update"), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        short = {"max-update": PROBE_UPDATES, "updates-per-epoch": PROBE_UPDATES, "log-interval": 1}
        probe = replace(plan.scaled(PROBE_UPDATES / total), run=Path(folder))
        times = run_plan(replace(probe, overrides=plan.overrides | short), quiet=True)
        ended = time.monotonic()
    update = (times[PROBE_UPDATES] - times[1]) / (PROBE_UPDATES - 1)
    validations = math.ceil(total / plan.number("updates-per-epoch", 100))
    fixed = (ended - started) + (times[1] - started) + validations * (ended - times[PROBE_UPDATES])
    affordable = MARGIN * (seconds - fixed) / update
    return min(1.0, max(affordable, PROBE_UPDATES) / total)

"""Fitting a schedule into a time budget."""

import json
import logging
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.pretrained.families import ARCH as PRETRAINED
from fairseq_fsic.storage.atomic import write_json
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.costs import training_seconds
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan

log = logging.getLogger(__name__)

PROBE_UPDATES = 12
MARGIN = 0.85


def fit_budget(plan: Plan, minutes: float, data: PreparedData | None = None) -> Plan:
    """Shorten the whole schedule if it would not fit. A resumed run keeps the same schedule."""
    record, pretrained = plan.run / "budget.json", plan.flags.get("arch") == PRETRAINED
    if not record.exists():
        seconds = 60 * minutes
        found = (
            _estimate(plan, seconds, data)
            if data and pretrained
            else {"scale": _measure(plan, seconds)}
        )
        write_json(record, found)
    flags = json.loads(record.read_text())
    if (scale := flags.pop("scale")) < 1:
        log.info("To fit %.3g minutes, the schedule is cut to %.0f%%.", minutes, 100 * scale)
    # fairseq's clock starts after the extraction, and a half-trained adapter is of no use.
    flags |= {} if pretrained else {"stop-time-hours": minutes / 60}
    return replace(plan.scaled(scale), overrides=flags | plan.overrides)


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

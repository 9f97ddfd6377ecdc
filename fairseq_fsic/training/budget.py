"""Fitting a schedule into a time budget."""

import json
import logging
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.storage.atomic import write_json
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan

log = logging.getLogger(__name__)

PROBE_UPDATES = 12
MARGIN = 0.85


def fit_budget(plan: Plan, minutes: float) -> Plan:
    """Shorten the whole schedule if it would not fit. A resumed run keeps the same schedule."""
    record = plan.run / "budget.json"
    if not record.exists():
        write_json(record, {"scale": _measure(plan, 60 * minutes)})
    scale = json.loads(record.read_text())["scale"]
    if scale < 1:
        log.info("To fit %g minutes, the schedule is cut to %.0f%%.", minutes, 100 * scale)
    plan = plan.scaled(scale)
    return replace(plan, overrides={"stop-time-hours": minutes / 60} | plan.overrides)


def _measure(plan: Plan, seconds: float) -> float:
    """Time a miniature of the run, with its phases in proportion and one validation."""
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

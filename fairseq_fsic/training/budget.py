"""Fitting a schedule into a time budget."""

import logging
from dataclasses import replace

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.training.costs import training_seconds
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.timing import UPDATES, Costs

log = logging.getLogger(__name__)

MARGIN = 0.85
STEP, LEAST_WITH_TOWER = 0.85, 0.1  # from one scale to the next shorter one; the shortest


def within_budget(plan: Plan, seconds: float, data: PreparedData, costs: Costs) -> Plan:
    """Shorten the whole schedule of a new run, if it would not fit.

    With a tower, validation gives way first, as it costs much and teaches nothing.
    """
    least = (
        LEAST_WITH_TOWER if plan.has_tower else UPDATES / max(UPDATES, plan.number("max-update"))
    )
    fewer = [{"max-valid-images": count} for count in (30, 8) if plan.has_tower]
    trials = [(1.0, flags) for flags in ({}, *fewer)]
    while (last := trials[-1])[0] > least:
        trials.append((max(least, STEP * last[0]), last[1]))
    for scale, flags in trials:
        trial = replace(plan.scaled(scale), overrides=flags | plan.overrides)
        if training_seconds(trial, data, costs) <= MARGIN * seconds:
            break
    else:
        log.warning("Even the shortest schedule needs more than the time budget.")
    if scale < 1:
        log.info("To fit %.3g minutes, the schedule is cut to %.0f%%.", seconds / 60, 100 * scale)
    return trial


def with_deadline(plan: Plan, seconds: float) -> Plan:
    """Not with a tower: fairseq's clock leaves its work out, and half an adapter is of no use."""
    if plan.has_tower:
        return plan
    return replace(plan, overrides={"stop-time-hours": seconds / 3600} | plan.overrides)

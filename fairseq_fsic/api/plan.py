"""The one plan of `learn`: made once, shown, agreed to, and only then run."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_fsic.common.progress import in_words

log = logging.getLogger(__name__)


class PlanStep(NamedTuple):
    summary: str  # empty for one that costs nothing
    run: Callable[[], object]
    seconds: float = 0
    requests: int = 0  # to a tutor or a judge


class DeclinedError(Exception):
    """The user has seen a tutor's trial, and goes no further."""


@dataclass
class Plan:
    notes: list[str] = field(default_factory=list)
    steps: list[PlanStep] = field(default_factory=list)
    sends: bool = False  # something may leave the machine, now or from now on

    def add(self, other: "Plan") -> None:
        self.notes += other.notes
        self.steps += other.steps
        self.sends |= other.sends

    def show(self) -> None:
        steps, lines = (
            [step for step in self.steps if step.summary],
            list(dict.fromkeys(self.notes)),
        )
        seconds, requests = (
            sum(step.seconds for step in steps),
            sum(step.requests for step in steps),
        )
        costs = [f"about {in_words(seconds)}"] if seconds else []
        if requests:
            costs.append(
                f"{requests} requests, and one more for each answer that is asked for again"
            )
        if steps:
            lines.append(f"The plan, {', and '.join(costs)}:" if costs else "The plan:")
        for number, step in enumerate(steps, 1):
            lines.append(
                f"  {number}. {step.summary}{f' ({step.requests} requests)' if step.requests else ''}."
            )
        if lines:
            log.info("\n".join(lines))

    def run(self) -> None:
        for step in self.steps:
            step.run()

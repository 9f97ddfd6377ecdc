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
        lines = list(dict.fromkeys(self.notes))
        if steps := [step for step in self.steps if step.summary]:
            lines.append(f"The plan{_cost_of(steps)}:")
        for number, step in enumerate(steps, 1):
            requests = f" ({counted(step.requests, 'request')})" if step.requests else ""
            lines.append(f"  {number}. {step.summary}{requests}.")
        if lines:
            log.info("\n".join(lines))

    def run(self) -> None:
        for step in self.steps:
            step.run()


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _cost_of(steps: list[PlanStep]) -> str:
    cost = ""
    if seconds := sum(step.seconds for step in steps):
        cost += f", about {in_words(seconds)}"
    if requests := sum(step.requests for step in steps):
        cost += f", {counted(requests, 'request')}, and one more for each that is asked again"
    return cost

"""A training plan: a recipe as a flat list of steps with their final flags.

It is made once, and kept as `plan.json` in the run's folder. Resuming runs that.
"""

import json
import logging
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from fairseq_fsic import upgrade
from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LABELLERS
from fairseq_fsic.common.locks import locked
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.checkpoint import CONFIG
from fairseq_fsic.training.flags import PLANNING, number, overridden
from fairseq_fsic.training.recipes import Flags, lasting
from fairseq_fsic.training.schedule import is_pretrained
from fairseq_fsic.training.steps import Label, Role, Train, given_to

log = logging.getLogger(__name__)
FILE, STAGES = "plan.json", "stages"  # in a run's folder; the second holds all but the last model


@dataclass
class TrainingPlan:
    recipe: str
    steps: list[Annotated[Train | Label, Field(discriminator="kind")]]  # the last trains the run
    given: Flags = field(default_factory=dict)  # the user's own flags
    scale: float | None = None
    hold_out: int = 0  # pairs that score the model before it learns them too
    notes: list[str] = field(default_factory=list)  # for the user, before the steps

    @property
    def last(self) -> Train:
        assert isinstance(self.steps[-1], Train)
        return self.steps[-1]

    @property
    def scored(self) -> str:
        """The folder of the model that has a score: the last, or the one before it learned all."""
        trained = [step.folder for step in self.steps if isinstance(step, Train)]
        return trained[-2] if self.hold_out else trained[-1]

    def left(self, run: Path) -> list[Train | Label]:
        """A step that has begun needs none of those before it."""
        begun = [i for i, s in enumerate(self.steps) if isinstance(s, Train) and s.has_begun(run)]
        return self.steps[max(begun, default=0) :]

    def run(self, data: PreparedData, run: Path, given: Flags, quiet: bool = False) -> None:
        """`given` are the flags of the present command, which override the plan's."""
        import_user_dir(given.get("user-dir"))
        given, is_new = without_planning(given), not run.exists()
        self._refuse_changes(run, given)
        try:
            with locked(run / ".lock", run):
                if not has_begun(run):
                    self.store(run)
                for step in self.left(run):
                    is_done = isinstance(step, Train) and step.is_finished(run, given)
                    if step is self.last or not is_done:  # the last also checks the data
                        step.run(data, run, given, quiet)
                self._keep(given)  # they have proved valid
                self.store(run)
        except InputError:
            if is_new and not has_begun(run):
                shutil.rmtree(run, ignore_errors=True)
            raise

    def store(self, run: Path) -> None:
        write_bytes(run / FILE, _PLANS.dump_json(self, indent=1))

    def _keep(self, given: Flags) -> None:
        kept = lasting(given)
        for step in (step for step in self.steps if isinstance(step, Train)):
            step.flags = with_given(step.flags, step.role, kept)
        kept.pop("max-update", None)
        self.given |= kept

    def _refuse_changes(self, run: Path, given: Flags) -> None:
        """A finished run would take new flags in silence, and stay as it is."""
        before = self.last.flags | self.given
        for name, value in lasting(given).items():
            if name in ("max-update", "log-interval") or str(value) == str(before.get(name)):
                continue
            if self.last.is_finished(run, given):
                raise InputError(
                    f"{run}: has finished, and was not trained with --{name} {value}. "
                    "Use a new --save-dir"
                )


_PLANS = TypeAdapter(TrainingPlan)


def with_given(flags: Flags, role: Role, given: Flags) -> Flags:
    """A step's flags as they are stored. An earlier --max-update is only a pause."""
    own = given_to(role, is_pretrained(flags), lasting(given))
    if number(own, "max-update") <= number(flags, "max-update"):
        own.pop("max-update", None)
    return overridden(flags, own)


def has_begun(run: Path) -> bool:
    return any(run.rglob("checkpoint*.pt")) or any(run.rglob(CONFIG))


def stored_plan(run: Path) -> TrainingPlan | None:
    """None if no step of it has begun."""
    if not run.is_dir() or not has_begun(run):
        return None
    try:
        stored = (
            json.loads((run / FILE).read_bytes()) if (run / FILE).exists() else upgrade.plan(run)
        )
        return _PLANS.validate_python(stored) if stored else None
    except (ValueError, ValidationError) as error:
        raise InputError(f"{run / FILE}: is damaged") from error


def without_planning(given: Flags) -> Flags:
    of_labeller = LABELLERS[str(given["labeller"])].flags if "labeller" in given else []
    return {
        name: v
        for name, v in given.items()
        if name not in (*PLANNING, *of_labeller, "finetune-from-model")
    }

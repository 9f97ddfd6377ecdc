"""Training by a recipe, with the models that it needs first."""

import logging
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_fsic.decoders.lookup import ARCH as LOOKUP
from fairseq_fsic.errors import InputError
from fairseq_fsic.pretrained.families import ARCH as PRETRAINED
from fairseq_fsic.recipes import Flags, recipe_flags, recipe_stages
from fairseq_fsic.storage.checkpoints import find_checkpoint
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.training.budget import fit_budget
from fairseq_fsic.training.costs import Costs, costs_of, in_words, training_seconds
from fairseq_fsic.training.fitting import continued, make_plan, small_recipe
from fairseq_fsic.training.lookup import tune_lookup
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan
from fairseq_fsic.training.teaching import with_written_corpus

log = logging.getLogger(__name__)

STAGES = "stages"  # in a run's folder
# These flags mean the same to every model, and those only something to a pretrained one.
GENERAL = {"cpu", "seed", "user-dir", "num-workers", "distributed-world-size", "max-valid-images"}
GENERAL |= {"amp", "fp16", "autocast", "log-interval", "fold"}
OF_PRETRAINED = {"pretrained-model", "pretrained-revision", "pretrained-precision", "lora-rank"}
EARLIER = "finetune-from-model"
SLOW = 180  # seconds, from which a job says how long it will take


@dataclass(frozen=True)
class Job:
    data: PreparedData
    run: Path
    stages: Path  # where the other models go, each under its recipe's name
    overrides: Flags = field(default_factory=dict)
    scale: float | None = None
    deadline: float | None = None  # on the monotonic clock
    fit: bool = False  # see `make_plan`

    @property
    def seconds_left(self) -> float | None:
        return self.deadline and max(1.0, self.deadline - time.monotonic())

    def plan(self, recipe: str | None, advise: bool = False) -> Plan:
        overrides, stages = dict(self.overrides), recipe_stages(recipe) if recipe else {}
        arch = overrides.get("arch") or (recipe and recipe_flags(recipe).get("arch"))
        if arch != PRETRAINED and (self.fit or stages):
            overrides = {k: v for k, v in overrides.items() if k not in OF_PRETRAINED}
        if "second-decoder" in stages:
            overrides.setdefault(
                "second-decoder", self.stages / Path(self._usable(stages["second-decoder"])).stem
            )
        if "teacher" in stages and small_recipe(self.data)[0] == "fast":
            recipe = "fast"
        fit = self.fit or "teacher" in stages
        plan = make_plan(self.data, self.run, recipe, overrides, self.scale, advise, fit)
        if EARLIER in overrides:
            overrides[EARLIER] = find_checkpoint(Path(overrides[EARLIER]))
            if not (self.scale or "max-update" in overrides) and (fit or arch == PRETRAINED):
                plan = continued(plan)
        return plan

    def stage(self, recipe: str, share: float = 1.0) -> "Job":
        """The job of one of the other models, with a share of the time that is left."""
        name = Path(recipe).stem
        overrides = {k: v for k, v in self.overrides.items() if k in GENERAL | OF_PRETRAINED}
        if EARLIER in self.overrides:
            earlier = find_checkpoint(Path(self.overrides[EARLIER])).parent / STAGES / name
            overrides |= {EARLIER: earlier} if earlier.exists() else {}
        deadline = self.seconds_left and time.monotonic() + share * self.seconds_left
        return replace(
            self, run=self.stages / name, overrides=overrides, deadline=deadline, fit=True
        )

    def helpers(self, recipe: str | None) -> dict[str, str]:
        stages = recipe_stages(recipe) if recipe else {}
        roles = [role for role in ("second-decoder", "teacher") if role not in self.overrides]
        return {role: self._usable(stages[role]) for role in roles if role in stages}

    def _usable(self, recipe: str) -> str:
        return small_recipe(self.data)[0] if recipe == "aligned" else recipe

    def costs(self, recipe: str | None) -> Costs:
        return costs_of(self.plan(recipe), self.data)

    def seconds(self, recipe: str | None) -> float:
        """An estimate for all of it."""
        helpers = self.helpers(recipe)
        total = training_seconds(self.plan(recipe), self.data)
        total += sum(self.stage(name).seconds(name) for name in helpers.values())
        if recipe and "teacher" in helpers:
            total += self._images_to_write(recipe) * self._writing_seconds(helpers["teacher"])
        return total

    def train(self, recipe: str | None, announce: bool = True) -> None:
        helpers, job = self.helpers(recipe), self
        slow = helpers or self.plan(recipe).flags.get("arch") == PRETRAINED
        if (
            announce
            and slow
            and (seconds := min(self.seconds(recipe), self.seconds_left or 1e9)) > SLOW
        ):
            log.info("On this machine, it will take about %s.", in_words(seconds))
        if "teacher" in helpers and not self.data.counts["unpaired_images"]:
            raise InputError(f"{recipe} needs unpaired images, for its teacher to write about")
        for role, name in helpers.items():
            log.info("First the %s, by the recipe %s.", role.replace("-", " "), name)
            helper = self.stage(name, 0.25 if role == "teacher" else 0.5)
            helper.overrides.setdefault("max-valid-images", 30)  # it chooses nothing
            helper.train(name, announce=False)
        if recipe and "teacher" in helpers:
            count, samples = self._images_to_write(recipe), recipe_stages(recipe).get("samples", 8)
            if self.seconds_left:
                affordable = 0.6 * self.seconds_left / self._writing_seconds(helpers["teacher"])
                count = max(1, min(count, int(affordable)))
            teacher, device = (
                self.stage(helpers["teacher"]).run,
                "cpu" if self.overrides.get("cpu") else None,
            )
            job = replace(
                self,
                data=with_written_corpus(self.data, teacher, count, samples, self.stages, device),
            )
        plan = job.plan(recipe, advise=announce)
        if plan.flags.get("arch") == LOOKUP:
            plan = replace(plan, recipe=plan.recipe | tune_lookup(job.data)[0])
        left = self.seconds_left
        run_plan(fit_budget(plan, left / 60, job.data) if left else plan)

    def _images_to_write(self, recipe: str) -> int:
        wanted = recipe_stages(recipe).get("images", 1200) * (self.scale or 1)
        return max(1, min(int(wanted), self.data.counts["unpaired_images"]))

    def _writing_seconds(self, teacher: str) -> float:
        return self.stage(teacher).costs(teacher).captioning

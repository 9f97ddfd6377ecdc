"""Training by a recipe, with the models that it needs first."""

import logging
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_fsic.assembly.saved import is_export
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.checkpoints import find_checkpoint
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.decoders.registry import ARCHITECTURES, traits_of
from fairseq_fsic.training.budget import with_deadline, within_budget
from fairseq_fsic.training.costs import in_words, training_seconds
from fairseq_fsic.training.lookup import tune_lookup
from fairseq_fsic.training.plan import LESSON_IMAGES, Plan
from fairseq_fsic.training.process import run_plan
from fairseq_fsic.training.recipes import Flags, recipe_flags, recipe_section, suited
from fairseq_fsic.training.resuming import has_begun, record_flags, recorded_flags, resumed
from fairseq_fsic.training.sizing import continued, make_plan, taught
from fairseq_fsic.training.teaching import with_written_corpus
from fairseq_fsic.training.timing import Costs, Timings
from fairseq_fsic.training.tutoring import Course, prepare_lessons, round_seconds

log = logging.getLogger(__name__)

STAGES = "stages"  # in a run's folder
# The flags that mean the same to every model.
GENERAL = {"cpu", "seed", "user-dir", "num-workers", "distributed-world-size", "max-valid-images"}
GENERAL |= {"amp", "fp16", "autocast", "log-interval", "fold"}
# The flags of one kind of decoder that a run passes on to its stages of that kind.
OF_ONE_KIND = {name for entry in ARCHITECTURES.values() for name in entry.traits.shared_flags}
EARLIER = "finetune-from-model"
UNJUDGED = 30  # validation images for a model whose score decides nothing
SLOW = 180  # seconds, from which a job says how long it will take


@dataclass(frozen=True)
class Job:
    data: PreparedData
    run: Path
    stages: Path  # where the other models go, each under its recipe's name
    overrides: Flags = field(default_factory=dict)
    scale: float | None = None
    deadline: float | None = None  # on the monotonic clock
    resize: bool = False  # see `make_plan`
    label: str = ""  # ends the names of its stages' folders, where several settings are tried
    timings: Timings = field(default_factory=Timings)

    @property
    def seconds_left(self) -> float | None:
        return self.deadline and max(1.0, self.deadline - time.monotonic())

    @property
    def device(self) -> str | None:
        return "cpu" if self.overrides.get("cpu") else None

    @property
    def precision(self) -> str:
        return self.overrides.get("pretrained-precision", "auto")

    def plan(self, recipe: str | None, advise: bool = False) -> Plan:
        begun, stages = has_begun(self.run), recipe_section(recipe, "stages")
        overrides = (recorded_flags(self.run) if begun else {}) | self.overrides
        traits = traits_of(overrides.get("arch") or (recipe and recipe_flags(recipe).get("arch")))
        if self.resize or stages:
            overrides = {
                k: v for k, v in overrides.items() if k not in OF_ONE_KIND - traits.shared_flags
            }
        if second := self.helpers(recipe).get("second-decoder"):
            overrides["second-decoder"] = self.stages / Path(second).stem
        if str(overrides.get(LESSON_IMAGES, 0)) != "0" and LESSON_IMAGES not in traits.shared_flags:
            raise InputError(f"--{LESSON_IMAGES} is for the recipes pretrained and best")
        earlier = overrides.pop(EARLIER, None)
        asked = replace(self, overrides=overrides)
        if course := asked.course(recipe):
            tutor, earlier = asked.tutor(recipe, course), None
            overrides |= {"start-from": tutor.run, "lessons": course.file(self.stages)}
        if earlier:
            start = Path(earlier)
            overrides |= (
                {"start-from": start} if is_export(start) else {EARLIER: find_checkpoint(start)}
            )
        resize = self.resize or "teacher" in stages
        plan = make_plan(self.data, self.run, recipe, overrides, self.scale, advise, resize)
        shortens = resize or recipe_section(recipe, "continued")
        if earlier and shortens and not (self.scale or "max-update" in overrides):
            plan = continued(plan, recipe)
        if course:
            plan = taught(plan, recipe, course.images(self.data, self.scale))
        return resumed(plan, self.scale) if begun else plan

    def stage(self, recipe: str, share: float = 1.0) -> "Job":
        """The job of one of the other models, with a share of the time that is left."""
        name = Path(recipe).stem
        overrides = {k: v for k, v in self.overrides.items() if k in GENERAL | OF_ONE_KIND}
        if EARLIER in self.overrides:
            start = Path(self.overrides[EARLIER])
            earlier = (start if start.is_dir() else start.parent) / STAGES / name
            overrides |= {EARLIER: earlier} if earlier.exists() else {}
        deadline = self.seconds_left and time.monotonic() + share * self.seconds_left
        return replace(
            self, run=self.stages / name, overrides=overrides, deadline=deadline, resize=True
        )

    def course(self, recipe: str | None) -> Course | None:
        flags = recipe_flags(recipe) if recipe else {}
        return Course.of(Plan(self.data.path, self.run, flags, self.overrides))

    def tutor(self, recipe: str | None, course: Course) -> "Job":
        """The job whose model writes this one's lessons: the same, a round earlier."""
        overrides = {"max-valid-images": UNJUDGED} | self.overrides | course.tutors_flags
        job = replace(self, overrides=overrides, deadline=None)
        return replace(job, run=job.folder(recipe or "tutor", job.course(recipe)))

    def folder(self, recipe: str, course: Course | None) -> Path:
        """Among the stages, for this recipe with this job's settings."""
        lessons = f"-taught{course.round}" if course else ""
        return self.stages / f"{Path(recipe).stem}{self.label}{lessons}"

    def helpers(self, recipe: str | None) -> dict[str, str]:
        """The recipes of the models that are trained first, by their roles."""
        stages = recipe_section(recipe, "stages")
        roles = [role for role in ("second-decoder", "teacher") if role not in self.overrides]
        return {r: suited(stages[r], text_is_useful(self.data)) for r in roles if r in stages}

    def costs(self, recipe: str | None) -> Costs:
        return self.timings.of(self.plan(recipe), self.data)

    def seconds(self, recipe: str | None) -> float:
        """An estimate for the recipe with its stages."""
        helpers = self.helpers(recipe)
        if course := self.course(recipe):
            once, tower = self.round_seconds(recipe, course)
            tutor = self.tutor(recipe, course)
            return tutor.seconds(recipe) + once + tower * (course.round == 1)
        total = training_seconds(self.plan(recipe), self.data, self.costs(recipe))
        total += sum(self.stage(name).seconds(name) for name in helpers.values())
        if recipe and "teacher" in helpers:
            total += self._images_to_write(recipe) * self._writing_seconds(helpers["teacher"])
        return total

    def train(self, recipe: str | None, announce: bool = True) -> None:
        helpers, job = self.helpers(recipe), self
        slow = announce and not has_begun(self.run) and (helpers or self.plan(recipe).has_tower)
        if slow and (seconds := min(self.seconds(recipe), self.seconds_left or 1e9)) > SLOW:
            log.info("On this machine, it will take about %s.", in_words(seconds))
        if "teacher" in helpers and not self.data.counts["unpaired_images"]:
            raise InputError(f"{recipe} needs unpaired images, for its teacher to write about")
        if (course := self.course(recipe)) and not has_begun(self.run):
            self._write_lessons(recipe, course)
        for role, name in () if course else helpers.items():
            log.info("First the %s, by the recipe %s.", role.replace("-", " "), name)
            helper = self.stage(name, 0.25 if role == "teacher" else 0.5)
            helper.overrides.setdefault("max-valid-images", UNJUDGED)
            helper.train(name, announce=False)
        if recipe and "teacher" in helpers:
            job = replace(self, data=self._with_written_corpus(recipe, helpers["teacher"]))
        job._run(job.plan(recipe, advise=announce))

    def _write_lessons(self, recipe: str | None, course: Course) -> None:
        tutor, count = self.tutor(recipe, course), course.images(self.data, self.scale)
        if not has_begun(tutor.run):
            log.info("First the tutor, whose captions of the unpaired images are the lessons.")
        tutor.train(recipe, announce=False)
        file = course.file(self.stages)
        prepare_lessons(self.data, tutor.run, count, file, self.device, self.precision)

    def round_seconds(self, recipe: str | None, course: Course) -> tuple[float, float]:
        count = course.images(self.data, self.scale)
        return round_seconds(self.plan(recipe), self.data, count, self.costs(recipe))

    def _run(self, plan: Plan) -> None:
        if not has_begun(self.run):
            if plan.traits.copies_captions:
                plan = replace(plan, recipe=plan.recipe | tune_lookup(self.data)[0])
            if self.seconds_left:
                costs = self.timings.of(plan, self.data)
                plan = within_budget(plan, self.seconds_left, self.data, costs)
            record_flags(plan, self.scale)
        left = self.seconds_left
        run_plan(with_deadline(plan, left) if left else plan)
        record_flags(plan, self.scale)  # a resumed run's changed flags have now proved valid

    def _with_written_corpus(self, recipe: str, teacher: str) -> PreparedData:
        count, samples = (
            self._images_to_write(recipe),
            recipe_section(recipe, "stages").get("samples", 8),
        )
        if self.seconds_left:
            count = max(
                1, min(count, int(0.6 * self.seconds_left / self._writing_seconds(teacher)))
            )
        run = self.stage(teacher).run
        return with_written_corpus(
            self.data, run, count, samples, self.stages, self.device, has_begun(self.run)
        )

    def _images_to_write(self, recipe: str) -> int:
        wanted = recipe_section(recipe, "stages").get("images", 1200) * (self.scale or 1)
        return max(1, min(int(wanted), self.data.counts["unpaired_images"]))

    def _writing_seconds(self, teacher: str) -> float:
        return self.stage(teacher).costs(teacher).captioning

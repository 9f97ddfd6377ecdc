"""Making a training plan from the data, the recipe and the user's flags. It changes nothing."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.extensions import LABELLERS
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.common.settings import OLLAMA, listed
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import StreamSettings
from fairseq_fsic.models.checkpoint import is_export, read_model, read_stored
from fairseq_fsic.models.pretrained.data import PretrainedData
from fairseq_fsic.models.pretrained.spec import DEFAULT_MODEL, QUICKER_MODEL
from fairseq_fsic.models.pretrained.tower import Tower
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.models.registry import ARCHITECTURES, LOOKUP, PRETRAINED, load_decoders
from fairseq_fsic.project.project import find_model
from fairseq_fsic.settings import Recipe
from fairseq_fsic.text.form import notes_on_forms
from fairseq_fsic.training.choice import Choice, choose_recipe
from fairseq_fsic.training.estimate import costs_of, training_seconds
from fairseq_fsic.training.flags import number, scaled
from fairseq_fsic.training.plan import (
    STAGES,
    TrainingPlan,
    stored_plan,
    with_given,
    without_planning,
)
from fairseq_fsic.training.recipes import Flags, lasting, recipe_flags, recipe_section, suited
from fairseq_fsic.training.schedule import (
    FEW_PAIRS,
    PASSES,
    continued,
    is_pretrained,
    sized_flags,
    small_recipe,
    unread_columns,
    vocabulary_for,
    warnings_for,
    with_teachers_in_step,
    with_updates,
)
from fairseq_fsic.training.steps import OF_PRETRAINED, Label, Role, Train, device_of, given_to

# Images that are labelled: by the teachers, from the corpus, and by a user's own labeller.
DISTILLED, RETRIEVED_IMAGES, LABELLED = 100, 300, 600
LEAST_UNPAIRED = 20  # images, for self-distillation to be worth its time
PSEUDO_CAPTIONS = 3  # of each image
LEAST_WEIGHT = 0.05  # one with less does not repay its time in training
UNJUDGED = 10  # validation images for a model whose score decides nothing
TUTORS_LABELS = f"{STAGES}/labels-0.json"
MARGIN, SHORTER, SHORTEST = 0.85, 0.85, 0.05  # of the budget; from one try to the next; the last
STEPS_DOWN = (
    ("pretrained-resolution", 0, "each image is read whole, and not in tiles"),
    ("pretrained-model", QUICKER_MODEL, f"the base is the smaller {Path(QUICKER_MODEL).name}"),
)


def plan_training(
    data: PreparedData,
    run: Path,
    settings: Recipe,
    least_held_out: int = 0,
    tutored: int = 0,
) -> TrainingPlan:
    """The plan that the run began with, or else a new one.

    It holds out at least so many pairs if it can spare them; the default recipe always does.
    `tutored` is the number of images that a tutor labels.
    """
    given, recipe = settings.fairseq_flags(), str(settings.recipe or "")
    import_user_dir(given.get("user-dir"))
    if not data.counts["paired_images"] and not data.counts["unpaired_captions"]:
        raise InputError(
            f"{data.path}: has no captions to learn from. Get drafts to correct with "
            "`fsic suggest DATA --out review.html`"
        )
    if stored := stored_plan(run):
        _refuse_another(stored, run, settings)
        return replace(stored, notes=[])
    start = (
        find_model(Path(given["finetune-from-model"])) if "finetune-from-model" in given else None
    )
    choice = Choice(recipe) if recipe else None
    if start:
        choice, given = _from_earlier(data, start, recipe, given)
    choice = choice or choose_recipe(data, given)
    holds_out = (least_held_out or not recipe) and not start and "hold-out" not in given
    held = images_to_hold_out(data, least_held_out or 10) if holds_out else 0
    planner = Planner(data, choice.recipe, given, settings.scale, not recipe, held, start, tutored)
    plan = _within(planner, getattr(settings, "time_budget", None))
    if choice.reason:
        plan.notes.insert(0, f"The recipe is {choice.recipe}, as {choice.reason}.")
    return plan


def images_to_hold_out(data: PreparedData, least: int = 10) -> int:
    """A fifth of the pairs and at least `least`, if that leaves two thirds of them to learn."""
    count = len({entry.picture for entry in data.parts["train"].entries})
    if data.counts["valid_images"] or count < 3 * least:
        return 0
    return min(max(least, count // 5, min(10, count // 3)), 100)


@dataclass
class Planner:
    whole: PreparedData
    recipe: str
    given: Flags
    scale: float | None = None
    resize: bool = False  # fit a small decoder's schedule to the amount of data
    hold_out: int = 0
    start: Path | None = None  # a trained model to continue
    tutored: int = 0
    share: float = 1.0  # of every step, to keep a time budget

    def plan(self) -> TrainingPlan:
        self.data = PreparedData(self.whole.path, self.hold_out) if self.hold_out else self.whole
        self.data.cache_homes = self.whole.cache_homes
        self.stages = recipe_section(self.recipe, "stages")
        self.stated = recipe_flags(self.recipe) | self.given
        self.notes, self._encoded = list[str](), set[int]()
        self._refuse_idle_flags()
        steps = self._steps()
        last = steps[-1]
        assert isinstance(last, Train)
        if self.hold_out:
            steps.append(self._final(last))
        else:
            last.folder = "."
        self.notes[:0] = self._notes_on(last.flags)
        given = lasting(self.given)
        given.pop("max-update", None)
        return TrainingPlan(self.recipe, steps, given, self.scale, self.hold_out, self.notes)

    def _steps(self) -> list[Train | Label]:
        name, steps, inputs = Path(self.recipe).stem, list[Train | Label](), {}
        if "second-decoder" in self.stages and "second-decoder" not in self.given:
            steps.append(second := self._helper(self.stages["second-decoder"]))
            inputs["second-decoder"] = second.folder
        labels = self._first_labels()
        labelled = self.tutored
        if labels and isinstance(labels[-1], Label):
            inputs["labels"], labelled = labels[-1].file, len(labels[-1].rows)
        elif self.tutored:
            inputs["labels"] = TUTORS_LABELS
        steps += [*labels, teacher := self._main(name, inputs, labelled, self.start)]
        images = 0 if "labeller" in self.given else self._images_to_distil(bool(labelled))
        if not images:
            return steps
        for round in range(1, max(1, number(self.stated, "lesson-rounds")) + 1):
            teacher.flags["max-valid-images"] = UNJUDGED
            label = self._by_model(teacher, images, PSEUDO_CAPTIONS, round)
            label.least_weight = LEAST_WEIGHT
            # With few pairs, a new student takes their style from the labels, not their content.
            few = self.data.counts["paired_images"] < FEW_PAIRS
            inputs = inputs | {"labels": label.file}
            start = self.start if few else Path(teacher.folder)
            teacher = self._main(f"labelled-{round}", inputs, len(label.rows), start, student=True)
            steps += [label, teacher]
        return steps

    def _first_labels(self) -> list[Train | Label]:
        """The steps that label images before the first model of the recipe's own kind."""
        if "labeller" in self.given:
            if "teacher" in self.stages or self.tutored:
                raise InputError(
                    "--labeller cannot join a tutor or a teacher, which label the images"
                )
            name = str(self.given["labeller"])
            rows = self._rows_to_label(number(self.stated, "lesson-images") or LABELLED)
            own = {key: self.given[key] for key in LABELLERS[name].flags if key in self.given}
            summary = f"Label {len(rows)} uncaptioned images with the labeller {name}"
            return [Label(TUTORS_LABELS, rows, "labeller", name, flags=own, summary=summary)]
        if "teacher" in self.stages:
            teacher = self._helper(self.stages["teacher"])
            images, captions = self.stages.get("images", 1200), self.stages.get("samples", 8)
            return [teacher, self._by_model(teacher, images, captions, 1)]
        if is_pretrained(self.stated) and not (self.tutored or self.data.counts["paired_images"]):
            rows = self._rows_to_label(RETRIEVED_IMAGES)
            summary = f"Label {len(rows)} uncaptioned images with the corpus"
            return [Label(TUTORS_LABELS, rows, "corpus", summary=summary)]
        return []

    def _images_to_distil(self, has_labels: bool) -> int:
        """How many the teachers label for a student. Where that is none, a note says why."""
        if "lesson-images" in self.stated:
            return number(self.stated, "lesson-images")
        counts = self.data.counts
        if not self.stages.get("self-distillation") or has_labels or self.start:
            return 0
        if not number(self.stated, "unpaired-image-batch-size", 1):
            return 0
        if counts["paired_images"] >= FEW_PAIRS:
            why = f"{FEW_PAIRS} examples or more teach the style alone"
        elif counts["unpaired_images"] < LEAST_UNPAIRED:
            why = f"it needs {LEAST_UNPAIRED} of them, and there are {counts['unpaired_images']}"
        elif any(form.kind in ("paragraph", "json") for form in self.data.forms.values()):
            why = "for long captions, that would about double the time"
        else:
            return DISTILLED
        self.notes.append(f"The model does not learn from the uncaptioned images: {why}.")
        return 0

    def _main(
        self,
        name: str,
        inputs: dict[str, str],
        labelled: int,
        start: Path | None,
        student: bool = False,
    ) -> Train:
        resize = self.resize or "teacher" in self.stages
        own = given_to("main", is_pretrained(self.stated), without_planning(self.given))
        flags = sized_flags(self.data, self.recipe, own, self.scale, resize)
        if not student:
            self.notes += warnings_for(self.data, self.recipe, flags, own)
        if start and not student and self._shortens(self.recipe, resize, own):
            flags = continued(flags, self.recipe)
        if labelled and is_pretrained(flags | own):
            flags = self._with_labels(flags, own, labelled, student, bool(start))
        if start:
            inputs = inputs | {"start-from": str(start.resolve() if start == self.start else start)}
        return self._train(name, self.recipe, flags, "main", inputs, labelled)

    def _with_labels(
        self, flags: Flags, given: Flags, count: int, student: bool, continues: bool
    ) -> Flags:
        sections = ["labelled"]
        if student and not continues:
            sections.append("student")
        if self.tutored and not student:
            sections += ["tutored", f"tutored-{self.data.caption_kind}"]
        for section in sections:
            flags = flags | recipe_section(self.recipe, section)
        size = number(flags | given, "labelled-batch-size", StreamSettings.labelled_batch_size)
        updates = math.ceil(flags.pop("lesson-passes", 1) * count / size)
        if not continues:  # it has the pairs to learn too
            passes = 2 if student else PASSES
            on_pairs = passes * len(self.data.split("train").rows) * (self.scale or 1)
            updates = max(updates, math.ceil(on_pairs / (1 if student else 2)), 1)
        return with_updates(flags, updates)

    def _helper(self, recipe: str) -> Train:
        """A model of another kind, which gets only the flags that mean something to it."""
        recipe = suited(recipe, text_is_useful(self.data))
        own = given_to("helper", is_pretrained(recipe_flags(recipe)), self.given)
        flags = sized_flags(self.data, recipe, own, self.scale, True) | {"max-valid-images": 30}
        name, inputs = Path(recipe).stem, {}
        if self.start:
            earlier = (self.start if self.start.is_dir() else self.start.parent) / STAGES / name
            if earlier.exists():
                inputs["start-from"] = str(earlier.resolve())
                flags = continued(flags, recipe) if self._shortens(recipe, True, own) else flags
        return self._train(name, recipe, flags, "helper", inputs, 0)

    def _final(self, scored: Train) -> Train:
        """It goes on from the scored model, and makes at least one pass over all the pairs."""
        whole = PreparedData(self.whole.path, 0)
        own = given_to("final", is_pretrained(scored.flags), without_planning(self.given))
        flags = sized_flags(
            whole, self.recipe, own, self.scale, self.resize or "teacher" in self.stages
        )
        inputs, count = dict(scored.inputs), whole.counts["paired_images"]
        if flags.get("arch") == LOOKUP:
            summary = f"Make it again of all {count} captioned images"
            return Train(".", flags | own | {"hold-out": 0}, "final", summary=summary)
        keeps_labels = self.tutored or "labeller" in self.given or not is_pretrained(flags | own)
        flags = scaled(continued(flags, self.recipe), self.share)
        if "labels" in inputs and not keeps_labels:
            del inputs["labels"]
        elif "labels" in inputs and is_pretrained(flags | own):
            flags = self._with_labels(flags, own, 1, False, True)
        if "lora-rank" in scored.flags:
            flags["lora-rank"] = scored.flags["lora-rank"]
        one_pass = math.ceil(count / number(flags | own, "batch-size", 50))
        flags = with_updates(flags, max(number(flags, "max-update"), one_pass))
        if is_pretrained(flags | own) and "teacher-alpha" in flags:
            flags = with_teachers_in_step(flags)
        flags = with_given(flags, "final", without_planning(self.given)) | {"hold-out": 0}
        inputs["start-from"] = scored.folder
        seconds = training_seconds(whole, flags, 0)
        summary = f"Continue briefly on all {count} captioned images"
        return Train(".", flags, "final", inputs, summary, seconds)

    def _train(
        self,
        name: str,
        recipe: str,
        flags: Flags,
        role: Role,
        inputs: dict[str, str],
        labelled: int,
    ) -> Train:
        flags = scaled(flags, self.share)
        if is_pretrained(flags) and "teacher-alpha" in flags:
            flags = with_teachers_in_step(flags)
        if role == "main" and "arch" in self.given:
            flags["arch"] = self.given["arch"]
        flags = with_given(flags, role, without_planning(self.given))
        if self.hold_out:
            flags["hold-out"] = self.hold_out
        step = Train(f"{STAGES}/{name}", flags, role, inputs)
        step.summary = self._summary(recipe, flags, labelled)
        if flags.get("arch") != LOOKUP:
            valid = self.data.split("valid").rows.tolist() if self.data.unseen_images else []
            rows = [
                *self.data.split("train").rows,
                *valid[: number(flags, "max-valid-images") or None],
            ]
            uncached = self._uncached(flags, rows) + (self.tutored if role == "main" else 0)
            paused = flags | given_to(role, is_pretrained(flags), without_planning(self.given))
            step.seconds = training_seconds(self.data, paused, uncached)
        return step

    def _by_model(self, model: Train, images: int, captions: int, round: int) -> Label:
        rows, costs = self._rows_to_label(images), costs_of(self.data, model.flags)
        seconds = len(rows) * costs.decoding + self._uncached(model.flags, rows) * costs.tower
        summary = (
            f"Have that model caption {len(rows)} uncaptioned images, and weigh its captions by "
            "their likelihood, their shape and how well the image supports them"
        )
        flags = {name: model.flags[name] for name in model.flags.keys() & {"pretrained-precision"}}
        file = f"{STAGES}/labels-{round}.json"
        return Label(file, rows, "model", model.folder, captions, flags, summary, seconds)

    def _rows_to_label(self, count: int) -> list[int]:
        """The unpaired images that cover the others best."""
        if not self.data.counts["unpaired_images"]:
            raise InputError(f"{self.data.path}: has no unpaired images to label")
        count = max(1, int(count * (self.scale or 1) * self.share))
        return self.data.unpaired_image_rows[covering_images(self.data, count)].tolist()

    def _uncached(self, flags: Flags, rows: list[int]) -> int:
        """How many of the images neither the cache nor an earlier step has been through."""
        new = [row for row in rows if row not in self._encoded]
        self._encoded.update(new)
        return uncached_images(self.data, flags, new)

    def _shortens(self, recipe: str, resize: bool, given: Flags) -> bool:
        """Whether a model that continues an earlier one trains only briefly."""
        has_schedule = self.scale or "max-update" in given
        return bool(resize or recipe_section(recipe, "continued")) and not has_schedule

    def _refuse_idle_flags(self) -> None:
        if is_pretrained(self.stated):
            return
        asked = [name for name in self.given if name in OF_PRETRAINED and self.given[name] != ""]
        if "teacher" in self.stages:
            asked = []
        if number(self.stated, "lesson-images") and "labeller" not in self.given:
            asked.append("lesson-images")
        if asked:
            raise InputError(
                f"--{asked[0]} is for a pretrained model, and the recipe {self.recipe} trains "
                "another kind. Leave it out, or give --recipe pretrained"
            )

    def _summary(self, recipe: str, flags: Flags, labelled: int) -> str:
        count, counts = len(self.data.split("train").rows), self.data.counts
        learned = [f"{count} captioned images"] if count else []
        if labelled:
            learned.append(f"the {labelled} labelled ones")
        reads_corpus = not is_pretrained(flags) and number(flags, "unpaired-caption-batch-size", 1)
        if reads_corpus and counts["unpaired_captions"]:
            learned.append(f"{counts['unpaired_captions']} unpaired captions")
        if flags.get("arch") == LOOKUP:
            action = "Make a lookup model of"
        elif is_pretrained(flags):
            action = f"Fine-tune {Path(str(flags['pretrained-model'])).name} on"
        else:
            action = "Train a small decoder on"
        summary = f"{action} {' and '.join(learned)}"
        if float(flags.get("stop-at-fit", 0)):
            summary += ", until they fit"
        summary += f" (recipe {recipe})"
        if self.data.unseen_images:
            summary += f", and score it on {self.data.unseen_images} others"
        return summary

    def _notes_on(self, flags: Flags) -> list[str]:
        used, forms = listed(str(flags.get("context", ""))), self.data.forms
        notes = [f"The model reads the columns {', '.join(used)}."] if used else []
        for column, why in unread_columns(self.data).items():
            if column not in used:
                reason = (
                    why or "as asked" if is_pretrained(flags) else "this model reads no context"
                )
                notes.append(f"The column {column!r} is ignored: {reason}.")
        if flags.get("keep-form") == "on":
            notes += notes_on_forms(forms)
        if is_pretrained(flags) and any(form.kind == "paragraph" for form in forms.values()):
            notes.append(
                "A model of this size cannot see enough for long captions. It writes only the "
                "sentences that the image supports, so its captions are shorter than yours, and "
                "some still have a false detail. A large one does far better. "
                f"With Ollama, add:\n  {OLLAMA}"
            )
        return notes


def uncached_images(data: PreparedData, flags: Flags, rows: list[int]) -> int:
    vocabulary = vocabulary_for(flags, data)
    if not isinstance(vocabulary, PretrainedVocabulary):
        return 0
    tower = Tower(vocabulary, device_of(flags), flags.get("pretrained-precision", "auto"))
    return PretrainedData(data, tower).prepare_images(rows)[0]


def _within(planner: Planner, minutes: float | None) -> TrainingPlan:
    """With all its steps shortened if they would take longer."""

    def seconds(one: Planner) -> float:
        return sum(step.seconds for step in one.plan().steps)

    if not minutes:
        return planner.plan()
    notes, allowed = [], MARGIN * 60 * minutes
    for name, value, says in STEPS_DOWN:
        flags = planner.plan().last.flags
        is_free = flags.get("pretrained-model") == DEFAULT_MODEL and name not in planner.given
        # Half of a schedule costs a model less than it loses by seeing less.
        can_step_down = is_free and flags.get(name) and not planner.start
        if can_step_down and seconds(replace(planner, share=0.5)) > allowed:
            notes.append(f"To fit {minutes:.3g} minutes, {says}.")
            planner = replace(planner, given=planner.given | {name: value})
    if seconds(planner) > allowed:
        planner = replace(planner, given={"max-valid-images": 30} | planner.given)
    while seconds(planner) > allowed and planner.share > SHORTEST:
        planner = replace(planner, share=planner.share * SHORTER)
    if planner.share < 1:
        notes.append(f"To fit {minutes:.3g} minutes, the schedule is cut to {planner.share:.0%}.")
    if seconds(planner) > 60 * minutes:
        notes.append(f"Even the shortest schedule takes about {in_words(seconds(planner))}.")
    plan = planner.plan()
    plan.notes += notes
    return plan


def _refuse_another(plan: TrainingPlan, run: Path, settings: Recipe) -> None:
    recipe = Path(settings.recipe or plan.recipe).name
    if plan.recipe and recipe != Path(plan.recipe).name:
        raise InputError(
            f"{run}: holds another model, of the recipe {plan.recipe}. Use a new --save-dir"
        )
    if plan.recipe and settings.scale not in (None, plan.scale):
        raise InputError(
            f"{run}: began with another --scale. Lengthen it with --max-update, "
            "or use a new --save-dir"
        )


def _from_earlier(
    data: PreparedData, start: Path, recipe: str, flags: Flags
) -> tuple[Choice, Flags]:
    """The earlier model's recipe, unless another is named, and the flags that give its shape."""
    settings = read_stored(start).settings
    arch, earlier = settings["_name"], stored_plan(start if start.is_dir() else start.parent)
    if arch == PRETRAINED and is_export(start) and "pretrained-model" not in flags:
        vocabulary = read_model(start).interface.vocabulary  # it knows only a folder's own name
        assert isinstance(vocabulary, PretrainedVocabulary)
        settings["pretrained_model"] = vocabulary.spec.source.name
    usual_recipe = {PRETRAINED: "pretrained", LOOKUP: "lookup"}.get(arch) or small_recipe(data)
    chosen = recipe or (earlier and earlier.recipe) or usual_recipe
    asked = flags.get("arch") or recipe_flags(chosen).get("arch")
    load_decoders()
    if arch not in ARCHITECTURES or (asked != arch and (recipe or "arch" in flags)):
        return Choice(chosen), flags
    usual = vars(ARCHITECTURES[arch].settings())
    names = [n for n in (*usual, "ensemble_size") if n not in ("dropout", "pretrained_precision")]
    shape = {n.replace("_", "-"): settings[n] for n in names if settings.get(n, "") != ""}
    stated = {n.replace("_", "-"): value for n, value in usual.items()} | recipe_flags(chosen, arch)
    for decided in (
        "pretrained-resolution",
        "lora-rank",
    ):  # for a new model, by the data or a tutor
        stated.pop(decided, None)
    shape = {n: value for n, value in (shape | {"arch": arch}).items() if value != stated.get(n)}
    return Choice(chosen), shape | flags

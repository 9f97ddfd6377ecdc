"""A run's folder: settling its options for good, fitting its time, and taking its steps."""

import json
import logging
import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fairseq_fsic.assembly.saved import is_export, read_model, read_stored
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import locked
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.data import migrations
from fairseq_fsic.data.checkpoints import find_checkpoint, read_checkpoint, updates_done
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.labels import Labels
from fairseq_fsic.decoders.registry import ARCHITECTURES, traits_of
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import Measure
from fairseq_fsic.project.project import find_model
from fairseq_fsic.training.choice import Choice, choose_recipe
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.plan import STAGES, Options, Step, images_to_hold_out, plan_steps
from fairseq_fsic.training.recipes import Flags, lasting, recipe_flags
from fairseq_fsic.training.resuming import recorded_flags
from fairseq_fsic.training.sizing import small_recipe, unread_columns
from fairseq_fsic.training.steps import Train
from fairseq_fsic.training.timing import Costs, Timings
from fairseq_fsic.vlm.spec import DEFAULT_MODEL, QUICKER_MODEL

log = logging.getLogger(__name__)

RECORD = "recipe.json"
MARGIN, SHORTER, SHORTEST = 0.85, 0.85, 0.05  # of the budget; from one try to the next; the last
STEPS_DOWN = (
    ("pretrained-resolution", 0, "each image is read whole, and not in tiles"),
    ("pretrained-model", QUICKER_MODEL, f"the base is the smaller {Path(QUICKER_MODEL).name}"),
)


@dataclass(frozen=True)
class Run:
    data: PreparedData
    path: Path
    options: Options
    reason: str = ""  # for its recipe
    timings: Timings = field(default_factory=Timings)

    @classmethod
    def open(
        cls,
        data: PreparedData,
        path: Path,
        recipe: str | None,
        flags: Flags,
        scale: float | None = None,
        scored: int = 0,
        tutored: Labels | None = None,
    ) -> "Run":
        """One that has begun keeps its options.

        It holds out at least `scored` pairs if it can spare them. The default recipe always does.
        """
        if not data.counts["paired_images"] and not data.counts["unpaired_captions"]:
            raise InputError(
                f"{data.path}: has no captions to learn from. Get drafts to correct with "
                "`fsic suggest DATA --out review.html`"
            )
        flags = dict(flags)
        start = (
            find_model(Path(flags.pop("finetune-from-model")))
            if "finetune-from-model" in flags
            else None
        )
        if _has_begun(path):
            options = _resumed(data, path, recipe, flags, scale, start)
            return cls(data, path, replace(options, tutored=tutored))
        choice = Choice(recipe) if recipe else None
        if start:
            choice, flags = _from_earlier(data, start, recipe, flags)
        choice = choice or choose_recipe(data, flags)
        holds = bool(scored or not recipe) and not start and "hold-out" not in flags
        options = Options(
            choice.recipe,
            flags,
            scale,
            not recipe,
            1.0,
            holds * images_to_hold_out(data, scored or 10),
            start,
            tutored,
        )
        return cls(data, path, options, choice.reason)

    @cached_property
    def steps(self) -> list[Step]:
        """Those that are left. A step that has begun needs none of those before it."""
        steps = plan_steps(self.data, self.path, self.options)
        return steps[max([i for i, step in enumerate(steps) if step.has_begun], default=0) :]

    @property
    def last(self) -> Train:
        assert isinstance(self.steps[-1], Train)
        return self.steps[-1]

    def costs(self) -> Costs:
        """Of the finished model."""
        return self.timings.of(self.last.command(), self.last.data)

    def seconds(self) -> float:
        return sum(step.seconds(self.timings) for step in self.steps)

    def within(self, minutes: float | None) -> "Run":
        """A new run, with all its steps shortened if they would take longer."""
        if not minutes or _has_begun(self.path):
            return self
        run = self
        for flag, value, says in STEPS_DOWN:
            # Half of a schedule costs a model less than it loses by seeing less.
            halved = replace(run, options=replace(run.options, share=0.5))
            usual = run.last.command().flags.get("pretrained-model") == DEFAULT_MODEL
            free = flag not in run.options.flags and run.last.command().flags.get(flag)
            if (
                usual
                and free
                and not run.options.start
                and halved.seconds() > MARGIN * 60 * minutes
            ):
                log.info("To fit %.3g minutes, %s.", minutes, says)
                flags = run.options.flags | {flag: value}
                run = replace(run, options=replace(run.options, flags=flags))
        while run.seconds() > MARGIN * 60 * minutes and run.options.share > SHORTEST:
            flags = {"max-valid-images": 30} | run.options.flags
            share = run.options.share * (SHORTER if flags == run.options.flags else 1)
            run = replace(run, options=replace(run.options, share=share, flags=flags))
        if run.seconds() > 60 * minutes:
            log.warning("Even the shortest schedule takes about %s.", in_words(run.seconds()))
        if run.options.share < 1:
            percent = 100 * run.options.share
            log.info("To fit %.3g minutes, the schedule is cut to %.0f%%.", minutes, percent)
        return run

    def describe(self, seconds: float | None = None, *later: str) -> list[str]:
        """The lines that tell the user what will happen."""
        command = self.last.command()
        lines = [f"The recipe is {self.options.recipe}, as {self.reason}."] * bool(self.reason)
        used = [column for column in str(command.flags.get("context", "")).split(",") if column]
        lines += [f"The model reads the columns {', '.join(used)}."] * bool(used)
        for column, why in unread_columns(self.data).items():
            if column not in used:
                reason = why or "as asked" if command.has_tower else "this model reads no context"
                lines.append(f"The column {column!r} is ignored: {reason}.")
        if command.flags.get("keep-form") == "on" and (rules := self.last.data.form.rules()):
            lines.append(
                f"Like yours, every caption {'; '.join(rules)}. --keep-form off drops that."
            )
        lines.append(f"The plan, about {in_words(seconds)}:" if seconds else "The plan:")
        return lines + [f"  {n}. {step}." for n, step in enumerate([*self.steps, *later], 1)]

    def execute(self) -> None:
        new = not self.path.exists()
        try:
            with locked(self.path / ".lock", self.path):
                if not _has_begun(self.path):
                    self._record()
                for step in self.steps:
                    step.execute()
                if not (self.path / RECORD).exists():
                    self._record()
        except InputError:
            if new and not _has_begun(self.path):
                shutil.rmtree(self.path, ignore_errors=True)
            raise

    def _record(self) -> None:
        flags = lasting(self.options.flags)
        flags.pop("max-update", None)  # it may be only a pause
        own = {"flags": flags, "start": None, "tutored": None}
        write_json(self.path / RECORD, asdict(self.options) | own)


class Validated(NamedTuple):
    score: Interval
    images: int
    update: int


def scored_model(run: Path, data: PreparedData) -> tuple[Path, PreparedData]:
    """The run itself, or if it went on to learn its held-out pairs, the model from before that."""
    options = _record_in(run)
    if not options or not options.hold_out:
        return run, data
    start = Path(read_checkpoint(find_checkpoint(run))["cfg"]["task"]["start_from"])
    return run / STAGES / start.name, PreparedData(data.path, options.hold_out)


def validation_of(run: Path, measure: Measure) -> Validated | None:
    """The score that the run's best checkpoint had."""
    state = read_checkpoint(find_checkpoint(run))
    update, key = updates_done(state), measure.key
    # Up to version 3, only the log had the scores.
    kept = state["task_state"].get("validation")
    for stats in read_history(run)["valid"] if kept is None else [kept]:
        if stats.get("num_updates") == update and key in stats:
            mean = stats[key]
            ends = (stats.get(f"{key}_{end}") or mean for end in ("low", "high"))
            return Validated(Interval(mean, *ends), int(stats.get("images", 0)), update)
    return None


def _has_begun(run: Path) -> bool:
    return any(run.rglob("checkpoint*.pt"))


def _record_in(run: Path) -> Options | None:
    if not (run / RECORD).exists():
        return None
    return Options(**migrations.options_of(json.loads((run / RECORD).read_bytes())))


def _resumed(
    data: PreparedData,
    run: Path,
    recipe: str | None,
    flags: Flags,
    scale: float | None,
    start: Path | None,
) -> Options:
    kept = _record_in(run) or Options(recipe or small_recipe(data), resize=not recipe)
    if recipe and Path(recipe).name != Path(kept.recipe).name:
        raise InputError(
            f"{run}: holds another model, of the recipe {kept.recipe}. Use a new --save-dir"
        )
    flags = kept.flags | recorded_flags(run) | flags
    if kept.hold_out:  # each step sets its own
        flags.pop("hold-out", None)
    return replace(
        kept, recipe=recipe or kept.recipe, flags=flags, scale=scale or kept.scale, start=start
    )


def _from_earlier(
    data: PreparedData, start: Path, recipe: str | None, flags: Flags
) -> tuple[Choice, Flags]:
    """The earlier model's recipe, unless another is named, and the flags that give its shape."""
    settings = read_stored(start).settings
    if is_export(start) and "pretrained-model" not in flags:  # it knows only a folder's own name
        vocabulary = read_model(start).interface.vocabulary
        placed = traits_of(settings["_name"]).with_place(settings, vocabulary)
        settings |= {name: placed[name] for name in settings.keys() & {"pretrained_model"}}
    arch, kept = settings["_name"], _record_in(start if start.is_dir() else start.parent)
    named = recipe is not None
    recipe = recipe or (kept and kept.recipe) or traits_of(arch).recipe or small_recipe(data)
    asked = flags.get("arch") or recipe_flags(recipe).get("arch")
    if arch not in ARCHITECTURES or (asked != arch and (named or "arch" in flags)):
        return Choice(recipe), flags
    usual = vars(ARCHITECTURES[arch].settings())
    names = [n for n in (*usual, "ensemble_size") if n not in ("dropout", "pretrained_precision")]
    shape = {n.replace("_", "-"): settings[n] for n in names if settings.get(n, "") != ""}
    stated = {n.replace("_", "-"): value for n, value in usual.items()} | recipe_flags(recipe, arch)
    for chosen in ("pretrained-resolution", "lora-rank"):  # for a new model, by the data or a tutor
        stated.pop(chosen, None)
    shape = {n: value for n, value in (shape | {"arch": arch}).items() if value != stated.get(n)}
    return Choice(recipe), shape | flags

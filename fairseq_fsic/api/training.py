import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import Place, data_of, flags_of, require_positive
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training.runs import Run, scored_model, validation_of
from fairseq_fsic.training.steps import Train

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """It stands for the run's folder wherever a path is taken."""

    path: Path
    recipe: str
    measure: str  # "CIDEr" for captions of one sentence, and otherwise "Word F1"
    score: Interval | None = None  # on images that it had not learned; None without any
    images: int = 0  # how many those are
    update: int | None = None  # of the checkpoint that had the score
    held_out: bool = False  # they are pairs, which it has learned since

    @classmethod
    def of(cls, run: Path, recipe: str, data: PreparedData) -> "Trained":
        measure, (model, _) = measure_for(data.caption_kind), scored_model(run, data)
        score, images, update = validation_of(model, measure) or (None, 0, None)
        return cls(run, recipe, measure.name, score, images, update, model != run)

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        if not self.score:
            return "No score: all the captioned images were used for training."
        if self.held_out:
            judged = f"{self.score} on {self.images} captioned images"
            return f"{self.measure} is {judged} that were held out. It then learned those too."
        judged = f"{self.score} on {self.images} images"
        return f"Best validation {self.measure} {judged}, at update {self.update}."


def train(
    data: Place,
    save_dir: Place,
    *,
    recipe: Place | None = None,
    scale: float | None = None,
    time_budget: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
    progress: Listener | None = None,
) -> Trained:
    """Train through fairseq-train, or continue a run. `flags` go to it and override the recipe."""
    require_positive(time_budget=time_budget)
    with reporting_to(progress):
        run = _opened(data, save_dir, recipe, scale, flags_of(flags, prompt, context, gpus))
        run = run.within(time_budget)
        # Timing a small decoder would take a good part of its training.
        slow = any(step.command().has_tower for step in run.steps if isinstance(step, Train))
        timed = (slow or time_budget) and not run.steps[0].has_begun
        log.info("\n".join(run.describe(run.seconds() if timed else None)))
        run.execute()
    return Trained.of(run.path, run.options.recipe, run.data)


def training_command(
    data: Place,
    save_dir: Place,
    *,
    recipe: Place | None = None,
    scale: float | None = None,
    time_budget: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> list[str]:
    """The fairseq-train command that `train` would run last. The whole plan goes to the log."""
    run = _opened(data, save_dir, recipe, scale, flags_of(flags, prompt, context, gpus))
    run = run.within(time_budget)
    log.info("\n".join(run.describe()))
    return run.last.command(advise=True).words()


def _opened(
    data: Place, run: Place, recipe: Place | None, scale: float | None, flags: dict[str, Any]
) -> Run:
    require_positive(scale=scale)
    return Run.open(data_of(data), Path(run), str(recipe or "") or None, flags, scale)

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import Place, flags_of, require_positive
from fairseq_fsic.common.devices import require_gpus
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training.jobs import STAGES, Job
from fairseq_fsic.training.logs import kept_validation, score_of
from fairseq_fsic.training.runs import cross_validated, settled, train_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """It stands for the run's folder wherever a path is taken."""

    path: Path
    recipe: str
    measure: str  # "CIDEr" for captions of one sentence, and otherwise "Word F1"
    score: Interval | None = None  # on the validation images; None without any
    images: int = 0  # validation images
    update: int | None = None  # of the best checkpoint
    cross_validated: Interval | None = None  # the recipe's, if the default chose it so

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        if self.score:
            judged = f"{self.score} on {self.images} images"
            return f"Best validation {self.measure} {judged}, at update {self.update}."
        text = "The finished model is kept. It has no score, as no captioned image is new to it."
        recipes = f" Its recipe scored {self.measure} {self.cross_validated} by cross-validation."
        return text + recipes * bool(self.cross_validated)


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
    job = _job(data, save_dir, scale, time_budget, gpus, flags_of(flags, prompt, context))
    with reporting_to(progress):
        name = train_run(job, str(recipe) if recipe else None)
    measure = measure_for(job.data.caption_kind)
    if job.data.unseen_images and (kept := kept_validation(job.run)):
        judged = (score_of(kept, measure), int(kept["images"]), int(kept["num_updates"]))
        return Trained(job.run, name, measure.name, *judged)
    return Trained(job.run, name, measure.name, cross_validated=cross_validated(job.run))


def training_command(
    data: Place,
    save_dir: Place,
    *,
    recipe: Place | None = None,
    scale: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> list[str]:
    """The fairseq-train command that `train` would run last."""
    job = _job(data, save_dir, scale, None, gpus, flags_of(flags, prompt, context))
    job, name = settled(job, str(recipe) if recipe else None)
    for helper in job.helpers(name).values():
        log.info("A real run trains %s first, in %s.", helper, job.stage(helper).run)
    return job.plan(name, advise=True).command()


def _job(
    data: Place,
    save_dir: Place,
    scale: float | None,
    minutes: float | None,
    gpus: int | None,
    overrides: dict[str, Any],
) -> Job:
    require_positive(scale=scale, time_budget=minutes, gpus=gpus)
    run = Path(save_dir)
    if gpus:
        require_gpus(gpus, "cpu" in overrides)
        overrides["distributed-world-size"] = gpus
    deadline = minutes and time.monotonic() + 60 * minutes
    return Job(PreparedData(Path(data)), run, run / STAGES, overrides, scale, deadline)

"""What a finished run says of itself."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation.intervals import Interval
from fairseq_fsic.evaluation.measures import measure_for
from fairseq_fsic.models.checkpoint import (
    CONFIG,
    find_checkpoint,
    is_export,
    read_checkpoint,
    updates_done,
)
from fairseq_fsic.training.logs import read_history
from fairseq_fsic.training.plan import TrainingPlan
from fairseq_fsic.training.steps import Train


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
    def of(cls, run: Path, plan: TrainingPlan, data: PreparedData) -> "Trained":
        measure, scores = measure_for(data.caption_kind), _validation_of(run / plan.scored)
        if measure.key not in scores:
            return cls(run, plan.recipe, measure.name)
        mean = scores[measure.key]
        ends = (scores.get(f"{measure.key}_{end}") or mean for end in ("low", "high"))
        images, update = int(scores.get("images", 0)), int(scores.get("num_updates", 0))
        score = Interval(mean, *ends)
        return cls(run, plan.recipe, measure.name, score, images, update or None, plan.hold_out > 0)

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        if not self.score:
            return "No score: all the captioned images were used for training."
        if self.held_out:
            judged = f"{self.score} on {self.images} captioned images"
            return f"{self.measure} is {judged} that were held out. It then learned those too."
        judged = f"{self.measure} {self.score} on {self.images} images"
        return (
            f"Best validation {judged}, at update {self.update}."
            if self.update
            else f"Validation {judged}."
        )


def _validation_of(folder: Path) -> dict[str, float]:
    """The scores that the best checkpoint had."""
    if is_export(folder):
        return json.loads((folder / CONFIG).read_bytes()).get("validation", {})
    state = read_checkpoint(find_checkpoint(folder))
    kept = state["task_state"]["validation"]
    history = read_history(folder)["valid"] if kept is None else [kept]
    return next((one for one in history if one.get("num_updates") == updates_done(state)), {})


def drop_leftovers(run: Path, plan: TrainingPlan) -> None:
    """A finished round keeps only what captioning, scoring, exporting and continuing need."""
    for step in (step for step in plan.steps if isinstance(step, Train)):
        folder = run / step.folder
        if step.folder in (".", plan.scored) or step.role == "helper":
            keep_only_teachers(folder)
        else:
            for file in folder.glob("checkpoint*.pt"):
                file.unlink()


def keep_only_teachers(folder: Path) -> None:
    """The optimiser's state is as large as all the rest, and only resuming would read it."""
    if not any(folder.glob("checkpoint*.pt")):
        return
    state = read_checkpoint(find_checkpoint(folder))
    state["last_optimizer_state"] = None
    for name in [name for name in state["model"] if name.startswith("core.students.")]:
        state["model"][name] = state["model"][name.replace("students", "teachers.members", 1)]
    with replacing(folder / "checkpoint_best.pt") as draft:
        torch.save(state, draft)  # a tensor that has two names is written once
    (folder / "checkpoint_last.pt").unlink(missing_ok=True)

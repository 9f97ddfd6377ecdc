import logging
from pathlib import Path

from fairseq_fsic.api.learning import check_flags
from fairseq_fsic.api.plan import Plan, PlanStep
from fairseq_fsic.api.subjects import data_set
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.registry import LOOKUP
from fairseq_fsic.settings import TrainSettings, command
from fairseq_fsic.training.flags import command_words
from fairseq_fsic.training.plan import TrainingPlan, without_planning
from fairseq_fsic.training.planner import plan_training
from fairseq_fsic.training.runs import Trained

log = logging.getLogger(__name__)


@command(TrainSettings, "data", "save_dir")
def train(settings: TrainSettings) -> Trained:
    """Train through fairseq-train, or continue a run. `flags` go to it and override the recipe."""
    data, run, plan = _planned(settings)
    plan.run(data, run, settings.fairseq_flags())
    return Trained.of(run, plan, data)


@command(TrainSettings, "data", "save_dir")
def training_command(settings: TrainSettings) -> list[str]:
    """The fairseq-train command that `train` would run last. The whole plan goes to the log."""
    data, run, plan = _planned(settings)
    flags = plan.last.final_flags(run, without_planning(settings.fairseq_flags()))
    if flags.get("arch") == LOOKUP:
        raise InputError(
            "a lookup model is measured from the data, and fairseq-train has no part in it"
        )
    return command_words(data.path, run, flags)


def _planned(settings: TrainSettings) -> tuple[PreparedData, Path, TrainingPlan]:
    check_flags(settings)
    data, run = data_set(settings.data), Path(settings.save_dir)
    plan = plan_training(data, run, settings)
    Plan(plan.notes, [PlanStep(one.summary, bool, one.seconds) for one in plan.left(run)]).show()
    return data, run, plan

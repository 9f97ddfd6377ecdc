"""One training run and its captions, kept so that an interrupted study continues."""

import json
from pathlib import Path
from typing import Any

from fairseq_fsic.api.evaluation import caption_split
from fairseq_fsic.assembly.checks import Run, idle_settings, refuse_conflicts
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.results import as_results, read_results
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan


def run_folder(out: Path, variant: str, seed: int) -> Path:
    return out / "runs" / variant.replace("/", ",") / f"seed{seed}"


def effective_flags(plan: Plan, data: PreparedData) -> dict[str, Any]:
    """Equal for two plans that would train the same model."""
    given = {name.replace("-", "_"): value for name, value in plan.flags.items()}
    for name, default in vars(Run({}, data)).items():
        try:
            if isinstance(default, str | int | float):
                given[name] = type(default)(given.get(name, default))
        except ValueError:
            raise InputError(f"{flag(name)} cannot be {given[name]!r}") from None
    run = Run(given, data)
    refuse_conflicts(run)
    ignored = {*idle_settings(run), "save_dir", "tensorboard_logdir", "traits"}
    return {name: value for name, value in vars(run).items() if name not in ignored}


def run_trial(plan: Plan, data: PreparedData, split_name: str, quiet: bool = False) -> list[str]:
    """Train unless that is done, and return the split's captions."""
    _claim(plan, data)
    split, results = data.split(split_name), plan.run / f"results-{split_name}.json"
    if not results.exists():
        run_plan(plan, quiet)
        import_user_dir(plan.overrides.get("user-dir"))
        captioner = Captioner.load(plan.run, "cpu" if plan.flags.get("cpu") else None)
        write_json(results, as_results(split.entries, caption_split(captioner, data, split)))
    return read_results(results, split.entries)[0]


def run_trunk(plan: Plan, data: PreparedData, quiet: bool = False) -> None:
    _claim(plan, data)
    run_plan(plan, quiet)


def _claim(plan: Plan, data: PreparedData) -> None:
    wanted: dict[str, Any] = {
        "flags": plan.recipe | plan.overrides,
        "data": data.manifest["inputs"],
    }
    record = plan.run / "trial.json"
    if not record.exists():
        write_json(record, wanted)
    elif json.loads(record.read_bytes()) != wanted:
        raise InputError(f"{plan.run}: was trained with other settings or data. Use a new --out")

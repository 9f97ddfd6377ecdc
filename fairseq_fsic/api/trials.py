"""One training run and its captions, kept so that an interrupted study continues."""

import json
from dataclasses import replace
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
from fairseq_fsic.training.command import Command
from fairseq_fsic.training.plan import Step
from fairseq_fsic.training.steps import Train, device_of


def run_folder(out: Path, variant: str, seed: int) -> Path:
    return out / "runs" / variant.replace("/", ",") / f"seed{seed}"


def effective_flags(steps: list[Step]) -> list[dict[str, Any]]:
    """Equal for two plans that would train the same model."""
    return [_effective(step.command(), step.data) for step in steps if isinstance(step, Train)]


def _effective(command: Command, data: PreparedData) -> dict[str, Any]:
    given = {name.replace("-", "_"): value for name, value in command.flags.items()}
    for name, default in vars(Run({}, data)).items():
        try:
            if isinstance(default, str | int | float):
                given[name] = type(default)(given.get(name, default))
        except ValueError:
            raise InputError(f"{flag(name)} cannot be {given[name]!r}") from None
    run = Run(given, data)
    refuse_conflicts(run)
    ignored = {*idle_settings(run), "save_dir", "tensorboard_logdir", "traits"}
    ignored |= {"second_decoder", "start_from", "labels"}  # they name its own folder
    return {name: value for name, value in vars(run).items() if name not in ignored}


def run_trial(steps: list[Step], split_name: str, quiet: bool = False) -> list[str]:
    """Train unless that is done, and return the split's captions."""
    last = steps[-1]
    assert isinstance(last, Train)
    _claim(last)
    split, results = last.data.split(split_name), last.run / f"results-{split_name}.json"
    if not results.exists():
        for step in steps:
            step.execute(quiet)
        import_user_dir(last.flags.get("user-dir"))
        captioner = Captioner.load_model(last.run, device_of(last.flags))
        write_json(results, as_results(split.entries, caption_split(captioner, last.data, split)))
    return read_results(results, split.entries)[0]


def run_trunk(step: Train, quiet: bool = False) -> None:
    _claim(step)
    step.execute(quiet)


def _claim(step: Train) -> None:
    command = replace(step, run=step.run / "new").command()  # as it would begin, not as it resumes
    flags = json.loads(json.dumps(command.recipe | command.overrides, default=str))
    wanted, record = {"flags": flags, "data": step.data.manifest["inputs"]}, step.run / "trial.json"
    if not record.exists():
        write_json(record, wanted)
    elif json.loads(record.read_bytes()) != wanted:
        raise InputError(f"{step.run}: was trained with other settings or data. Use a new --out")

"""One training run and its captions, kept so that an interrupted study continues."""

import json
from pathlib import Path
from typing import Any

from fairseq_fsic.atomic import write_json
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.errors import InputError
from fairseq_fsic.metrics.results import as_results, read_results
from fairseq_fsic.studies.evaluation import caption_split
from fairseq_fsic.training.plan import Plan
from fairseq_fsic.training.process import run_plan
from fairseq_fsic.user_code import import_user_dir


def run_folder(out: Path, variant: str, seed: int) -> Path:
    return out / "runs" / variant.replace("/", ",") / f"seed{seed}"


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

"""What `fsic train` does with a run's folder: lock it, settle its recipe for good, and train."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_fsic.errors import InputError
from fairseq_fsic.storage.atomic import write_json
from fairseq_fsic.storage.checkpoints import find_checkpoint
from fairseq_fsic.storage.locks import locked
from fairseq_fsic.training.choice import choose_recipe
from fairseq_fsic.training.fitting import small_recipe
from fairseq_fsic.training.jobs import EARLIER, GENERAL, OF_PRETRAINED, Job

RECORD = "recipe.json"


def settled(job: Job, recipe: str | None) -> tuple[Job, str | None]:
    """A run that has begun keeps its recipe, and one that continues another takes that one's."""
    kept = _record_in(job.run) if any(job.run.rglob("checkpoint*.pt")) else {}
    if not kept and not recipe and EARLIER in job.overrides:
        earlier = _record_in(find_checkpoint(Path(job.overrides[EARLIER])).parent)
        kept = earlier and earlier | {"scale": None, "fit": True}
    if kept and recipe in (None, kept["recipe"]):
        return replace(job, scale=job.scale or kept["scale"], fit=kept["fit"]), kept["recipe"]
    return job, recipe


def compares(job: Job) -> bool:
    """Flags for one kind of model, or a run of an earlier release, leave nothing to choose."""
    begun = any(job.run.glob("checkpoint*.pt")) and not job.stages.exists()
    return job.overrides.keys() <= GENERAL | OF_PRETRAINED and not begun


def train_run(job: Job, recipe: str | None) -> None:
    counts = job.data.counts
    if not counts["paired_images"] and not counts["unpaired_captions"]:
        raise InputError(
            f"{job.data.path}: has no captions to learn from. Get drafts to correct with "
            "`fsic suggest DATA --out review.html`"
        )
    new = not job.run.exists()
    try:
        with locked(job.run / ".lock", job.run):
            (job, recipe), trained = settled(job, recipe), False
            if not recipe and compares(job):
                job = replace(job, fit=True)
                recipe, trained = choose_recipe(job)
            name, fit = recipe or small_recipe(job.data)[0], job.fit or not recipe
            record = {"recipe": name, "scale": job.scale, "fit": fit}
            if not any(job.run.glob("checkpoint*.pt")):  # or it may yet be refused
                write_json(job.run / RECORD, record)
            if not trained:
                job.train(recipe)
            write_json(job.run / RECORD, record)
    except InputError:
        if new and not any(job.run.rglob("*.pt")):
            shutil.rmtree(job.run, ignore_errors=True)
        raise


def _record_in(run: Path) -> dict[str, Any]:
    return json.loads((run / RECORD).read_bytes()) if (run / RECORD).exists() else {}

"""What `fsic train` does with a run's folder: lock it, settle its recipe for good, and train."""

import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_fsic.assembly.saved import read_stored
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import locked
from fairseq_fsic.decoders.registry import ARCHITECTURES, traits_of
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.training.choice import Choice, choose_recipe
from fairseq_fsic.training.context import USEFUL, verdicts
from fairseq_fsic.training.jobs import EARLIER, GENERAL, OF_ONE_KIND, Job
from fairseq_fsic.training.recipes import Flags, recipe_flags
from fairseq_fsic.training.resuming import has_begun, recorded_flags
from fairseq_fsic.training.sizing import small_recipe

log = logging.getLogger(__name__)

RECORD = "recipe.json"


def settled(job: Job, recipe: str | None) -> tuple[Job, str | None]:
    """A run that has begun keeps its recipe, and one that continues another takes that one's."""
    if kept := _record_in(job.run) if any(job.run.rglob("checkpoint*.pt")) else {}:
        if has_begun(job.run) and recipe and Path(recipe).name != Path(kept["recipe"]).name:
            raise InputError(
                f"{job.run}: holds another model, of the recipe {kept['recipe']}. "
                "Use a new --save-dir"
            )
        shared = {
            name: value for name, value in recorded_flags(job.run).items() if name in OF_ONE_KIND
        }
        job = replace(job, overrides=kept.get("flags", {}) | shared | job.overrides)
    elif EARLIER in job.overrides:
        job, kept = _from_earlier(job, recipe)
    if kept and (not recipe or Path(recipe).name == Path(kept["recipe"]).name):
        return replace(job, scale=job.scale or kept["scale"], resize=kept["fit"]), recipe or kept[
            "recipe"
        ]
    return job, recipe


def compares(job: Job) -> bool:
    """Flags for one kind of model, or a run of an earlier release, leave nothing to choose."""
    begun = has_begun(job.run) and not job.stages.exists()
    return job.overrides.keys() <= GENERAL | OF_ONE_KIND and not begun


def train_run(job: Job, recipe: str | None) -> str:
    """Returns the recipe."""
    counts = job.data.counts
    if not counts["paired_images"] and not counts["unpaired_captions"]:
        raise InputError(
            f"{job.data.path}: has no captions to learn from. Get drafts to correct with "
            "`fsic suggest DATA --out review.html`"
        )
    new = not job.run.exists()
    try:
        with locked(job.run / ".lock", job.run):
            job, recipe = settled(job, recipe)
            chosen = _record_in(job.run).get("flags", {}) if recipe else {}
            choice = Choice(
                recipe or small_recipe(job.data)[0], False, cross_validated(job.run), chosen
            )
            if not recipe and compares(job):
                job = replace(job, resize=True)
                recipe = (choice := choose_recipe(job)).recipe
                job = replace(job, overrides=job.overrides | choice.flags)
            record: dict[str, Any] = {
                "recipe": choice.recipe,
                "scale": job.scale,
                "fit": job.resize or not recipe,
                "cross_validated": choice.score,
                "flags": choice.flags,
            }
            if not has_begun(job.run):  # or the command may yet be refused, and must change nothing
                write_json(job.run / RECORD, record)
            _name_context(job, recipe)
            if not choice.trained:
                job.train(recipe)
            write_json(job.run / RECORD, record)
    except InputError:
        if new and not any(job.run.rglob("*.pt")):
            shutil.rmtree(job.run, ignore_errors=True)
        raise
    return choice.recipe


def _name_context(job: Job, recipe: str | None) -> None:
    if not (judged := verdicts(job.data)):
        return
    plan = job.plan(recipe)
    used = [column for column in str(plan.flags.get("context", "")).split(",") if column]
    if used:
        log.info("Context: %s.", ", ".join(used))
    for column in (column for column in judged if column not in used):
        reason = "this model reads no context" if "context" not in plan.settings else judged[column]
        log.info(
            "The column %r is ignored: %s.", column, "as asked" if reason == USEFUL else reason
        )


def cross_validated(run: Path) -> Interval | None:
    """The score of the run's recipe on the pairs, each from a model that had not learned it."""
    found = _record_in(run).get("cross_validated") if has_begun(run) else None
    return Interval(*found) if found else None


def _from_earlier(job: Job, recipe: str | None) -> tuple[Job, dict[str, Any]]:
    """The earlier model's recipe, unless another is named, and the flags that give its shape."""
    start = Path(job.overrides[EARLIER])
    settings = read_stored(start).settings
    arch, kept = settings["_name"], _record_in(start if start.is_dir() else start.parent)
    name = None if recipe else kept.get("recipe") or traits_of(arch).recipe
    asked = job.overrides.get("arch") or (recipe and recipe_flags(recipe).get("arch")) or arch
    shape: Flags = {}
    if asked == arch and arch in ARCHITECTURES:
        usual = vars(ARCHITECTURES[arch].settings())
        names = [
            n for n in (*usual, "ensemble_size") if n not in ("dropout", "pretrained_precision")
        ]
        shape = {n.replace("_", "-"): settings[n] for n in names if settings.get(n, "") != ""}
        shape["arch"] = arch
        stated = recipe_flags(recipe or name or small_recipe(job.data)[0], arch)
        stated = {n.replace("_", "-"): value for n, value in usual.items()} | stated
        shape = {flag: value for flag, value in shape.items() if value != stated.get(flag)}
    job = replace(job, overrides=shape | job.overrides)
    return job, {"recipe": name, "scale": None, "fit": True} if name else {}


def _record_in(run: Path) -> dict[str, Any]:
    return json.loads((run / RECORD).read_bytes()) if (run / RECORD).exists() else {}

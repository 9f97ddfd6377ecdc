"""A run goes on with the flags that it began with, whatever its recipe says by now."""

import json
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.assembly.checks import GROUPS
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.data import migrations
from fairseq_fsic.data.checkpoints import find_checkpoint, read_checkpoint
from fairseq_fsic.training.plan import SCHEDULE, Plan
from fairseq_fsic.training.recipes import Flags

RECORD = "flags.json"
# These are about one command or one machine, and not about the run.
_PASSING = (
    *("cpu", "amp", "fp16", "distributed-", "num-workers", "user-dir", "save-dir", "stop-time"),
    *("restore-file", "finetune-from-model", "start-from", "reset-", "second-decoder", "lessons"),
)


def has_begun(run: Path) -> bool:
    return any(run.glob("checkpoint*.pt"))


def record_flags(plan: Plan, scale: float | None) -> None:
    given = {name: value for name, value in plan.overrides.items() if not name.startswith(_PASSING)}
    if plan.number("max-update") <= plan.recipe.get("max-update", 0):  # only a pause
        given.pop("max-update", None)
    if (model := given.get("pretrained-model")) and Path(model).is_dir():
        given["pretrained-model"] = str(Path(model).resolve())
    write_json(plan.run / RECORD, {"recipe": plan.recipe, "given": given, "scale": scale})


def recorded_flags(run: Path) -> Flags:
    """Those that the user gave."""
    return json.loads((run / RECORD).read_bytes())["given"] if (run / RECORD).exists() else {}


def resumed(plan: Plan, scale: float | None) -> Plan:
    """`plan` is what a new run would do. The flags that are given now still override."""
    if not (plan.run / RECORD).exists():
        return _from_checkpoint(plan)
    record = json.loads((plan.run / RECORD).read_bytes())
    plan = replace(plan, recipe=record["recipe"], overrides=record["given"] | plan.overrides)
    return plan.scaled(scale / (record["scale"] or 1) if scale else 1).stretched()


def _from_checkpoint(plan: Plan) -> Plan:
    state = read_checkpoint(find_checkpoint(plan.run))
    began = migrations.flags_of(state, [*plan.recipe, "max-caption-length", "seed"])
    if began["arch"] != plan.flags.get("arch"):  # resuming will say so
        return plan
    usual = {n.replace("_", "-"): v for group in GROUPS for n, v in vars(group()).items()}
    began = {
        name: value
        for name, value in began.items()
        if not name.startswith(_PASSING) and (name in plan.recipe or value != usual.get(name))
    }
    # Its --max-update may have been a pause. Where the schedule is today's, so is the end.
    others = [
        name
        for name in SCHEDULE
        if name in plan.recipe and name not in ("max-update", "best-after-updates")
    ]
    if all(began.get(name) == plan.recipe[name] for name in others):
        began["max-update"] = plan.recipe.get("max-update", began["max-update"])
    elif "lr-period-updates" in began:
        began["max-update"] = max(
            began["max-update"], began["lr-period-updates"] + began.get("warmup-updates", 0)
        )
    return replace(plan, recipe=began).stretched()

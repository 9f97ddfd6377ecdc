"""A run goes on with the flags that it began with, whatever its recipe says by now."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_fsic.assembly.checks import GROUPS
from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.data import migrations
from fairseq_fsic.data.checkpoints import find_checkpoint, read_checkpoint, updates_done
from fairseq_fsic.training.command import SCHEDULE, Command
from fairseq_fsic.training.recipes import PASSING, Flags, lasting

RECORD = "flags.json"


def has_begun(run: Path) -> bool:
    return any(run.glob("checkpoint*.pt"))


def record_flags(command: Command, scale: float | None) -> None:
    given = lasting(command.overrides)
    if command.number("max-update") <= command.recipe.get("max-update", 0):  # only a pause
        given.pop("max-update", None)
    write_json(command.run / RECORD, {"recipe": command.recipe, "given": given, "scale": scale})


def recorded_flags(run: Path) -> Flags:
    """Those that the user gave."""
    return _record_in(run)["given"] if (run / RECORD).exists() else {}


def refuse_changes(command: Command) -> None:
    """A finished run would take new flags in silence, and stay as it is."""
    last = command.run / "checkpoint_last.pt"
    if not (last.exists() and (command.run / RECORD).exists()):
        return
    record = _record_in(command.run)
    before, done = record["recipe"] | record["given"], updates_done(read_checkpoint(last))
    for name, value in lasting(command.overrides).items():
        changed = name not in ("max-update", "log-interval") and str(value) != str(before.get(name))
        if changed and 0 < command.number("max-update") <= done:
            raise InputError(
                f"{command.run}: has finished, and was not trained with --{name} {value}. "
                "Use a new --save-dir"
            )


def resumed(command: Command, scale: float | None) -> Command:
    """`command` is what a new run would do. The flags that are given now still override."""
    if not (command.run / RECORD).exists():
        return _from_checkpoint(command)
    record = _record_in(command.run)
    command = replace(
        command, recipe=record["recipe"], overrides=record["given"] | command.overrides
    )
    return command.scaled(scale / (record["scale"] or 1) if scale else 1).stretched()


def _from_checkpoint(command: Command) -> Command:
    state = read_checkpoint(find_checkpoint(command.run))
    began = migrations.flags_of(state, [*command.recipe, "max-caption-length", "seed"])
    if began["arch"] != command.flags.get("arch"):  # resuming will say so
        return command
    usual = {n.replace("_", "-"): v for group in GROUPS for n, v in vars(group()).items()}
    began = {
        name: value
        for name, value in began.items()
        if not name.startswith(PASSING) and (name in command.recipe or value != usual.get(name))
    }
    # Its --max-update may have been a pause. Where the schedule is today's, so is the end.
    others = [
        name
        for name in SCHEDULE
        if name in command.recipe and name not in ("max-update", "best-after-updates")
    ]
    if all(began.get(name) == command.recipe[name] for name in others):
        began["max-update"] = command.recipe.get("max-update", began["max-update"])
    elif "lr-period-updates" in began:
        began["max-update"] = max(
            began["max-update"], began["lr-period-updates"] + began.get("warmup-updates", 0)
        )
    return replace(command, recipe=began).stretched()


def _record_in(run: Path) -> dict[str, Any]:
    return migrations.recorded_flags_of(run, json.loads((run / RECORD).read_bytes()))

"""Count where one update waits for the GPU, on the tests' stand-in device."""

import logging
import runpy
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fairseq_fsic as fsic
from fairseq_fsic.cli.options import command_of
from fairseq_fsic.settings import REQUIRED, Place, Recipe, option

STAND_IN = Path(__file__).parents[1] / "tests" / "standin.py"
SHORT = {"max-update": 2, "caption-warmup-updates": 0, "disable-validation": True, "no-save": True}


@dataclass(frozen=True, kw_only=True)
class Counting(Recipe):
    data: Place = option(REQUIRED, kind="folder", argument="DATA")


def waits_in_training(stand_in: dict[str, Any], command: list[str]) -> Counter[tuple[str, str]]:
    from fairseq.trainer import Trainer
    from fairseq_cli.train import cli_main

    train_step, waits = Trainer.train_step, Counter[tuple[str, str]]()

    def counted(*arguments: Any) -> Any:
        nonlocal waits
        stand_in["SYNCS"].clear()
        logs = train_step(*arguments)
        waits = stand_in["SYNCS"].copy()
        return logs

    Trainer.train_step = counted
    sys.argv = command
    cli_main()
    return waits


@command_of(Counting)
def main(data: Path, recipe: str | None, scale: float | None, flags: dict[str, Any]) -> None:
    """Count where a run's last update waits for the GPU. FLAGS go to training."""
    logging.disable(logging.INFO)
    stand_in = runpy.run_path(str(STAND_IN))
    stand_in["install"]()  # before anything imports fairseq
    with tempfile.TemporaryDirectory() as run:
        given = {"recipe": recipe or "paper", "scale": scale, "flags": SHORT | flags}
        command = fsic.training_command(data, run, **given)
        waits = waits_in_training(stand_in, ["fairseq-train", *command[command.index(str(data)) :]])
    for (where, why), count in waits.most_common():
        print(f"{count:>5}  {where}  {why}")
    print(f"{waits.total():>5}  in all")


if __name__ == "__main__":
    main()

"""Count where one update waits for the GPU, on the tests' stand-in device.

Other flags go to training, as in `fsic train`. The update is the run's last.
"""

import argparse
import logging
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import fairseq_fsic as fsic
from fairseq_fsic.cli.options import parse_flags

STAND_IN = Path(__file__).parents[1] / "tests" / "standin.py"
SHORT = "--max-update 2 --caption-warmup-updates 0 --disable-validation --no-save"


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="paper")
    args, flags = parser.parse_known_args()
    logging.disable(logging.INFO)
    stand_in = runpy.run_path(str(STAND_IN))
    stand_in["install"]()  # before anything imports fairseq
    with tempfile.TemporaryDirectory() as run:
        given = parse_flags([*SHORT.split(), *flags])
        command = fsic.training_command(args.data, run, recipe=args.recipe, flags=given)
        waits = waits_in_training(
            stand_in, ["fairseq-train", *command[command.index(str(args.data)) :]]
        )
    for (where, why), count in waits.most_common():
        print(f"{count:>5}  {where}  {why}")
    print(f"{waits.total():>5}  in all")


if __name__ == "__main__":
    main()

"""Running `fairseq-train` behind a progress bar."""

import ctypes
import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import InputError, TrainingError, printable
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.common.records import TRAINING
from fairseq_fsic.training.command import Command
from fairseq_fsic.training.logs import LOG, parse_line

log = logging.getLogger(__name__)

_SET_PARENT_DEATH_SIGNAL = 1  # from linux/prctl.h


def run_command(command: Command, quiet: bool = False) -> dict[int, float]:
    """Train, or continue. Return the clock time at which each logged update was done."""
    words = command.words()
    command.run.mkdir(parents=True, exist_ok=True)
    best, last = (command.run / f"checkpoint_{name}.pt" for name in ("best", "last"))
    if (
        best.exists() and not last.exists()
    ):  # fairseq would start afresh, and write over the best checkpoint
        write_bytes(last, best.read_bytes())
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    tail: deque[str] = deque(maxlen=200)
    with (
        (command.run / LOG).open("a", buffering=1, encoding="utf-8") as file,
        subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
            preexec_fn=_die_with_parent(),
        ) as child,
    ):

        def lines() -> Iterable[str]:
            for line in child.stdout or ():
                file.write(line)
                tail.append(line.strip())
                yield line

        try:
            print(printable(shlex.join(words)), file=file)
            times = _follow(lines(), command, quiet)
        except BaseException:
            child.kill()
            raise
    if child.returncode == 2:
        ours = [
            found[1]["text"] for found in map(parse_line, tail) if found and found[0] == "error"
        ]
        cause = ours[-1] if ours else tail[-1].partition("error: ")[2] or tail[-1]
        unknown = f". The model, {command.flags.get('arch')}, has no such flag"
        raise InputError(cause + unknown * cause.startswith("unrecognized arguments"))
    if child.returncode:
        cause = f"killed by signal {-child.returncode}" if child.returncode < 0 else tail[-1]
        raise TrainingError(
            f"fairseq-train failed: {cause}\nIts log is {command.run / LOG}. "
            "The same command continues from the last checkpoint."
        )
    return times


def _die_with_parent() -> Callable[[], None] | None:
    """After `kill -9` of this process, fairseq must not go on writing into the run."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _follow(lines: Iterable[str], command: Command, quiet: bool) -> dict[int, float]:
    times: dict[int, float] = {}
    bar: Bar | None = None
    try:
        for event, fields in filter(None, map(parse_line, lines)):
            done = fields.get("done", fields.get("num_updates"))
            if event == "note" and not quiet:
                log.info("%s", fields["text"])
            elif event == "idle" and fields["flag"][2:] in command.overrides and not quiet:
                log.warning("%s has no effect: %s.", fields["flag"], fields["reason"])
            elif event == "progress" and not quiet and not (bar and bar.state.job == fields["job"]):
                if bar:
                    bar.close()
                bar = Bar(fields["job"], fields["total"], fields["unit"], fields["done"])
            if done is not None and fields.get("job", TRAINING) == TRAINING:
                times.setdefault(int(done), time.monotonic())
            if done is not None and bar and bar.state.job == fields.get("job", TRAINING):
                bar.reach(int(done))
    finally:
        if bar:
            bar.close()
    return times

"""Running `fairseq-train` behind a progress bar."""

import ctypes
import logging
import os
import shlex
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import InputError, TrainingError, printable
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.common.records import TRAINING
from fairseq_fsic.training.logs import LOG, parse_line
from fairseq_fsic.training.recipes import Flags

log = logging.getLogger(__name__)

_SET_PARENT_DEATH_SIGNAL = 1  # from linux/prctl.h


def run_fairseq(words: list[str], run: Path, given: Flags, quiet: bool = False) -> None:
    """Train, or continue. `given` are the user's own flags, of which none may idle in silence."""
    run.mkdir(parents=True, exist_ok=True)
    best, last = (run / f"checkpoint_{name}.pt" for name in ("best", "last"))
    if best.exists() and not last.exists():  # fairseq would start afresh, and write over it
        write_bytes(last, best.read_bytes())
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    tail: deque[str] = deque(maxlen=200)
    with (
        (run / LOG).open("a", buffering=1, encoding="utf-8") as file,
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
            _follow(lines(), given, quiet)
        except BaseException:
            child.kill()
            raise
    if child.returncode == 2:
        ours = [
            found[1]["text"] for found in map(parse_line, tail) if found and found[0] == "error"
        ]
        cause = ours[-1] if ours else tail[-1].partition("error: ")[2] or tail[-1]
        if cause.startswith("unrecognized arguments"):
            cause += f". The model, {words[words.index('--arch') + 1]}, has no such flag"
        raise InputError(cause)
    if child.returncode:
        cause = f"killed by signal {-child.returncode}" if child.returncode < 0 else tail[-1]
        raise TrainingError(
            f"fairseq-train failed: {cause}\nIts log is {run / LOG}. "
            "The same command continues from the last checkpoint."
        )


def _die_with_parent() -> Callable[[], None] | None:
    """After `kill -9` of this process, fairseq must not go on writing into the run."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _follow(lines: Iterable[str], given: Flags, quiet: bool) -> None:
    bar: Bar | None = None
    try:
        for event, fields in filter(None, map(parse_line, lines)):
            done = fields.get("done", fields.get("num_updates"))
            if event == "note" and not quiet:
                log.info("%s", fields["text"])
            elif event == "idle" and fields["flag"][2:] in given and not quiet:
                log.warning("%s has no effect: %s.", fields["flag"], fields["reason"])
            elif event == "progress" and not quiet and not (bar and bar.state.job == fields["job"]):
                if bar:
                    bar.close()
                bar = Bar(fields["job"], fields["total"], fields["unit"], fields["done"])
            if done is not None and bar and bar.state.job == fields.get("job", TRAINING):
                bar.reach(int(done))
    finally:
        if bar:
            bar.close()

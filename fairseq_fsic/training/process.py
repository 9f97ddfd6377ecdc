"""Running `fairseq-train` behind a progress bar."""

import ctypes
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from tqdm import tqdm

from fairseq_fsic.errors import InputError, TrainingError
from fairseq_fsic.training.logs import LOG, parse_line
from fairseq_fsic.training.plan import Plan

log = logging.getLogger(__name__)

_SET_PARENT_DEATH_SIGNAL = 1  # from linux/prctl.h
_RESUMED = re.compile(r"Loaded checkpoint .* @ (\d+) updates|already has (\d+) updates")


def run_plan(plan: Plan, quiet: bool = False) -> dict[int, float]:
    """Train, or continue. Return the clock time at which each logged update was done."""
    command = plan.command()
    if not quiet:
        log.info(shlex.join(command))
    new = not plan.run.exists()
    plan.run.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    tail: deque[str] = deque(maxlen=200)
    with (
        (plan.run / LOG).open("a", buffering=1, encoding="utf-8") as file,
        subprocess.Popen(
            command,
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
            print(shlex.join(command), file=file)
            times = _follow(lines(), plan.number("max-update"), quiet)
        except BaseException:
            child.kill()
            raise
    if child.returncode == 2:
        if new and not any(plan.run.glob("*.pt")):
            shutil.rmtree(plan.run)
        causes = [re.sub(r".*?[Ee]rror: ", "", line, count=1) for line in tail if "rror: " in line]
        raise InputError((causes or tail)[-1])
    if child.returncode:
        cause = f"killed by signal {-child.returncode}" if child.returncode < 0 else tail[-1]
        raise TrainingError(
            f"fairseq-train failed: {cause}\nIts log is {plan.run / LOG}. "
            "The same command continues from the last checkpoint."
        )
    return times


def _die_with_parent() -> Callable[[], None] | None:
    """After `kill -9` of this process, fairseq must not go on writing into the run."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _follow(lines: Iterable[str], total: int, quiet: bool) -> dict[int, float]:
    times: dict[int, float] = {}
    with tqdm(
        desc="Training", total=total or None, unit="update", disable=quiet, mininterval=1
    ) as bar:
        for line in lines:
            if resumed := _RESUMED.search(line):
                bar.n = bar.last_print_n = bar.initial = int(resumed[1] or resumed[2])
            if "Start iterating over samples" in line and not times:
                times[bar.n] = time.monotonic()
                bar.unpause()  # start-up says nothing about the time left
            if parsed := parse_line(line):
                kind, stats = parsed
                times.setdefault(int(stats["num_updates"]), time.monotonic())
                if kind == "valid":
                    best = stats.get("best_cider", stats["cider"])
                    bar.set_postfix_str(
                        f"CIDEr {stats['cider']:.1f}, best {best:.1f}", refresh=False
                    )
                bar.update(int(stats["num_updates"]) - bar.n)
    return times

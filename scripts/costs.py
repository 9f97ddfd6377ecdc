"""What a command costs: processor time, wall time and memory, those of its children included."""

import os
import platform
import resource
import subprocess
import sys
import time
from typing import Any, NamedTuple

FSIC = ("-m", "fairseq_fsic")


class Cost(NamedTuple):
    processor: float
    wall: float
    megabytes: float  # at least this script's own, as a child starts with its parent's peak

    def __str__(self) -> str:
        return "{:.1f} s of processor time, {:.1f} s of wall time, {:.0f} MB".format(*self)


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e6 if platform.system() == "Darwin" else 1e6 / 1024)


class Timed(subprocess.Popen[Any]):
    def __init__(self, *words: object, **options: Any) -> None:
        self.start = time.perf_counter()
        super().__init__(list(map(str, words)), stdout=subprocess.DEVNULL, **options)

    def cost(self) -> Cost:
        """It waits for the end. A server that was killed has not failed."""
        _, status, usage = os.wait4(self.pid, 0)
        self.returncode = os.waitstatus_to_exitcode(status)
        if self.returncode > 0:
            raise SystemExit(f"this failed: {self.args!s:.300}")
        wall = time.perf_counter() - self.start
        return Cost(usage.ru_utime + usage.ru_stime, wall, megabytes(usage))


def python_cost(*words: object, **options: Any) -> Cost:
    return Timed(sys.executable, *words, **options).cost()

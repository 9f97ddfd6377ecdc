"""Starting and stopping the process of the review page's one job. This module is also its main."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from fairseq_fsic.common.errors import InputError, TrainingError, printable
from fairseq_fsic.common.progress import reporting_to
from fairseq_fsic.serving.desk import Desk


class Worker:
    def __init__(self, desk: Desk, settings: dict[str, Any]) -> None:
        self.desk, self.settings, self._turn = desk, settings, threading.RLock()
        self._job: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self.resting = False  # after a stop or a failure, nothing starts unless it is asked for
        desk.record("failure", None)

    @property
    def job(self) -> str | None:
        with self._turn:
            if self._process and (status := self._process.poll()) is not None:
                self.stop(rest=bool(status))
                if status and not self.desk.fact("failure"):
                    self.desk.record("failure", "It ended unexpectedly. The terminal may say why")
            return self._job

    def start(self, job: str) -> None:
        with self._turn:
            if self.job not in (None, "draft"):  # drafts give way
                raise InputError("another job is running. Wait for it, or stop it")
            self.stop(rest=False)
            for fact in ("progress", "failure"):
                self.desk.record(fact, None)
            words = [str(self.desk.project), job, json.dumps(self.settings, default=os.fspath)]
            self._job, self._process = (
                job,
                subprocess.Popen(
                    [sys.executable, "-m", __name__, *words],
                    stdin=subprocess.PIPE,
                    start_new_session=True,
                ),
            )

    def stop(self, rest: bool = True) -> None:
        with self._turn:
            if self._process:
                if self._process.poll() is None:
                    _kill(self._process.pid)
                self._process.communicate()
            self._job, self._process, self.resting = None, None, rest


def _kill(process: int) -> None:
    """With fairseq's processes. Every step is made to survive this."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process)], check=False)
    else:
        os.killpg(process, signal.SIGKILL)


def _end_with_the_server() -> None:
    os.read(0, 1)  # the pipe closes as the server ends, however that happens
    _kill(os.getpid())


def main(project: str, job: str, settings: str) -> int:
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fairseq_fsic").setLevel(logging.INFO)
    from fairseq_fsic.common.allocator import collect_seldom, keep_freed_memory
    from fairseq_fsic.serving.rounds import Rounds

    keep_freed_memory()
    collect_seldom()
    rounds = Rounds(Desk(Path(project)), json.loads(settings))
    try:
        with reporting_to(rounds.report):
            getattr(rounds, job)()
    except (InputError, TrainingError, OSError) as error:
        rounds.desk.record("failure", printable(str(error)))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

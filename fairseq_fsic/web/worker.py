"""Starting and stopping the process that does the review page's one slow job."""

import json
import os
import signal
import subprocess
import sys
import threading
from typing import Any, Literal

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.drafts import draftable
from fairseq_fsic.project.project import Project

Job = Literal["draft", "learn", "caption", "rewrite", "report"]
JOBS = "fairseq_fsic.api.jobs"  # the module that does them
SOON, SOON_FOR_TUTOR = 10, 4  # items that should have a draft by now. A tutor's should be fresh


class Worker:
    def __init__(self, project: Project, settings: dict[str, Any]) -> None:
        self.project, self.settings, self._turn = project, settings, threading.RLock()
        self._job: Job | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self.resting = False  # after a stop or a failure, nothing starts unless it is asked for
        project.store["outcome"] = None

    @property
    def job(self) -> Job | None:
        with self._turn:
            if self._process and (status := self._process.poll()) is not None:
                self._end(rest=bool(status))
                if status not in (0, 2):  # with 2, it has said why
                    self._say("That ended unexpectedly. The terminal may say why.", failed=True)
            return self._job

    def state(self) -> dict[str, Any]:
        job, store = self.job, self.project.store
        return {
            "job": job and {"name": job, **(store["progress"] or {})},
            "outcome": store["outcome"],
            "resting": self.resting,
        }

    def draft(self, ids: list[int]) -> None:
        """Have these items drafted, if the first few of them are still waiting."""
        with self._turn:
            if ids and not self.job and not self.resting:
                model = self.project.current()
                soon = self.project.store.with_ids(
                    ids[: SOON_FOR_TUTOR if model and model.tutor else SOON]
                )
                untried = [
                    item for item in soon if not any(cell.problem for cell in item.cells.values())
                ]
                if draftable(self.project, untried):
                    self.start("draft", ids)

    def start(self, job: Job, ids: list[int] | None = None) -> None:
        with self._turn:
            if self.job not in (None, "draft"):  # drafts give way
                raise InputError("another job is running. Wait for it, or stop it")
            self._end(rest=False)
            self.project.store["progress"] = None
            if ids is None:
                self.project.store["outcome"] = None
            settings = json.dumps(self.settings | {"ids": ids or []}, default=os.fspath)
            command = [sys.executable, "-m", JOBS, str(self.project.folder), job, settings]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            self._job = job

    def stop(self) -> None:
        with self._turn:
            if self.job:
                self._say("Stopped. What was finished is kept.")
            self._end(rest=True)

    def _end(self, rest: bool) -> None:
        if self._process:
            if self._process.poll() is None:
                kill(self._process.pid)
            self._process.communicate()
        self._job, self._process, self.resting = None, None, rest

    def _say(self, text: str, failed: bool = False) -> None:
        self.project.store["outcome"] = {"text": text, "failed": failed}


def kill(process: int) -> None:
    """With fairseq's processes. Every step is made to survive this."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process)], check=False)
    else:
        os.killpg(process, signal.SIGKILL)

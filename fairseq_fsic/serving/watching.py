"""Following the folder and the catalogue while the page is open, and keeping that up to date."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import reporting_to
from fairseq_fsic.project import catalogue
from fairseq_fsic.project.photos import stamp_of
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import follow_photos, read_catalogue, write_catalogue

log = logging.getLogger(__name__)

SECONDS, WRITE_EVERY = 3, 60  # between looks; at least between writing the catalogue
BUSY = 0.01  # of the time goes into writing it, which slows the page of a large collection


class Watcher:
    def __init__(self, project: Project) -> None:
        self.project, self.turn = project, threading.RLock()
        self.problem: str | None = None
        self._folders, self._written = self._folder_dates(), 0

    def look(self, write: bool = False) -> None:
        with self.turn, reporting_to(lambda _: None):
            try:
                if (dates := self._folder_dates()) != self._folders:
                    follow_photos(self.project)
                    self._folders = dates
                read_catalogue(self.project)
                changed = self.project.store.file.stat().st_mtime_ns != self._written
                if write and (changed or not stamp_of(self.project.folder / catalogue.FILE)):
                    write_catalogue(self.project)
                    self._written = self.project.store.file.stat().st_mtime_ns
                self.problem = None
            except (InputError, OSError) as error:  # on Windows, Excel locks a file that it shows
                self.problem = str(error)

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()

        def watch() -> None:
            due = monotonic() + WRITE_EVERY
            while not stopped.wait(SECONDS):
                self.look(write=(start := monotonic()) >= due)
                if start >= due:
                    due = start + max(WRITE_EVERY, (monotonic() - start) / BUSY)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            self.look(write=True)
            if self.problem:
                log.warning(self.problem)

    def _folder_dates(self) -> list[int]:
        """A folder's date changes when a file comes, goes or is renamed."""
        own = self.project.folder.resolve()
        folders = (folder for folder, _, _ in os.walk(self.project.photos))
        return [os.stat(f).st_mtime_ns for f in folders if not Path(f).is_relative_to(own)]

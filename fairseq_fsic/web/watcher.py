"""Following the folder and the catalogue while the page is open, and keeping that up to date."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import reporting_to
from fairseq_fsic.project.catalogue_file import read_catalogue, write_catalogue
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import follow_photos
from fairseq_fsic.project.store import UNREAD

log = logging.getLogger(__name__)

SECONDS, WRITE_EVERY = 3, 60  # between looks; at least between writing the catalogue
READ_AT_ONCE = 20  # images
BUSY = 0.01  # of the time goes into writing it, which slows the page of a large collection


class Watcher:
    def __init__(self, project: Project) -> None:
        self.project, self.turn = project, threading.RLock()
        self.problem: str | None = None
        self._folders, self._read_to = self._folder_dates(), 0

    def look(self, write: bool = False) -> None:
        with self.turn, reporting_to(lambda _: None):
            try:
                if any(_date_of(folder) != date for folder, date in self._folders.items()):
                    dates = self._folder_dates()
                    follow_photos(self.project)
                    self._folders = dates
                read_catalogue(self.project)
                if write:
                    write_catalogue(self.project)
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
                self._read_some_images()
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

    def _read_some_images(self) -> None:
        """So that in time each is known again, and not only those that have a caption."""
        store = self.project.store
        with reporting_to(lambda _: None), suppress(InputError):
            unread = store.items(
                f"{UNREAD} AND id > ?", self._read_to, order=f"id LIMIT {READ_AT_ONCE}"
            )
            identify(store, self.project.photos, [item.photo for item in unread])
            self._read_to = max((item.id for item in unread), default=self._read_to)

    def _folder_dates(self) -> dict[str, int | None]:
        """A folder's date changes when a file or a folder in it comes, goes or is renamed."""
        own, root = self.project.folder.resolve(), os.fspath(self.project.photos)
        folders = (folder for folder, _, _ in os.walk(root) if not Path(folder).is_relative_to(own))
        return {folder: _date_of(folder) for folder in (root, *folders)}


def _date_of(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None

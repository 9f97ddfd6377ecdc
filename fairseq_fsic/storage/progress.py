"""The captions so far of a long job, from which the same command continues."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from fairseq_fsic.storage.atomic import is_stream, write_text
from fairseq_fsic.storage.locks import lock_beside, locked
from fairseq_fsic.storage.outputs import PROGRESS, claim

Record = dict[str, Any]


class Progress:
    """OUT.progress is JSON Lines: the job, and then each image's stamp with its record."""

    def __init__(self, done: dict[str, Record], file: TextIO | None = None) -> None:
        self.done, self.file = done, file

    def get(self, image: Path) -> Record | None:
        return self.done.get(stamp(image)) if self.done else None

    def add(self, image: Path, record: Record) -> None:
        if self.file:
            print(json.dumps([stamp(image), record]), file=self.file, flush=True)


@contextmanager
def progress_of(out: Path | None, job: object, force: bool) -> Iterator[Progress]:
    """It is removed when the block succeeds. That of another job counts for nothing."""
    if out is None or is_stream(out):
        yield Progress({})
        return
    path, head = out.with_name(f"{out.name}.progress"), json.dumps({"fsic caption": job})
    with locked(lock_beside(out), out):
        claim(path, PROGRESS, force)
        first, *lines = path.read_text("ascii", "replace").split("\n") if path.exists() else [""]
        done: dict[str, Any] = {}
        for line in lines if first == head else ():
            with suppress(ValueError):  # a line that a kill cut short
                done.update([json.loads(line)])
        write_text(path, "\n".join([head, *map(json.dumps, done.items()), ""]))
        with path.open("a") as file:
            yield Progress(done, file)
        path.unlink()


def stamp(path: Path) -> str:
    """It changes when the file does. An image that has since been removed has none."""
    with suppress(OSError):
        found = path.stat()
        return f"{path} {found.st_size} {found.st_mtime_ns}"
    return str(path)

"""The captions so far of a long job, from which the same command continues."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fairseq_fsic.common.atomic import is_stream
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import lock_beside, locked

Record = dict[str, Any]
_JOB = "fsic caption"


class Journal:
    """OUT.progress is JSON Lines: a job, and then each image's stamp with its record.

    It is only ever added to, so a command with another model or other flags costs nothing.
    """

    def __init__(
        self, path: Path | None = None, job: object = None, parts: Iterable[Path] = ()
    ) -> None:
        """It reads all the `parts`, of which each rank writes one."""
        self.path, self.head = path, json.dumps({_JOB: job})
        self.done: dict[str, Record] = {}
        self._begun, current = False, None
        for line in (
            one for part in parts for one in part.read_text("ascii", "replace").split("\n")
        ):
            if line.startswith("{"):
                current = line
            elif current == self.head:
                with suppress(ValueError):  # a line that a kill cut short
                    self.done.update([json.loads(line)])

    def add(self, key: str, record: Record) -> None:
        if self.path:
            with self.path.open("a") as file:
                if not self._begun:
                    print("\n" * bool(file.tell()) + self.head, file=file)
                print(json.dumps([key, record]), file=file)
            self._begun = True


@contextmanager
def journal_of(out: Path | None, job: object, force: bool, rank: int = 0) -> Iterator[Journal]:
    """It is removed when the first rank's block succeeds."""
    if out is None or is_stream(out):
        yield Journal()
        return
    name, start = f"{out.name}.progress", f'{{"{_JOB}"'.encode()
    path = out.with_name(f"{name}-{rank}" if rank else name)

    def is_ours(part: Path) -> bool:
        return part.is_file() and start.startswith(part.read_bytes()[: len(start)])

    def parts() -> list[Path]:
        named = re.compile(rf"{re.escape(name)}(-\d+)?").fullmatch
        return [
            part for part in out.parent.glob("*.progress*") if named(part.name) and is_ours(part)
        ]

    with locked(lock_beside(out, f"-{rank}" * bool(rank)), out):
        if path.exists() and not is_ours(path):
            if not force:
                raise InputError(f"{path}: exists, and is not ours. Use another --out, or --force")
            path.unlink()
        yield Journal(path, job, parts())
        for part in () if rank else parts():
            part.unlink()


def stamp(path: Path) -> str:
    """It changes when the file does. An image that has since been removed has none."""
    with suppress(OSError):
        found = path.stat()
        return f"{path} {found.st_size} {found.st_mtime_ns}"
    return str(path)

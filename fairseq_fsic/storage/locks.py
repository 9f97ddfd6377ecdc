"""One command at a time writes a run, a data set or a long output."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_fsic.errors import InputError


@contextmanager
def locked(lock: Path, target: Path) -> Iterator[None]:
    """The system lets go of it when the process ends, however that happens."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    held = FileLock(lock, timeout=0)
    try:
        held.acquire()
    except Timeout:
        raise InputError(
            f"{target}: another command is writing it. Wait for that one, or stop it"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it itself
            lock.unlink()
        held.release()


def lock_beside(path: Path, part: str = "") -> Path:
    path = path.resolve()
    return path.with_name(f".{path.name}.lock{part}")

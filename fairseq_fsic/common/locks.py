"""One command at a time writes a run, a data set or a long output."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_fsic.common.errors import BusyError

log = logging.getLogger(__name__)


@contextmanager
def locked(lock: Path, target: Path) -> Iterator[None]:
    """The system releases the lock when the process ends, however that happens."""
    held = FileLock(lock, timeout=0)
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except Timeout:
        raise BusyError(
            f"{target}: another command is writing it. Wait for that one, or stop it"
        ) from None
    except (OSError, NotImplementedError) as error:  # a read-only folder, or some network drives
        log.debug("%s cannot be locked: %s", target, error)
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the file itself
            lock.unlink()
        held.release()


def lock_beside(path: Path, part: str = "") -> Path:
    path = path.resolve()
    return path.with_name(f".{path.name}.lock{part}")

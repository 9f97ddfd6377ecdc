"""Writing that either finishes or leaves the old state, also after a kill or a full disk."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path, writer: str = "") -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It becomes `path` if the block succeeds.

    Processes that may write the same path at once each give their own name as `writer`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft{writer}")
    _remove(draft)  # left by a process that was killed
    try:
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and path.is_dir():
            path.rmdir()  # Windows renames nothing onto a folder, even an empty one
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a write names no file
            error.filename = str(path)
        raise
    finally:
        _remove(draft)


def write_bytes(path: Path, content: bytes) -> None:
    if is_stream(path):
        path.write_bytes(content)
        return
    with replacing(path) as draft:
        draft.write_bytes(content)


def create_bytes(path: Path, content: bytes) -> bool:
    """False if the file holds anything, be it only since an instant ago."""
    with path.open("ab", buffering=0) as file:  # appending can overwrite nothing
        if file.tell():
            return False
        if file.write(content) < len(content):
            file.truncate(0)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    return True


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def encoded(content: str | bytes) -> bytes:
    """A file name that is not UTF-8 is written with escapes, which `file_key` reads back."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_json(path: Path, value: Any) -> None:
    write_text(path, format_json(value))


def format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def is_stream(path: Path) -> bool:
    """A pipe or a device, which must be written to and not replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

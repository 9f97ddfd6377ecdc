"""Telling whether files have changed, wherever they now lie."""

import hashlib
import json
from functools import cache
from pathlib import Path

BLOCKS, BLOCK = 1024, 2**13  # of a larger file, so many evenly spread blocks stand for it


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def sampled_digest(files: list[Path]) -> str:
    """Quick on gigabytes of weights, which training changes nearly everywhere."""
    stats = ((file, file.stat()) for file in sorted(files))
    return digest_of([_sampled(file, found.st_size, found.st_mtime_ns) for file, found in stats])


@cache
def _sampled(path: Path, size: int, date: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(BLOCK, size // BLOCKS)):
            file.seek(start)
            digest.update(file.read(BLOCK))
    return digest.hexdigest()

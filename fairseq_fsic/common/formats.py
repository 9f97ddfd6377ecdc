"""What users store. A change to a format needs a new number, and a step in `upgrade.py`."""

import os
import shutil
from pathlib import Path

from fairseq_fsic.common.errors import InputError

VERSIONS = {
    "project": 3,
    "data set": 4,
    "feature store": 2,
    "token store": 2,
    "checkpoint": 5,
    "export": 5,
}
DATABASE, MANIFEST, CACHE = "project.sqlite", "dataset.json", f"tokens-{VERSIONS['token store']}"


def check_version(kind: str, found: object, path: Path) -> None:
    if found is None:
        raise InputError(f"{path}: not a fairseq-fsic {kind}")
    if found not in range(1, VERSIONS[kind] + 1):
        raise InputError(
            f"{path}: {kind} format {found}, but this release reads up to format {VERSIONS[kind]}. "
            "Upgrade fairseq-fsic"
        )


def copy_cache(source: Path, home: Path) -> None:
    """From one home to another, by links where the file system has them."""
    for file in source.glob("tokens-*/*/[!.]*"):
        if (twin := home / file.relative_to(source)).exists():
            continue
        twin.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file, twin)
        except OSError:
            shutil.copyfile(file, twin)


def is_data_set(path: Path | None) -> bool:
    return path is not None and (path / MANIFEST).exists()

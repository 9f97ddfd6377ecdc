"""Versions of what users store. A change to a format needs a new number and a migration."""

from pathlib import Path

from fairseq_fsic.errors import InputError

VERSIONS = {"data set": 1, "feature store": 1, "checkpoint": 1, "export": 1}


def check_version(kind: str, found: object, path: Path) -> None:
    if found is None:
        raise InputError(f"{path}: not a fairseq-fsic {kind}")
    if found != VERSIONS[kind]:
        raise InputError(
            f"{path}: {kind} format {found}, but this release reads format {VERSIONS[kind]}. "
            "Upgrade fairseq-fsic"
        )

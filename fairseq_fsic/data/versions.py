"""Versions of what users store. A change to a format needs a new number and a migration."""

from pathlib import Path

from fairseq_fsic.common.errors import InputError

VERSIONS = {"data set": 3, "feature store": 2, "token store": 2, "checkpoint": 4, "export": 4}
VERSIONS["project"] = 2


def check_version(kind: str, found: object, path: Path) -> None:
    if found is None:
        raise InputError(f"{path}: not a fairseq-fsic {kind}")
    if found not in range(1, VERSIONS[kind] + 1):
        raise InputError(
            f"{path}: {kind} format {found}, but this release reads up to format {VERSIONS[kind]}. "
            "Upgrade fairseq-fsic"
        )

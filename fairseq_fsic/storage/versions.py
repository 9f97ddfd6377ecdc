"""Versions of what users store. A change to a format needs a new number and a migration."""

from pathlib import Path

from fairseq_fsic.errors import InputError

# A version 2 may hold what version 1 could not: the encoder's revision, no pairs, a pretrained
# decoder, lookup. Whatever version 1 holds means the same in it, so both have one reader.
VERSIONS = {"data set": 2, "feature store": 2, "token store": 1, "checkpoint": 2, "export": 2}


def check_version(kind: str, found: object, path: Path) -> None:
    if found is None:
        raise InputError(f"{path}: not a fairseq-fsic {kind}")
    if found not in range(1, VERSIONS[kind] + 1):
        raise InputError(
            f"{path}: {kind} format {found}, but this release reads up to format {VERSIONS[kind]}. "
            "Upgrade fairseq-fsic"
        )

"""An image with what is known about it."""

import posixpath
import unicodedata
from dataclasses import dataclass, field

SPLITS = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "dev": "valid",
    "test": "test",
}


@dataclass
class Entry:
    name: str  # the file name, relative to the images' folder
    id: int | str  # as the user's file gives it; results carry it back
    captions: list[str] = field(default_factory=list)
    split: str | None = None  # if the user's file assigns one
    path: str | None = None  # where the image is, if anywhere
    digest: str | None = None  # of the file's bytes


def file_key(name: str) -> str:
    """One spelling of a file name, for comparing names."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))

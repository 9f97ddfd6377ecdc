"""Listing image files."""

import os
from pathlib import Path

from fairseq_fsic.errors import InputError

# Some of these need a Pillow plugin. They are listed so that the check names them, at least.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")


def is_image_name(name: str) -> bool:
    return name.rstrip().lower().endswith(SUFFIXES)


def list_files(folder: Path) -> list[Path]:
    """The files in and below a folder, sorted, without the clutter of operating systems."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(parent, name)) not in visited
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(found)


def list_images(folder: Path) -> list[Path]:
    files = list_files(folder)
    if images := [path for path in files if is_image_name(path.name)]:
        return images
    packed = [path.name for path in files if path.suffix.lower() in ARCHIVES]
    advice = f". If they are in the archive {packed[0]}, unpack it" if packed else ""
    raise InputError(f"{folder}: no images in this folder{advice}")

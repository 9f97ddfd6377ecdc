"""Finding image files."""

import os
import unicodedata
from pathlib import Path

from fairseq_fsic.errors import InputError

# Some of these need a Pillow plugin. They are listed so that the check names them, at least.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
}


def list_images(folder: Path) -> list[Path]:
    """The images in and below a folder, sorted, without the clutter of operating systems."""
    images, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(parent, name)) not in visited
        ]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        images += [path for path in paths if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"{folder}: no images in this folder")
    return sorted(images)


def locate(folder: Path, name: str) -> Path | None:
    """The file of that name, which macOS may have stored in another Unicode form."""
    spellings = (folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next((path for path in spellings if os.path.isfile(path)), None)

"""Listing image files."""

import os
import posixpath
import re
from pathlib import Path

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings

# Some of these cannot be decoded. They are listed so that the data check names them.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".png", ".apng", ".webp", ".gif"),
    *(".tif", ".tiff", ".bmp", ".dib", ".tga", ".pcx", ".qoi", ".dds", ".ico", ".psd", ".sgi"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpx", ".jpf", ".jxl"),
    *(".avif", ".heic", ".heif", ".hif", ".svg", ".exr", ".dcm"),
)
RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef")
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_COMPANION = re.compile(r"(.+?)[-_. ](mask(label)?|thumb(nail)?)", re.IGNORECASE)


def is_image_name(name: str) -> bool:
    return name.rstrip().lower().endswith(SUFFIXES + RAW)


def list_files(folder: Path) -> list[Path]:
    """The files in and below a folder, sorted, without the clutter of operating systems."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_refuse):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((*_CLUTTER, "lost+found"))
            and os.path.realpath(os.path.join(parent, name)) not in visited
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(found)


def list_images(folder: Path, findings: Findings | None = None) -> list[Path]:
    files = list_files(folder)
    if images := images_among(files, findings or Findings()):
        return images
    packed = [path.name for path in files if path.suffix.lower() in ARCHIVES]
    advice = f". If they are in the archive {packed[0]}, unpack it" if packed else ""
    raise InputError(f"{folder}: no images in this folder{advice}")


def images_among(files: list[Path], findings: Findings) -> list[Path]:
    """Without the mask, the thumbnail or the raw file of an image that is there too."""
    images = [path for path in files if is_image_name(path.name)]
    originals = {path.with_suffix("") for path in images if path.suffix.lower() not in RAW}
    captioned = {path.with_suffix("") for path in files if not is_image_name(path.name)}
    kept = []
    for path in images:
        match = _COMPANION.fullmatch(path.stem)
        derived = match and path.with_name(match[1]) in originals
        if (derived and captioned.isdisjoint([path, path.with_suffix("")])) or (
            path.suffix.lower() in RAW and path.with_suffix("") in originals
        ):
            findings.remark("masks, thumbnails and raw files of other images, left out", str(path))
        else:
            kept.append(path)
    return kept


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def name_in(root: Path, file: Path | str) -> str:
    """A file's name, from that folder."""
    try:
        return Path(os.path.relpath(file, root)).as_posix()
    except ValueError:  # on another drive
        return str(file)


def stem_of(name: str) -> str:
    """Such a name without its suffix."""
    return posixpath.splitext(name)[0]


def has_images(folder: Path) -> bool:
    return any(
        is_image_name(name) for *_, names in os.walk(folder, followlinks=True) for name in names
    )

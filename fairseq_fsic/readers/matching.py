"""From the names in a user's file to image files."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path, PurePosixPath

from fairseq_fsic.data.entries import Entry, file_key
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import is_image_name

_UPLOAD_TAG = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's name


def locate(folder: Path, name: str) -> Path | None:
    """The file of that name, which macOS may have stored in another Unicode form."""
    spellings = (folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next((path for path in spellings if os.path.isfile(path)), None)


def find_files(entries: list[Entry], folders: list[Path], findings: Findings) -> None:
    """Set each entry's path, from the first folder that has its image."""
    lost = []
    for entry in (entry for entry in entries if not entry.path):
        found = list(dict.fromkeys(_real(p) for f in folders if (p := locate(f, entry.name))))
        if not found:
            lost.append(entry)
            continue
        entry.path = found[0]
        if found[1:] and not filecmp.cmp(found[0], found[1], shallow=False):
            findings.add("names that fit two images, given to the first", " and ".join(found))

    guesses = _Guesses()
    fits = [
        (entry, next(filter(None, (guesses.of(f, entry.name) for f in folders)), []))
        for entry in lost
    ]
    origins = defaultdict(set)  # cats/1.jpg and dogs/1.jpg cannot both be the one 1.jpg
    for entry, path in [(e, e.path) for e in entries] + [(e, _real(f[0][1])) for e, f in fits if f]:
        origins[path].add(PurePosixPath(entry.name.casefold()).parent)
    for entry, guessed in fits:
        if len(guessed) == 1 and len(origins[_real(guessed[0][1])]) == 1:
            folder, file = guessed[0]
            name = file_key(file.relative_to(folder).as_posix())
            kind = "names matched despite their letter case, extension or prefix"
            findings.add(kind, f"{entry.name} = {name}")
            entry.name, entry.path = name, _real(file)
        elif guessed:
            listed = ", ".join(str(file) for _, file in guessed)
            findings.add("names without one sure image, not matched", f"{entry.name} ({listed})")


class _Guesses:
    def __init__(self) -> None:
        self.listing = cache(_listing)

    def of(self, folder: Path, name: str) -> list[tuple[Path, Path]]:
        """The images that fit the longest possible end of the name, each with this folder."""
        *parents, last = _loose(name).lstrip("/").split("/")
        for start in range(len(parents) + 1):
            places = [folder]
            for part in parents[start:]:
                places = [p for place in places for p in self.listing(place).get(part, ())]
            if places := list(
                filter(os.path.isdir, places)
            ):  # no shorter end: the image is missing
                for spelling in (last, _UPLOAD_TAG.sub("", last)):
                    files = (p for place in places for p in self.listing(place).get(spelling, ()))
                    if found := [(folder, file) for file in files if is_image_name(file.name)]:
                        return found
                break
        return []


def _listing(folder: Path) -> dict[str, list[Path]]:
    names = defaultdict(list)
    for path in sorted(folder.iterdir()) if os.path.isdir(folder) else ():
        for name in (path.name, path.stem) if is_image_name(path.name) else (path.name,):
            names[_loose(name)].append(path)
    return names


def _loose(name: str) -> str:
    return file_key(name).casefold()


def _real(path: Path) -> str:
    return os.path.join(os.path.realpath(path.parent), path.name)

"""From the names in a user's file to image files."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from fairseq_fsic.common.entries import Entry, file_key
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.folders import is_image_name

_UPLOAD_TAG = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's name


class Finder:
    """Looks for images in some folders, the first of which is searched first."""

    def __init__(self, folders: list[Path]) -> None:
        self.folders, self._listing = folders, cache(_listing)

    def exact(self, *spellings: str) -> list[str]:
        """The file of that name in each folder. macOS may have stored another Unicode form."""
        names = [unicodedata.normalize(form, name) for name in spellings for form in ("NFC", "NFD")]
        each = (filter(os.path.isfile, (f / name for name in names)) for f in self.folders)
        return list(dict.fromkeys(_real(path) for paths in each for path in islice(paths, 1)))

    def loose(self, name: str) -> list[tuple[Path, Path]]:
        """The images that fit the longest possible end of the name, each with its folder."""
        # A URL has a query and escapes. Label Studio puts a local file's name into the query.
        plain = unquote(name.partition("?d=")[2] or re.split("[?#]", name)[0])
        found = (self._ends(f, one) for one in dict.fromkeys([name, plain]) for f in self.folders)
        return next(filter(None, found), [])

    def file_of(self, name: str) -> str | None:
        if not name.strip() or "\0" in name:
            return None
        found = self.exact(name, file_key(name)) or [_real(f) for _, f in self.loose(name)]
        return found[0] if found else None

    def _ends(self, folder: Path, name: str) -> list[tuple[Path, Path]]:
        *parents, last = _loose(name).lstrip("/").split("/")
        for start in range(len(parents) + 1):
            places = [folder]
            for part in parents[start:]:
                places = [p for place in places for p in self._listing(place).get(part, ())]
            if not (places := list(filter(os.path.isdir, places))):
                continue
            for spelling in (last, _UPLOAD_TAG.sub("", last)):
                files = (p for place in places for p in self._listing(place).get(spelling, ()))
                if found := [(folder, file) for file in files if is_image_name(file.name)]:
                    return found
            break  # the folder is there, so the image is missing, and a shorter end would mislead
        return []


def find_files(entries: list[Entry], folders: list[Path], findings: Findings) -> None:
    """Set each entry's path."""
    finder, guesses = Finder(folders), []
    for entry in (entry for entry in entries if not entry.path):
        # A backslash is Windows' separator, unless a file has one in its name.
        literal = [entry.id] if isinstance(entry.id, str) and "\\" in entry.id else []
        if not (found := finder.exact(*literal, entry.name)):
            guesses.append((entry, finder.loose(entry.name)))
        elif found[1:] and not filecmp.cmp(found[0], found[1], shallow=False):
            raise InputError(
                f"{entry.name} could be {found[0]} or {found[1]}. Move the file that lists it to "
                "a folder without images, and give the right folder with --images"
            )
        else:
            entry.path = found[0]

    origins = defaultdict(set)  # cats/1.jpg and dogs/1.jpg cannot both be the one 1.jpg
    for entry, path in [(e, e.path) for e in entries] + [
        (e, _real(f[0][1])) for e, f in guesses if f
    ]:
        origins[path].add(PurePosixPath(entry.name.casefold()).parent)
    for entry, guessed in guesses:
        if len(guessed) == 1 and len(origins[_real(guessed[0][1])]) == 1:
            folder, file = guessed[0]
            name = file_key(file.relative_to(folder).as_posix())
            kind = "names matched despite their letter case, extension or prefix"
            findings.add(kind, f"{entry.name} = {name}")
            entry.name, entry.path = name, _real(file)
        elif guessed:
            listed = ", ".join(str(file) for _, file in guessed)
            findings.add("names without one sure image, not matched", f"{entry.name} ({listed})")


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

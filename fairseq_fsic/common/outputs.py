"""A command replaces a file only if it is empty, or still byte for byte what a command wrote."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from fairseq_fsic.common.atomic import encoded, is_stream, write_bytes
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError

LEDGER = ".fsic-written"  # in the outputs' folder: a line with the digest and the name of each
# The digests of the drafts in sidecars. It is not hidden, so that `cp photos/*` takes it along.
DRAFTS = "fsic-drafts.log"
LONG = 6  # words


class Ledger:
    """Knows our outputs as of the first time that it looks at their folder."""

    def __init__(self) -> None:
        self._lines = cache(_read_ledger)

    def is_draft(self, text: str, sidecar: Path, image: Path | None = None) -> bool:
        """Did a model write it, here or in a folder that this one is a copy of?"""
        text_alone, named = _draft_lines(text, sidecar)
        listed = self._lines(sidecar.parent / DRAFTS)
        if self.was_saved(text, sidecar):
            return False
        if named in listed or named in self._lines(state_folder() / DRAFTS):
            return True
        # A person may well write a short draft's words, but hardly for the very same image.
        is_long = len(text.split()) >= LONG and f"shared {text_alone}" not in listed
        return text_alone in listed and (is_long or _image_line(text, image) in listed)

    def was_saved(self, text: str, sidecar: Path) -> bool:
        """Did we write it there, as a person's text?"""
        return f"accepted {_draft_lines(text, sidecar)[1]}" in self._lines(sidecar.parent / DRAFTS)

    def is_ours(self, path: Path) -> bool:
        path = path.resolve()
        lines = self._lines(path.with_name(LEDGER))
        return bool(lines) and _line(path, path.read_bytes()) in lines


def claim(path: Path, force: bool = False) -> None:
    """Call it before the slow work, so that a refusal comes early."""
    if path.is_file() and path.stat().st_size and not force and not Ledger().is_ours(path):
        raise InputError(
            f"{path}: exists, and may hold your corrections or other work. Use another --out, or "
            "--force to replace it"
        )
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not is_stream(path) and not os.access(folder, os.W_OK):
        raise InputError(f"{path}: its folder is read-only. Use another --out")


def write_output(path: Path, content: str | bytes, force: bool = False) -> None:
    claim(path, force)  # again, as someone may have edited it since the command began
    if not is_stream(path):
        record(path, encoded(content))
    write_bytes(path, encoded(content))


def record_sidecar(
    text: str, sidecar: Path, image: Path, is_draft: bool, is_shared: bool = False
) -> None:
    """Before the sidecar is written. A person who accepts a draft takes it off the lists.

    A draft `is_shared` if a person has the same words in another sidecar, as with a lookup model.
    """
    text_alone, named = _draft_lines(text, sidecar)
    if is_draft:
        own = [text_alone, named, _image_line(text, image), f"-accepted {named}"]
    else:
        own = [f"-{_image_line(text, image)}", f"accepted {named}"]
    if is_shared or not is_draft:
        own.insert(0, f"shared {text_alone}")
    with (sidecar.parent / DRAFTS).open("a", encoding="ascii") as file:
        print(*own, sep="\n", file=file)
    with suppress(OSError):
        state_folder().mkdir(parents=True, exist_ok=True)
        with (state_folder() / DRAFTS).open("a", encoding="ascii") as file:
            print(named if is_draft else f"-{named}", file=file)


def state_folder() -> Path:
    """The user's own, for what must not travel with a project."""
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "fairseq-fsic"


def _draft_lines(text: str, sidecar: Path) -> tuple[str, str]:
    return digest_of(text.split()), digest_of([text.split(), sidecar.name])


def _image_line(text: str, image: Path | None) -> str:
    return digest_of([text.split(), image and image.is_file() and sampled_digest([image])])


def record(path: Path, content: bytes, ours: bool = True) -> None:
    """Before the file is written, so that a kill between the two leaves no unknown file.

    What is not `ours` is a person's work, even if a model once wrote the same.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(LEDGER).open("a", encoding="ascii") as ledger:
        print(_line(path, content) if ours else f"-{_line(path, content)}", file=ledger)


def _line(path: Path, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]} {json.dumps(path.name)}"


def _read_ledger(path: Path) -> set[str]:
    lines = set[str]()
    for line in path.read_text("ascii", "replace").split("\n") if path.is_file() else ():
        (lines.discard if line.startswith("-") else lines.add)(line.removeprefix("-"))
    return lines

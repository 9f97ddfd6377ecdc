"""The one handle on a project's folder."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project import store
from fairseq_fsic.project.models import DATA, RUN, Model, is_project
from fairseq_fsic.project.store import OPEN, UNTRAINED, Item, Store
from fairseq_fsic.readers.images import Picture, bytes_digest
from fairseq_fsic.readers.text import UserFile

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

INSTRUCTIONS, REPORT = "instructions.txt", "report.html"
_NO_INSTRUCTIONS = """# Write here what the tutor should know or do, such as:
#   Name the species of a bird if you are sure of it. Never guess a person's age.
# Lines that start with # are not sent.
"""


class Project:
    def __init__(self, folder: Path) -> None:
        """It makes a new project, and converts one of an earlier release."""
        self.folder, file = folder, folder / store.FILE
        if not file.exists() and is_project(folder):
            from fairseq_fsic.project.converting import convert

            self._scratch = tempfile.TemporaryDirectory(prefix="fsic-")
            self.store = Store(Path(self._scratch.name, store.FILE))
            convert(self)
            if not os.access(folder, os.W_OK):
                return
            with replacing(file) as draft:
                shutil.copyfile(self.store.file, draft)
        folder.mkdir(parents=True, exist_ok=True)
        self.store = Store(file)

    @classmethod
    def around(cls, path: Path) -> "Project | None":
        """The project that a path is, or whose model or data set it names."""
        if is_project(path):
            return cls(path)
        if is_project(path.parent, surely=True):
            project = cls(path.parent)
            return project if path.name in (RUN, DATA) or project._named(path.name) else None
        return None

    @property
    def photos(self) -> Path:
        """The folder that its images' names start from."""
        return self.locate(self.store.fact("photos", [".", "."]))

    def place_of(self, path: Path) -> list[str]:
        """A path as the project records it: from the project, and whole."""
        whole = os.path.abspath(path)
        with suppress(ValueError):  # on another drive
            return [os.path.relpath(os.path.realpath(whole), self.folder.resolve()), whole]
        return [whole, whole]

    def locate(self, place: list[str]) -> Path:
        """Beside the project if the two have moved together, or else where it was."""
        near = (self.folder.resolve() / place[0]).resolve()
        return near if near.exists() else Path(place[1])

    def entries(self, items: Iterable[Item]) -> list[Entry]:
        """One for each image, with the captions of all its items."""
        found, photos = dict[str, Entry](), self.photos
        for item in items:
            path = None if item.missing else os.path.normpath(photos / item.name)
            number = item.name if item.given_id is None else item.given_id
            entry = found.setdefault(item.name, Entry(item.name, number, path=path))
            entry.captions += item.captions
            entry.context, entry.split = item.context | entry.context, entry.split or item.split
            entry.digest = item.digest
        return list(found.values())

    def sample(self, count: int = 1000) -> tuple[list[str], list[str]]:
        """Some drafts, and some of the person's captions."""
        drafted, captioned = (
            self.store.items(where, order=f"place LIMIT {count}")
            for where in (f"{OPEN} AND drafts != '[]'", "caption NOT NULL")
        )
        return [item.draft for item in drafted], [item.caption or "" for item in captioned]

    def context_of(self, picture: Picture) -> dict[str, str]:
        """The row of an image that the project has, wherever the file lies."""
        if not isinstance(picture, str | Path | bytes):
            return {}
        try:
            content = picture if isinstance(picture, bytes) else Path(picture).read_bytes()
        except OSError:  # captioning will name it
            return {}
        found = self.store.items("digest = ? AND context != '{}'", bytes_digest(content))
        name = "" if isinstance(picture, bytes) else Path(picture).name
        found.sort(key=lambda item: Path(item.name).name != name)  # two files may be the same
        return found[0].context if found else {}

    def instructions(self, whole: bool = False) -> str:
        """The user's own, for a tutor. `whole` gives the file's comments too."""
        file = self.folder / INSTRUCTIONS
        text = UserFile(file).text if file.is_file() and not file.is_symlink() else _NO_INSTRUCTIONS
        lines = (line for line in text.split("\n") if whole or not line.startswith("#"))
        return "\n".join(lines) if whole else "\n".join(lines).strip()

    def models(self) -> list[Model]:
        return [Model(**one) for one in self.store.fact("models", [])]

    def current(self) -> Model | None:
        number = self.store.fact("current")
        return next((one for one in self.models() if one.number == number), None)

    def author(self) -> str:
        """Of the drafts that the current model writes."""
        return model.author if (model := self.current()) else UNTRAINED

    def model(self, path: Path | None = None) -> Model:
        """The one that PROJECT/run-2 or PROJECT/NAME names, or else the current one."""
        own = path and path.name not in (RUN, DATA) and not is_project(path)
        if found := self._named(path.name) if path and own else self.current():
            return found
        raise InputError(f"{self.folder}: has no trained model yet. `fsic learn` trains one")

    def path_of(self, model: Model) -> Path:
        """The one that means this model, even once another is current."""
        return self.folder / f"{RUN}-{model.number}"

    def data_of(self, model: Model) -> "PreparedData":
        """With the places that its images have now."""
        from fairseq_fsic.data.dataset import PreparedData
        from fairseq_fsic.data.relinking import relink

        data = PreparedData(self.folder / model.data)
        there = self.entries(self.store.items("digest NOT NULL AND NOT missing"))
        with suppress(OSError):  # in a read-only project, only this process learns of them
            relink(
                data, {e.digest: e.path for e in there if os.path.isfile(e.path or "")}, self.photos
            )
        return data

    def model_for(self, key: str, data_key: str) -> Model:
        """The one that was trained from these inputs, or begun; or else a new one."""
        models = self.models()
        if found := next((one for one in models if one.key == key), None):
            return found
        kept = [one for one in models if one.finished]
        data = next((one.data for one in models if one.data_key == data_key), None)
        for one in (one for one in models if not one.finished):
            for name in {one.run, one.data} - {data, *(other.data for other in kept)}:
                shutil.rmtree(self.folder / name, ignore_errors=True)
        number = max((one.number for one in kept), default=0) + 1
        while (self.folder / f"{RUN}-{number}").exists() or (
            not data and (self.folder / f"{DATA}-{number}").exists()
        ):
            number += 1
        model = Model(number, f"{RUN}-{number}", data or f"{DATA}-{number}", key, data_key)
        self.store.record("models", list(map(asdict, [*kept, model])))
        return model

    def update(self, model: Model) -> None:
        models = [model if one.number == model.number else one for one in self.models()]
        self.store.record("models", list(map(asdict, models)))

    def use(self, model: Model) -> None:
        """Make it the current model."""
        model.finished = model.finished or time.strftime("%Y-%m-%d %H:%M")
        self.update(model)
        self.store.record("current", model.number)
        # For other programs, such as fairseq-generate. Ours do not depend on these links.
        for name, target in ((RUN, model.run), (DATA, model.data)):
            with suppress(OSError):
                if (self.folder / name).is_symlink():
                    (self.folder / name).unlink()
                (self.folder / name).symlink_to(target, target_is_directory=True)

    def _named(self, name: str) -> Model | None:
        for one in reversed(self.models()):
            if one.finished and name in (
                one.name,
                f"{RUN}-{one.number}",
                f"{DATA}-{one.number}",
                one.data,
            ):
                return one
        return None


def find_model(path: Path) -> Path:
    """The run that a path in a project means. Any other path stays as it is."""
    project = Project.around(path)
    return project.folder / project.model(path).run if project else path

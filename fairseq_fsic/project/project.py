"""The one handle on a project's folder."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic import upgrade
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import DATABASE, copy_cache
from fairseq_fsic.project.items import UNTRAINED, Item
from fairseq_fsic.project.models import DATA, RUN, Model, read_models, save_model
from fairseq_fsic.project.store import OPEN, Store
from fairseq_fsic.readers.images import Picture, bytes_digest
from fairseq_fsic.readers.rows import Header
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.text.fields import texts_of
from fairseq_fsic.text.form import Form, kind_of

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.tutor.address import Address

INSTRUCTIONS, REPORT = "instructions.txt", "report.html"
UNPACKED = "images"  # for those that came inside a table, or from memory
_NO_INSTRUCTIONS = """# Write here what the tutor should know or do, such as:
#   Name the species of a bird if you are sure of it. Never guess a person's age.
# A line that starts with # and a space is not sent.
"""
_COMMENT = re.compile(r"#(\s|$)")  # a hashtag is none


def is_project(path: Path) -> bool:
    return (path / DATABASE).is_file() or upgrade.is_first_project(path)


class Project:
    def __init__(self, folder: Path, tentative: bool = False) -> None:
        """It makes a new project, and upgrades one of an earlier release.

        A `tentative` one works on a copy, and leaves its folder as it is until `keep` is called.
        """
        self.folder = self.workshop = folder  # the second is where new files go
        file = folder / DATABASE
        if not tentative and file.exists() and not upgrade.is_earlier_project(folder):
            self.store = Store(file)
            return
        self._scratch = tempfile.TemporaryDirectory(prefix="fsic-")
        self.workshop = Path(self._scratch.name)
        self.store = Store(self.workshop / DATABASE)
        if upgrade.is_earlier_project(folder):
            upgrade.project(self)
        elif file.exists():
            Store(file).copy_to(self.store.file)
        if not tentative and (not folder.exists() or os.access(folder, os.W_OK)):
            self.keep()

    def keep(self) -> None:
        """Make the tentative changes real."""
        if self.workshop == self.folder:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        copy_cache(self.workshop, self.folder)
        self.store.copy_to(self.folder / DATABASE)
        self.store.file, self.workshop = self.folder / DATABASE, self.folder

    @classmethod
    def around(cls, path: Path) -> "Project | None":
        """The project that a path is, or whose model or data set it names."""
        if is_project(path):
            return cls(path)
        if (path.parent / DATABASE).is_file() or upgrade.is_first_project(path.parent, surely=True):
            project = cls(path.parent)
            return project if path.name in (RUN, DATA) or project.named(path.name) else None
        return None

    @property
    def photos(self) -> Path:
        """The folder that its images' names start from."""
        return self.locate(self.store["photos"])

    @property
    def fields(self) -> list[str]:
        return self.store["fields"]

    @property
    def header(self) -> Header:
        columns, image, captions = self.store["header"]
        return Header(tuple(columns), image, tuple(captions))

    @property
    def caption_column(self) -> str:
        return next(iter(self.header.captions), "caption")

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
        """One for each photograph, with the captions of all its items."""
        found, photos, fields = dict[int, Entry](), self.photos, self.fields
        for item in items:
            path = None if item.photo.missing else os.path.normpath(photos / item.name)
            number = item.name if item.given_id is None else item.given_id
            entry = found.setdefault(item.photo.id, Entry(item.name, number, path=path))
            entry.captions += item.captions(fields)
            entry.context, entry.split = item.context | entry.context, entry.split or item.split
            entry.digest = item.photo.digest
        return list(found.values())

    def forms(self, items: Iterable[Item]) -> dict[str, Form]:
        """Of each field, by these items' texts."""
        entries, forms = self.entries(items), {}
        for name in self.fields:
            images = [own for entry in entries if (own := texts_of(name, entry.captions))]
            forms[name] = Form.of(images, kind_of([text for own in images for text in own]))
        return forms

    def sample(self, field: str, count: int = 1000) -> tuple[list[str], list[str]]:
        """Some of a field's drafts, and some of the person's texts."""
        drafted, captioned = (
            [item.cells[field] for item in self.store.items(where, order=f"place LIMIT {count}")]
            for where in (f"{OPEN} AND drafted", "captioned")
        )
        drafts = [cell.draft for cell in drafted if cell.draft and not cell.texts]
        return drafts, [cell.text for cell in captioned if cell.texts]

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
        if whole:
            return text
        return "\n".join(line for line in text.split("\n") if not _COMMENT.match(line)).strip()

    def models(self) -> list[Model]:
        """With any whose training has not finished."""
        return read_models(self.store)

    def current(self) -> Model | None:
        number = self.store["model"]
        return next((one for one in self.models() if one.number == number), None)

    def author(self) -> str:
        """Of the drafts that the current model writes."""
        return model.author if (model := self.current()) else UNTRAINED

    def model(self, path: Path | None = None) -> Model:
        """The one that PROJECT/run-2 or PROJECT/NAME names, or else the current one."""
        if path is None or is_project(path):
            found = self.current()
        elif path.name in (RUN, DATA):  # a tutor has no such folders
            trained = [one for one in self.models() if one.finished and not one.tutor]
            current = self.current()
            found = current if current in trained else next(reversed(trained), None)
        else:
            found = self.named(path.name)
        if not found:
            raise InputError(f"{self.folder}: has no model yet. `fsic learn` makes one")
        return found

    def named(self, name: str) -> Model | None:
        for one in reversed(self.models()):
            names = (one.name, f"{RUN}-{one.number}", f"{DATA}-{one.number}", one.data)
            if one.finished and name and name in names:
                return one
        return None

    def tutor_at(self, address: "Address") -> Model | None:
        """The model of an earlier agreement with that tutor."""
        for one in self.models():
            if one.tutor and (one.tutor.place, one.tutor.model) == (address.place, address.model):
                return one
        return None

    def next_number(self) -> int:
        """It is never one that a draft's author has, or a folder that is not a model's."""
        number = max((one.number for one in self.models() if one.finished), default=0) + 1
        begun = {name for one in self.models() for name in (one.run, one.data)}
        while any(
            (self.folder / name).exists() and name not in begun
            for name in (f"{RUN}-{number}", f"{DATA}-{number}")
        ):
            number += 1
        return number

    def path_of(self, model: Model) -> Path:
        """The one that means this model, even once another is current."""
        return self.folder / f"{RUN}-{model.number}"

    def data_of(self, model: Model) -> "PreparedData":
        """With the places that its images have now."""
        from fairseq_fsic.data.dataset import PreparedData
        from fairseq_fsic.data.relinking import relink

        if model.tutor:
            raise InputError(f"{self.folder}: its model is a tutor, which has no data set")
        data, root = PreparedData(self.folder / model.data), self.photos
        there = self.store.photos("digest NOT NULL AND NOT missing")
        places = {one.digest: os.path.normpath(root / one.name) for one in there}
        with suppress(OSError):  # in a read-only project, only this process learns of them
            relink(data, {key: path for key, path in places.items() if os.path.isfile(path)}, root)
        return data

    def begin(self, model: Model) -> None:
        """It takes the place of any other model whose training has not finished."""
        models = self.models()
        needed = {model.data, *(one.data for one in models if one.finished)}
        for one in models:
            if not one.finished and one.key != model.key:
                for name in {one.run, one.data} - needed:
                    shutil.rmtree(self.folder / name, ignore_errors=True)
                self.store.query("DELETE FROM models WHERE number = ?", one.number)
        save_model(self.store, model)

    def use(self, model: Model) -> None:
        """Make it the current model."""
        model.finished = model.finished or time.strftime("%Y-%m-%d %H:%M")
        with self.store.transaction():
            save_model(self.store, model)
            self.store["model"] = model.number
        if model.tutor:
            return
        # For other programs, such as fairseq-generate. Ours do not depend on these links.
        for name, target in ((RUN, model.run), (DATA, model.data)):
            with suppress(OSError):
                if (self.folder / name).is_symlink():
                    (self.folder / name).unlink()
                (self.folder / name).symlink_to(target, target_is_directory=True)


def find_model(path: Path) -> Path:
    """The run that a path in a project means. Any other path stays as it is."""
    if not (project := Project.around(path)):
        return path
    if (model := project.model(path)).tutor:
        raise InputError(
            f"{path}: its model is a tutor, and this takes a trained one. "
            "`fsic learn --student` trains one, and `fsic models` lists them"
        )
    return project.folder / model.run

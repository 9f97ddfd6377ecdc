"""Opening a project, and reading a command's inputs into it."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import BusyError, InputError
from fairseq_fsic.common.formats import is_data_set
from fairseq_fsic.common.locks import lock_beside, locked
from fairseq_fsic.project.catalogue import FILE
from fairseq_fsic.project.catalogue_file import is_read, read_catalogue
from fairseq_fsic.project.project import UNPACKED, Project, is_project
from fairseq_fsic.project.regrouping import set_fields
from fairseq_fsic.project.sources import Source, read_sources, set_root, source_name
from fairseq_fsic.project.store import CAPTIONED, OPEN
from fairseq_fsic.readers.columns import looks_like_field
from fairseq_fsic.readers.folders import has_images
from fairseq_fsic.readers.images import bytes_digest
from fairseq_fsic.readers.memory import given
from fairseq_fsic.settings import Place, Teaching

log = logging.getLogger(__name__)

_ROLES = {"pairs": "pairs", "valid": "valid", "test": "test", "unpaired_images": "images"}


class Read(NamedTuple):
    corpus: list[str]
    folders: list[Path]  # that this command names, or whose images its tables do


@contextmanager
def opened(folder: Path, tentative: bool, force: bool = False) -> Iterator[Project]:
    """For the one command that may write it. A new project is tentative, too."""
    table, is_new = folder / FILE, not is_project(folder)
    if is_new and table.is_file() and table.stat().st_size and not force:
        raise InputError(
            f"{table}: exists, and a project would write over it. Use another --out, or --force, "
            "which keeps a copy"
        )
    existed, unpacked = folder.exists(), {*folder.glob(f"{UNPACKED}/*")}
    with locked(lock_beside(folder), folder):
        project = Project(folder, tentative or is_new)
        try:
            yield project
        finally:
            if project.workshop != folder:  # it was never kept
                for file in {*folder.glob(f"{UNPACKED}/*")} - unpacked:
                    file.unlink()
                for empty in [folder / UNPACKED] if existed else [folder / UNPACKED, folder]:
                    with suppress(OSError):
                        empty.rmdir()


def refresh(project: Project) -> None:
    """Take in what has changed in its files, unless a command that writes it is doing so."""
    if os.access(project.folder, os.W_OK) and project.photos.is_dir():
        try:
            with locked(lock_beside(project.folder), project.folder):
                read_sources(project)
        except BusyError:
            pass


def read_inputs(
    project: Project, settings: Teaching, root: Place | None, aside: Path | None = None
) -> Read:
    """And say what they hold. `root` is the folder that names start from.

    With `aside`, a table that stands in the catalogue's place is kept in that folder.
    """
    reading = settings.read_options()
    sources = [
        Source(one, role, reading)
        for name, role in _ROLES.items()
        for one in given(name, getattr(settings, name))
    ]
    paths = [one.given for one in sources if isinstance(one.given, Path)]
    folders = [path for path in paths if path.is_dir() and not is_data_set(path)]
    if root := root or next(reversed(folders), None):
        if (
            project.store.count("NOT missing")
            and not has_images(Path(root))
            and Path(root).resolve() == project.photos.resolve()
        ):
            raise InputError(
                f"{root}: has no images any more. Is its drive plugged in? Nothing was changed"
            )
        set_root(project, Path(root))
    if all(one.role != "images" for one in sources):
        sources += [Source(folder, "images") for folder in folders]
    if aside:
        sources = _with_catalogue_aside(project, sources, aside)
    set_fields(project, reading)
    findings = read_sources(project, sources, settings.drop_captions)
    judged = {photo.name for photo in project.store.photos("split IN ('valid', 'test')")}
    corpus = []
    for one in given("unpaired_captions", settings.unpaired_captions):
        from fairseq_fsic.data.collect import corpus_of  # a tutor's project may lack h5py

        corpus += corpus_of(one, replace(reading, fields=()), findings, judged)
    if settings.strict and findings.items:
        raise InputError("\n  ".join(["--strict: the data check found", *findings.summary()]))
    for line in findings.summary():
        log.warning(line)
    _say_counts(project, len(corpus))
    _say_unnamed_fields(project)
    return Read(corpus, _folders_of(project, sources, [*folders, *([Path(root)] if root else [])]))


def _with_catalogue_aside(project: Project, sources: list[Source], aside: Path) -> list[Source]:
    """A table that is not as we wrote it is kept under another name, and may then be replaced."""
    table = project.folder / FILE
    if is_read(project, table):
        return sources
    names = (aside / f"captions.before-{n}.csv" for n in count(1))
    content = table.read_bytes()
    copy = next(name for name in names if not name.exists() or name.read_bytes() == content)
    write_bytes(copy, content)
    log.info("%s is kept as %s.", table, table.with_name(copy.name))
    if project.store["catalogues"]:
        with suppress(InputError):
            read_catalogue(project)
    else:  # it is the user's own
        sources = [
            one._replace(given=copy)
            if isinstance(one.given, Path) and one.given.resolve() == table.resolve()
            else one
            for one in sources
        ]
    project.store["catalogues"] |= {FILE: [bytes_digest(content), None]}
    return sources


def _folders_of(project: Project, sources: list[Source], named: list[Path]) -> list[Path]:
    linked = "id IN (SELECT item FROM links WHERE source = ? AND NOT gone) AND NOT missing"
    path = "CAST(name AS TEXT)"
    outside = f"{linked} AND ({path} LIKE '../%' OR {path} LIKE '/%' OR {path} LIKE '_:%')"
    where = outside if named else linked
    photos = (
        photo for one in sources for photo in project.store.photos(where, source_name(project, one))
    )
    parents = {os.path.dirname(photo.name) for photo in photos}
    return named + [Path(os.path.normpath(project.photos / parent)) for parent in sorted(parents)]


def _say_counts(project: Project, corpus: int) -> None:
    counts = "SELECT COALESCE(split, 'train'), COUNT(DISTINCT photo) FROM listing"
    rows = project.store.query(f"{counts} WHERE {CAPTIONED} GROUP BY 1")
    images = dict(map(tuple, rows))
    found = [
        f"{images.get('train', 0)} captioned images",
        f"{project.store.count(OPEN)} to caption",
    ]
    for part, verb in (("valid", "validate"), ("test", "test")):
        if part in images:
            found.append(f"{images[part]} to {verb} on")
    if corpus:
        found.append(f"{corpus} unpaired captions")
    log.info("Found %s.", ", ".join(found))


def _say_unnamed_fields(project: Project) -> None:
    """Columns such as a title, which the captioned rows have and the others lack."""
    if not (names := [name for name in project.header.columns if looks_like_field(name)]):
        return
    captioned, others = (
        project.store.items(where, order="place LIMIT 200")
        for where in (CAPTIONED, f"{OPEN} AND NOT captioned")
    )
    unnamed = [
        name
        for name in names
        if any(name in item.columns for item in captioned)
        and not all(name in item.columns for item in others)
    ]
    if unnamed:
        named = [field or project.caption_column for field in project.fields]
        flags = shlex.join(word for name in (*named, *unnamed) for word in ("--field", name))
        log.warning(
            "The empty cells of %s stay empty. To have them written too, give %s",
            " and ".join(unnamed),
            flags,
        )

"""Keeping `captions.csv` and the project in step."""

import logging
from contextlib import suppress
from pathlib import Path

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.catalogue import FILE, SPARE, Catalogue
from fairseq_fsic.project.corrections import merge_catalogue
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.images import bytes_digest
from fairseq_fsic.readers.text import UserFile

log = logging.getLogger(__name__)


def is_read(project: Project, file: Path) -> bool:
    known = project.store["catalogues"].get(file.name, [None])[0]
    return not file.is_file() or bytes_digest(file.read_bytes()) == known


def read_catalogue(project: Project) -> None:
    for path in (project.folder / FILE, project.folder / SPARE):
        if is_read(project, path):
            continue
        try:
            file = UserFile(path)
            with project.store.transaction():
                if file.content.strip():
                    merge_catalogue(project, file)
                project.store["catalogues"] |= {path.name: [bytes_digest(file.content), None]}
        except InputError as error:
            cause = str(error).partition(". Name this file's encoding")[0]
            raise InputError(
                f"{cause}. Nothing was changed. Save it as CSV in UTF-8, with its header as it was"
            ) from error


def write_catalogue(project: Project) -> Path:
    """After reading it, so that a correction made during a long run is not lost."""
    read_catalogue(project)
    store, file, spare = project.store, project.folder / FILE, project.folder / SPARE
    generation = store["generation"]
    if file.is_file() and store["catalogues"].get(FILE, [None] * 2)[1] == generation:
        return file
    content = Catalogue(project).content()
    if not is_read(project, file):  # it was saved just now
        return write_catalogue(project)
    try:
        if not file.is_file() or file.read_bytes() != content:
            write_bytes(file, content)
        with suppress(OSError):
            if spare.exists() and is_read(project, spare):
                spare.unlink()
    except PermissionError:  # on Windows, Excel holds a file that it shows
        write_bytes(file := spare, content)
        log.warning("%s is open in another program, so the newest captions are in %s.", FILE, file)
    store["catalogues"] |= {file.name: [bytes_digest(content), generation]}
    return file

import logging
import os
import secrets
import socket
import webbrowser
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.api.learning import check_flags
from fairseq_fsic.api.plan import Plan
from fairseq_fsic.api.tutoring import Tutoring
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import LOOPBACK, ROUND_MINUTES
from fairseq_fsic.project.project import Project, is_project
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.readers.memory import given
from fairseq_fsic.settings import Hardware, Limits, ReviewSettings, Teaching, command
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.web import guard
from fairseq_fsic.web.review_app import review_app
from fairseq_fsic.web.watcher import Watcher
from fairseq_fsic.web.worker import Worker

log = logging.getLogger(__name__)

TOKEN = ".token"  # of the page's address, in a file that only its owner can read


@command(ReviewSettings, "folder")
def review(settings: ReviewSettings) -> None:
    """Serve the page until interrupted. `folder` holds photographs, or is a project."""
    folder, address = Path(settings.folder), Address.of_tutor(settings)
    place = project_of(folder, Path(settings.out) if settings.out else None)
    check_flags(settings)
    with opened(place, tentative=bool(address and settings.confirm)) as project:
        folders = take_in(project, folder, settings)
        if address:
            tutoring = Tutoring(project, settings, address, folders)
            Plan(
                [*tutoring.notes, "It drafts a few images ahead of you: one request for each."]
            ).show()
            if tutoring.is_new and settings.confirm and not settings.confirm():
                return
            project.keep()
            tutoring.adopt()
        project.keep()
        # With the same address as last time, an open tab saves what it still holds.
        token, (listener, url) = _token(place), _listen(settings.port, project.store["port"])
        project.store["port"] = listener.getsockname()[1]
        log.info("Your work is kept in %s. The page is at %s/%s/", place, url, token)
        worker, watcher = Worker(project, _for_jobs(project, settings)), Watcher(project)
        try:
            if settings.browser:
                webbrowser.open(f"{url}/{token}/")
            with watcher.running():
                guard.run(review_app(project, worker, watcher, token), listener)
        finally:
            worker.stop()


def project_of(folder: Path, out: Path | None) -> Path:
    """By default beside the photographs, whose folder then stays as it is."""
    if is_project(folder):
        if out:
            raise InputError(f"{folder}: is a project already, so leave out --out")
        return folder
    list_images(folder)  # before a project is made for a folder that has none
    usual = folder.resolve().with_name(f"{folder.resolve().name}.fsic")
    if out or usual.exists():
        return out or usual
    others = (one for one in usual.parent.glob("*.fsic") if is_project(one))
    return next(
        (one for one in others if _was_renamed(Project(one, tentative=True), folder)), usual
    )


def take_in(project: Project, folder: Path, settings: Teaching) -> list[Path]:
    """It returns the folders that the command means."""
    photos = project.photos if is_project(folder) else folder
    if not photos.is_dir():
        raise InputError(
            f"{photos}: is gone. Give the photographs' folder, and --out {project.folder}"
        )
    listings = [*given("unpaired_images", settings.unpaired_images or None)]
    if photos == folder:
        listings.append(photos)
    pairs = settings.pairs or (None if project.store.count() else photos)
    return read_inputs(
        project, replace(settings, pairs=pairs, unpaired_images=listings), photos
    ).folders


def _for_jobs(project: Project, settings: ReviewSettings) -> dict[str, Any]:
    """The settings of the page's Learn. Whatever the command leaves open is as it was last time."""
    before, model = project.store["learning"] or {"time_budget": ROUND_MINUTES}, project.current()
    own = {
        name: v
        for name in ("recipe", "scale", "time_budget", "encoder")
        if (v := getattr(settings, name))
    }
    is_same_kind = str(settings.recipe or before.get("recipe")) == str(before.get("recipe"))
    flags = (before.get("flags", {}) if is_same_kind else {}) | settings.fairseq_flags()
    limits = (model.limits if model else {}) | settings.changed(Limits)
    return before | own | limits | settings.changed(Hardware) | {"flags": flags}


def _was_renamed(project: Project, folder: Path) -> bool:
    """Is this the folder of a project whose own is gone?"""
    if project.photos.exists() and project.photos.resolve() != folder.resolve():
        return False
    some = project.store.items("digest NOT NULL", order="version DESC LIMIT 20")
    files = ((folder / item.name, item.photo.digest) for item in some)
    return any(file.is_file() and file_digest(file) == digest for file, digest in files)


def _token(project: Path) -> str:
    """One that others can read, as in a project that was handed on, is replaced."""
    file = project / TOKEN
    private = file.is_file() and (os.name == "nt" or not file.stat().st_mode & 0o077)
    if not (private and file.read_text()):
        file.unlink(missing_ok=True)
        file.touch(0o600)
        file.write_text(secrets.token_urlsafe(24))
    return file.read_text()


def _listen(port: int | None, last: int) -> tuple[socket.socket, str]:
    if port is None:
        with suppress(InputError):
            return guard.listen(LOOPBACK, last)
    return guard.listen(LOOPBACK, port or 0)

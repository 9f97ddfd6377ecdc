import logging
import os
import secrets
import socket
import webbrowser
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import Place, flags_of, require_positive, take
from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import LOOPBACK, ROUND_MINUTES
from fairseq_fsic.project.models import is_project
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.folders import list_images
from fairseq_fsic.readers.images import file_digest
from fairseq_fsic.serving import guard
from fairseq_fsic.serving.review_app import review_app
from fairseq_fsic.serving.watching import Watcher
from fairseq_fsic.serving.worker import Worker
from fairseq_fsic.tutor.address import Address, UnnamedTutorError
from fairseq_fsic.tutor.asking import Asking

log = logging.getLogger(__name__)

TOKEN = ".token"  # of the page's address, in a file that only its owner can read


def review(
    folder: Place,
    *,
    out: Place | None = None,
    pairs: Place | Iterable[Place] = (),
    unpaired_images: Place | Iterable[Place] = (),
    port: int | None = None,
    browser: bool = True,
    recipe: Place | None = None,
    scale: float | None = None,
    time_budget: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Serve the page until interrupted. `folder` holds photographs, or is a project."""
    require_positive(time_budget=time_budget, scale=scale)
    place = project_of(Path(folder), Path(out) if out else None)
    with opened(place) as project:
        named = Address.named(**take(options, "tutor", "tutor_model", "tutor_key_env"))
        take_in(project, Path(folder), pairs, unpaired_images, options)
        asked = Learning.of(
            options, recipe, scale, time_budget, flags_of(flags, prompt, context, gpus)
        )
        settings: dict[str, Any] = {
            "learning": asdict(asked.after(project.store.fact("learning"), ROUND_MINUTES))
        }
        settings["tutor"] = _tutor_of(project, named, asked)
        # With the same address as last time, an open tab saves what it still holds.
        token, (listener, address) = _token(place), _listen(port, project.store.fact("port", 0))
        project.store.record("port", listener.getsockname()[1])
        log.info("Your work is kept in %s. The page is at %s/%s/", place, address, token)
        worker, watcher = Worker(project, settings), Watcher(project)
        try:
            if browser:
                webbrowser.open(f"{address}/{token}/")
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
    return next((one for one in others if _was_renamed(Project(one), folder)), usual)


def take_in(
    project: Project, folder: Path, pairs: Any, listings: Any, options: dict[str, Any]
) -> None:
    photos = project.photos if is_project(folder) else folder
    if not photos.is_dir():
        raise InputError(
            f"{photos}: is gone. Give the photographs' folder, and --out {project.folder}"
        )
    listings = [listings] if isinstance(listings, str | os.PathLike) else list(listings)
    new = not project.store.count()
    options |= {"images": photos, "unpaired_images": listings + [photos] * (photos == folder)}
    read_inputs(project, pairs or (photos if new else None), options)


def _tutor_of(project: Project, named: Address | None, asked: Learning) -> str | None:
    """Its name as an author, if the project has one that this user has named."""
    if named:
        (Asking(named, None).address if named.is_url else named).remember(project)
        own = {name: asked.flags[name] for name in ("prompt", "context") if name in asked.flags}
        project.store.record("asked", project.store.fact("asked", {}) | own)
        project.store.record("writer", "tutor")
    try:
        address = Address.of(project)
    except UnnamedTutorError as error:
        log.warning("%s", error)
        return None
    return address.author if address else None


def _was_renamed(project: Project, folder: Path) -> bool:
    """Is this the folder of a project whose own is gone?"""
    if project.photos.exists() and project.photos.resolve() != folder.resolve():
        return False
    some = project.store.items("digest NOT NULL", order="version DESC LIMIT 20")
    files = ((folder / item.name, item.digest) for item in some)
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

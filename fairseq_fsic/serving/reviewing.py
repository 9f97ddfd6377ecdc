"""The review page's server."""

import logging
import os
import secrets
import socket
import webbrowser
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, Response
from pydantic import BaseModel, Field

from fairseq_fsic.api.arguments import READING, Place, flags_of, reading_of, require_positive, take
from fairseq_fsic.common.atomic import encoded
from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.locks import lock_beside, locked
from fairseq_fsic.common.settings import LOOPBACK, ROUND_MINUTES
from fairseq_fsic.common.words import tidy
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.serving import guard, handing_out
from fairseq_fsic.serving.desk import OPEN, VIEWS, Desk, Row
from fairseq_fsic.serving.opening import open_desk, project_of
from fairseq_fsic.serving.rendering import as_jpeg, review_page
from fairseq_fsic.serving.worker import Worker

log = logging.getLogger(__name__)

LISTED, SOON = 60, 10  # images in a list; those of them that should have drafts by now
SIDES = {"small": 160, "large": 2000}
_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
Id = Annotated[int, InPath(ge=0, lt=2**62)]


class _Edit(BaseModel):
    caption: str | None = Field(max_length=MAX_CAPTION)
    skipped: bool
    version: int


def review(
    folder: Place,
    *,
    out: Place | None = None,
    pairs: Place | Iterable[Place] = (),
    unpaired_images: Place | Iterable[Place] = (),
    port: int | None = None,
    browser: bool = True,
    time_budget: float = ROUND_MINUTES,
    flags: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Serve the page until interrupted. `folder` holds photographs, or is a project."""
    require_positive(time_budget=time_budget)
    reading, flags = reading_of(**take(options, *READING)), flags_of(flags)
    flags |= {"cpu": True} if options.get("device") == "cpu" else {}
    flags = {"lesson-images": 0} | flags  # someone is waiting for the next drafts
    training = take(options, "recipe", "scale", "gpus", "prompt", "context")
    settings = {
        "training": training | {"time_budget": time_budget, "flags": flags},
        "hardware": take(options, "device", "precision"),
        "preparing": options,
    }
    project = project_of(Path(folder), Path(out) if out else None)
    with locked(lock_beside(project), project):
        desk = open_desk(Path(folder), project, _paths(pairs), reading, _paths(unpaired_images))
        # With the same address as last time, an open tab saves what it still holds.
        desk.record("token", token := desk.fact("token") or secrets.token_urlsafe(24))
        listener, address = _listen(port, desk.fact("port", 0))
        desk.record("port", listener.getsockname()[1])
        log.info("Your work is kept in %s. The page is at %s/%s/", project, address, token)
        worker = Worker(desk, settings)
        try:
            if browser:
                webbrowser.open(f"{address}/{token}/")
            guard.run(review_app(desk, worker, token), listener)
        finally:
            worker.stop()


def review_app(desk: Desk, worker: Worker, token: str) -> FastAPI:
    def authorised(request: Request) -> bool:
        return guard.same_token([*request.scope["path"].split("/"), ""][1], token)

    app, routes = guard.guarded_app(LOOPBACK, authorised, 2**20), APIRouter(prefix=f"/{token}")
    photos = desk.photos

    def image(number: int) -> Row:
        for found in desk.images("id = ?", "id", number):
            return found
        raise HTTPException(404, f"there is no image {number}")

    @routes.get("/")
    def page() -> Response:
        return HTMLResponse(review_page("live", printable(photos.name), {}), headers=_HEADERS)

    @routes.get("/state")
    def state(
        view: Literal["todo", "unsure", "done", "skipped"],
        current: Annotated[int, Query(ge=0, lt=2**62)] = 0,
        limit: Annotated[int, Query(ge=1, le=10**6)] = LISTED,
    ) -> Row:
        rounds = desk.fact("rounds", [])
        waiting = any(
            one["drafted_by"] != len(rounds) for one in desk.images(OPEN, "place", limit=SOON)
        )
        if waiting and not worker.job and not worker.resting:
            worker.start("draft")
        return {
            "counts": desk.counts(),
            "items": list(map(_shown, desk.images(*VIEWS[view], limit=limit))),
            "current": next(map(_shown, desk.images("id = ?", "id", current)), None),
            "job": (job := worker.job) and {"name": job, **(desk.fact("progress") or {})},
            "resting": waiting and worker.resting,
            "failure": desk.fact("failure"),
            "rounds": rounds,
        }

    @routes.put("/images/{number}")
    def save(number: Id, edit: _Edit) -> Row:
        caption = tidy((edit.caption or "").encode(errors="replace").decode()) or None
        return desk.save(number, caption, edit.skipped, edit.version)

    @routes.get("/images/{number}/history")
    def history(number: Id) -> list[Row]:
        edits = (
            "SELECT at, caption FROM edits WHERE image = ? AND caption NOT NULL ORDER BY id DESC"
        )
        return desk.rows(edits, number)

    @routes.get("/images/{number}/{size}")
    def picture(number: Id, size: Literal["small", "large"]) -> Response:
        content = as_jpeg(photos / image(number)["name"], SIDES[size])
        return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @routes.post("/jobs/{job}")
    def start(job: Literal["draft", "learn", "caption", "stop"]) -> None:
        if job == "learn" and not desk.counts()["done"]:
            raise InputError("caption some images first. Five are enough to start")
        if job == "stop":
            worker.stop()
        else:
            worker.start(job)

    @routes.get("/captions.csv")
    def table(drafts: bool = False) -> Response:
        content = encoded("\ufeff" + handing_out.as_table(desk, drafts))
        return Response(content, 200, {"Content-Disposition": "attachment"} | _HEADERS, "text/csv")

    @routes.post("/sidecars")
    def sidecars(drafts: bool = False) -> dict[str, int]:
        try:
            return handing_out.write_sidecars(desk, drafts)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error

    app.include_router(routes)
    return app


def _paths(given: Place | Iterable[Place]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _shown(image: Row) -> Row:
    own = ("id", "context", "caption", "others", "skipped", "version", "drafts")
    return {name: image[name] for name in own} | {"name": printable(image["name"])}


def _listen(port: int | None, last: int) -> tuple[socket.socket, str]:
    if port is None:
        with suppress(InputError):
            return guard.listen(LOOPBACK, last)
    return guard.listen(LOOPBACK, port or 0)

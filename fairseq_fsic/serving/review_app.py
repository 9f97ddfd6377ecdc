"""The review page's server."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field

from fairseq_fsic.common.atomic import encoded, write_text
from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.settings import LOOPBACK
from fairseq_fsic.project import editing
from fairseq_fsic.project.photos import identify, stamp_of
from fairseq_fsic.project.project import INSTRUCTIONS, REPORT, Project
from fairseq_fsic.project.sidecars import write_sidecars
from fairseq_fsic.project.sources import catalogue_of, follow_photos, read_sources
from fairseq_fsic.project.store import Item
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.readers.images import as_jpeg
from fairseq_fsic.serving import guard, listing
from fairseq_fsic.serving.rendering import review_page
from fairseq_fsic.serving.watching import Watcher
from fairseq_fsic.serving.worker import Job, Worker

SIDES, PREVIEWED = {"small": 320, "large": 2000}, 30
_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
Id = Annotated[int, InPath(ge=0, lt=2**62)]
Ids = list[Annotated[int, Field(ge=0, lt=2**62)]]
Json = dict[str, Any]


class _Edit(BaseModel):
    caption: str | None = Field(max_length=MAX_CAPTION)
    skipped: bool
    version: int
    continues: bool = False  # the same edit as that version, after a pause
    settles: bool = False  # the choice between the caption and its other version


class _Look(BaseModel):
    ids: Ids = Field(max_length=1000)  # that the page shows
    next: Ids = Field([], max_length=100)  # that the person will come to


class _Many(BaseModel):
    action: Literal["replace", "tag", "accept"]
    ids: Ids
    find: str = ""
    by: str = ""
    match: editing.Match = "words"
    case: bool = False
    preview: bool = False


class _Text(BaseModel):
    text: str = Field(max_length=MAX_CAPTION)


def review_app(project: Project, worker: Worker, watcher: Watcher, token: str) -> FastAPI:
    def authorised(request: Request) -> bool:
        return guard.same_token([*request.scope["path"].split("/"), ""][1], token)

    app, routes = guard.guarded_app(LOOPBACK, authorised, 8 * 2**20), APIRouter(prefix=f"/{token}")
    store = project.store

    def item_of(number: int) -> Item:
        """With its own picture, even if the files have been renamed a moment ago."""
        for item in store.with_ids([number]):
            if item.missing or stamp_of(project.photos / item.name) == item.stamp:
                return item
            with watcher.turn:
                follow_photos(project)
        for item in store.with_ids([number]):
            return item
        raise HTTPException(404, "this image is no longer there")

    @routes.get("/")
    def page() -> Response:
        return HTMLResponse(
            review_page("live", printable(project.photos.name), {}), headers=_HEADERS
        )

    @routes.get("/ids")
    def ids(wanted: Annotated[listing.Filter, Query()]) -> Response:
        return JSONResponse(listing.ids_of(store, wanted))

    @routes.post("/items")
    def items(look: _Look) -> Response:
        worker.draft(look.next)
        return JSONResponse(list(map(listing.shown, store.with_ids(look.ids))))

    @routes.get("/state")
    def state() -> Json:
        model = project.current()
        return {
            "counts": listing.counts(store, worker.author),
            "model": model
            and {"name": model.author, "captions": model.captions, "score": model.score},
            "problem": watcher.problem and printable(watcher.problem),
            "ordered": store.fact("ordered"),
            **worker.state(),
        }

    @routes.get("/overview")
    def overview() -> Json:
        return listing.overview(project)

    @routes.get("/tags")
    def tags() -> list[tuple[str, int]]:
        return editing.tag_counts(store.items("NOT missing AND NOT skipped"))[0].most_common(5000)

    @routes.put("/images/{number}")
    def save(number: Id, edit: _Edit) -> Json:
        with watcher.turn:
            item = item_of(number)
            item.other_version = None if edit.settles else item.other_version
            new = (edit.caption, edit.skipped, edit.version, edit.continues)
            return {"replaced": editing.save_edit(project, item, *new), "version": item.version}

    @routes.get("/images/{number}/history")
    def history(number: Id) -> list[Json]:
        edits = "SELECT at, caption FROM edits WHERE item = ? AND caption NOT NULL ORDER BY id DESC"
        return store.query(edits, number)

    @routes.get("/images/{number}/{size}")
    def picture(number: Id, size: Literal["small", "large"]) -> Response:
        if (item := item_of(number)).missing:
            raise HTTPException(404, "its file is gone, or now holds another picture")
        if size == "large":  # what is typed next is about this picture, wherever its file goes
            identify([item], project.photos)
            store.save([item])
        try:
            content = as_jpeg(file := project.photos / item.name, SIDES[size], size == "small")
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{file}: ")) from None
        return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @routes.post("/many")
    def many(asked: _Many) -> Json:
        with watcher.turn:
            chosen = store.with_ids(asked.ids)
            if asked.action == "accept":
                drafted = (
                    i for i in chosen if i.draft and not (i.caption or i.skipped or i.missing)
                )
                found = [(item, item.draft, item.draft) for item in drafted]
            elif asked.action == "tag":
                separator = editing.tag_counts(chosen)[1]
                found = editing.changes(chosen, editing.retagging(asked.find, asked.by, separator))
            else:
                change = editing.replacing(asked.find, asked.by, asked.match, asked.case)
                found = editing.changes(chosen, change)
            result = {"count": len(found), "yours": sum(bool(item.caption) for item, *_ in found)}
            if asked.preview:
                some = [[printable(item.name), *texts] for item, *texts in found[:PREVIEWED]]
                return result | {"some": some}
            changed = [(item, after) for item, _, after in found]
            return result | {"undo": editing.apply(project, changed, asked.action == "accept")}

    @routes.post("/undo/{change}")
    def undo(change: str) -> tuple[int, int]:
        with watcher.turn:
            return editing.undo(project, change)

    @routes.get("/instructions")
    def instructions() -> _Text:
        return _Text(text=project.instructions(whole=True))

    @routes.put("/instructions")
    def instruct(given: _Text) -> None:
        write_text(project.folder / INSTRUCTIONS, given.text)

    @routes.post("/jobs/{job}")
    def start(job: Job | Literal["stop"]) -> None:
        if job == "stop":
            return worker.stop()
        if job == "learn":
            with watcher.turn:
                read_sources(project)
        worker.start(job)

    @routes.get("/report")
    def report() -> Response:
        if not (project.folder / REPORT).is_file():
            raise HTTPException(404, "there is no report yet")
        sandboxed = _HEADERS | {
            "Content-Security-Policy": "sandbox"
        }  # a project may be a stranger's
        return HTMLResponse((project.folder / REPORT).read_bytes(), headers=sandboxed)

    @routes.get("/captions.csv")
    def table(drafts: bool = False) -> Response:
        content = encoded(catalogue_of(project, drafts).text())
        return Response(content, 200, {"Content-Disposition": "attachment"} | _HEADERS, "text/csv")

    @routes.post("/sidecars")
    def sidecars(drafts: bool = False) -> dict[str, int]:
        try:
            with watcher.turn:
                return write_sidecars(project, drafts)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error

    app.include_router(routes)
    return app

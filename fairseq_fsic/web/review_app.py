"""The review page's server."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field

from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.common.errors import InputError, printable
from fairseq_fsic.common.settings import LOOPBACK
from fairseq_fsic.project import editing
from fairseq_fsic.project.catalogue import Catalogue
from fairseq_fsic.project.items import Item, same_texts
from fairseq_fsic.project.photos import identify, is_in_place
from fairseq_fsic.project.project import INSTRUCTIONS, REPORT, Project
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.project.sources import follow_photos, read_sources
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.readers.images import as_jpeg
from fairseq_fsic.text.changes import Match, replacing_text, retagging
from fairseq_fsic.text.words import tidy
from fairseq_fsic.web import guard, listing
from fairseq_fsic.web.rendering import review_page
from fairseq_fsic.web.watcher import Watcher
from fairseq_fsic.web.worker import Job, Worker

SIDES, PREVIEWED = {"small": 320, "large": 2000}, 30
_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
Id = Annotated[int, InPath(ge=0, lt=2**62)]
Number = Annotated[int, Field(ge=0, lt=2**62)]
Text = Annotated[str, Field(max_length=MAX_CAPTION)]
Json = dict[str, Any]


class _InTab(BaseModel):
    tab: str = Field("", max_length=100)  # each has its own Undo


class _CellEdit(BaseModel):
    texts: list[Text]
    seen: list[str] = []  # the texts that the person had before them
    continues: bool = False  # they had only paused in typing
    settles: bool = False  # they have chosen among the versions
    accepts: bool = False  # they stand by it, whatever a judge has marked
    rejects: bool = False  # they have deleted the draft, and leave the field empty


class _Edit(_InTab):
    cells: dict[str, _CellEdit] = {}  # by field, of those that have changed
    skipped: bool | None = None
    step: str = Field("", max_length=100)  # edits in a row with the same one are one step of Undo


class _Look(BaseModel):
    ids: list[Number] = Field(max_length=1000)  # that the page shows
    next: list[Number] = Field([], max_length=100)  # that the person will come to


class _Many(_InTab):
    action: Literal["replace", "tag", "accept"]
    ids: list[Number]
    field: str | None = None  # None is every field
    find: str = ""
    by: str = ""
    match: Match = "words"
    case: bool = False
    first: bool = False  # a new tag goes before the others
    preview: bool = False


class _Attachment(_InTab):
    aside: Number  # the item whose image is gone
    same: bool = True  # False says that this is another picture


class _Text(BaseModel):
    text: Text


def review_app(project: Project, worker: Worker, watcher: Watcher, token: str) -> FastAPI:
    def authorised(request: Request) -> bool:
        return guard.same_token([*request.scope["path"].split("/"), ""][1], token)

    app, routes = guard.guarded_app(LOOPBACK, authorised, 8 * 2**20), APIRouter(prefix=f"/{token}")
    store = project.store

    def item_of(number: int) -> Item:
        """With its own picture, even if the files have been renamed a moment ago."""
        for item in store.with_ids([number]):
            if not item.photo.missing and not is_in_place(item.photo, project.photos):
                with watcher.turn:
                    follow_photos(project)
        for item in store.with_ids([number]):
            return item
        raise HTTPException(404, "this image is no longer there")

    def check_fields(fields: Collection[str]) -> None:
        if unknown := set(fields) - set(project.fields):
            raise HTTPException(404, f"there is no field {min(unknown)!r}. Load the page again")

    @routes.get("/")
    def page() -> Response:
        content = review_page(printable(project.photos.name), {"fields": project.fields})
        return HTMLResponse(content, headers=_HEADERS)

    @routes.get("/ids")
    def ids(wanted: Annotated[listing.Filter, Query()]) -> Response:
        return JSONResponse(listing.ids_of(project, wanted))

    @routes.post("/items")
    def items(look: _Look) -> Response:
        worker.draft(look.next)
        with store.reading():
            return JSONResponse([listing.shown(project, item) for item in store.with_ids(look.ids)])

    @routes.get("/state")
    def state(tab: str = "") -> Json:
        model = project.current()
        about = model and {"name": model.author, "captions": model.captions, "score": model.score}
        return {
            "generation": store["generation"],
            "counts": listing.counts(store, project.author()),
            "model": about,
            "tutor": bool(model and model.tutor),
            "problem": watcher.problem and printable(watcher.problem),
            "ordered": store["ordered"],
            **editing.steps_left(store, tab),
            **worker.state(),
        }

    @routes.get("/overview")
    def overview() -> Json:
        return listing.overview(project)

    @routes.get("/tags")
    def tags(field: str = "") -> Response:
        check_fields([field])
        return JSONResponse(listing.tag_counts(project, field))

    @routes.put("/images/{number}")
    def save(number: Id, edit: _Edit) -> Json:
        """The latest edit wins. `replaced` has any texts that its writer had not seen."""
        check_fields(edit.cells)
        identify(store, project.photos, [item_of(number).photo])
        with editing.step(store, [number], edit.tab, edit.step) as items:
            return {"replaced": [text for item in items for text in _apply(project, item, edit)]}

    @routes.get("/images/{number}/history")
    def history(number: Id, field: str = "") -> list[Json]:
        """The latest first, and each text once."""
        versions = (
            "SELECT MAX(at) AS at, text FROM history WHERE item = ? AND field = ? "
            "GROUP BY text ORDER BY MAX(id) DESC"
        )
        return list(map(dict, store.query(versions, number, field)))

    @routes.post("/images/{number}/attach")
    def attach(number: Id, asked: _Attachment) -> None:
        with watcher.turn:
            identify(store, project.photos, [item_of(number).photo])
            editing.attach(store, asked.aside, number, asked.tab, asked.same)

    @routes.get("/images/{number}/{size}")
    def picture(number: Id, size: Literal["small", "large"]) -> Response:
        """Of an image that is gone, the thumbnail."""
        if (photo := item_of(number).photo).missing:
            if not (content := store.thumbnail(photo.id)):
                raise HTTPException(404, "its file is gone, or now holds another picture")
            return Response(content, 200, _HEADERS, "image/jpeg")
        if size == "large":  # what is typed next is about this picture, wherever its file goes
            identify(store, project.photos, [photo])
        try:
            content = as_jpeg(file := project.photos / photo.name, SIDES[size], size == "small")
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{file}: ")) from None
        return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @routes.post("/many")
    def many(asked: _Many) -> Json:
        fields, ids = project.fields if asked.field is None else [asked.field], asked.ids
        check_fields(fields)
        if asked.action == "replace" and asked.match != "pattern":
            ids = listing.that_may_have(store, asked.find, ids)
        if asked.preview:
            changed = _change_all(project, store.with_ids(ids), fields, asked)
        else:
            with editing.step(store, ids, asked.tab) as chosen:
                changed = _change_all(project, chosen, fields, asked)
            identify(store, project.photos, [one.item.photo for one in changed])
        return {
            "count": len(changed),
            "yours": sum(not one.is_draft for one in changed),
            "some": list(map(_previewed, changed[:PREVIEWED])),
        }

    @routes.post("/steps/{direction}")
    def undo(direction: Literal["undo", "redo"], asked: _InTab) -> Json:
        restored, left = editing.undo(store, asked.tab, direction == "redo")
        return {"count": len(restored), "first": next(iter(restored), None), "left": left}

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
        sandboxed = _HEADERS | {"Content-Security-Policy": "sandbox"}  # it may be a stranger's
        return HTMLResponse((project.folder / REPORT).read_bytes(), headers=sandboxed)

    @routes.get("/captions.csv")
    def table(drafts: bool = False) -> Response:
        content = Catalogue(project, drafts).content()
        return Response(content, 200, {"Content-Disposition": "attachment"} | _HEADERS, "text/csv")

    @routes.post("/sidecars")
    def sidecars(drafts: bool = False, suffix: Literal[".txt", ".xmp"] = ".txt") -> dict[str, int]:
        try:
            with watcher.turn:
                return save_sidecars(project, drafts, suffix)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error

    app.include_router(routes)
    return app


def _apply(project: Project, item: Item, edit: _Edit) -> list[str]:
    """It returns the texts that it has replaced, and that the person had not seen."""
    replaced = []
    for field, new in edit.cells.items():
        cell = item.cells[field]
        before, is_seen = cell.texts, same_texts(cell.texts, list(map(tidy, new.seen)))
        editing.write(project.store, item, field, new.texts, new.continues and is_seen)
        if not is_seen:
            replaced += [text for text in before if text not in cell.texts]
        if new.settles:
            cell.other_versions = []
        if new.accepts and cell.false_parts:
            cell.marks = []
        if new.rejects and cell.drafts:
            cell.mend("")
    if edit.skipped is not None:
        item.skipped = edit.skipped
    return replaced


def _change_all(
    project: Project, items: list[Item], fields: list[str], asked: _Many
) -> list[editing.Changed]:
    if asked.action == "accept":
        return editing.accept_all(items, fields)
    if asked.action == "replace":
        change = replacing_text(asked.find, asked.by, asked.match, asked.case)
        return editing.change_all(items, fields, change, fills=False)
    if fields[1:]:
        raise InputError("say which field has the tags")
    change = retagging(asked.find, asked.by, listing.tag_style(project, fields[0]), asked.first)
    return editing.change_all(items, fields, change, fills=True)


def _previewed(change: editing.Changed) -> dict[str, str]:
    return {
        "name": printable(change.item.name),
        "field": change.field,
        "before": "\n".join(change.before),
        "after": "\n".join(change.after),
    }

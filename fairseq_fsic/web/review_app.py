"""The review page's server."""

from dataclasses import replace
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
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.photos import identify, is_in_place
from fairseq_fsic.project.project import INSTRUCTIONS, REPORT, Project
from fairseq_fsic.project.sidecars import save_sidecars
from fairseq_fsic.project.sources import follow_photos, read_sources
from fairseq_fsic.readers.cells import MAX_CAPTION
from fairseq_fsic.readers.images import as_jpeg
from fairseq_fsic.text.changes import Change, Match, replacing_text, retagging
from fairseq_fsic.text.fields import ONLY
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


class _Edit(_InTab):
    texts: dict[str, list[Text]] = {}  # of the fields that have changed
    skipped: bool | None = None
    settles: list[str] = []  # the fields whose other versions the person has chosen among
    version: int  # that the person has seen
    step: str = ""  # edits in a row with the same one are one step of Undo
    continues: bool = False  # the person had only paused in typing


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
    aside: Number | None  # the item whose image is gone. None says that it is another picture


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

    def known(fields: Any) -> Any:
        for field in set(fields) - {*project.fields}:
            raise InputError(f"there is no field {field!r}")
        return fields

    @routes.get("/")
    def page() -> Response:
        content = review_page("live", printable(project.photos.name), {"fields": project.fields})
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
        return {
            "counts": listing.counts(store, project.author()),
            "model": model
            and {"name": model.author, "captions": model.captions, "score": model.score},
            "tutor": model.author if model and model.tutor else None,
            "problem": watcher.problem and printable(watcher.problem),
            "ordered": store["ordered"],
            **editing.steps_left(store, tab),
            **worker.state(),
        }

    @routes.get("/overview")
    def overview() -> Json:
        return listing.overview(project)

    @routes.get("/tags")
    def tags(field: str = "") -> list[tuple[str, int]]:
        return listing.tag_counts(project, field)

    @routes.put("/images/{number}")
    def save(number: Id, edit: _Edit) -> Json:
        """The latest edit wins. `replaced` has any texts that its writer had not seen."""
        identify(store, project.photos, [item_of(number).photo])
        with editing.step(store, [number], edit.tab, edit.step) as (item,):
            before, is_unseen = item.texts(project.fields), item.version > edit.version
            for field, texts in known(edit.texts).items():
                editing.write(store, item, field, texts, edit.continues and not is_unseen)
            for field in known(edit.settles):
                item.cells[field].other_versions = []
            item.skipped = item.skipped if edit.skipped is None else edit.skipped
        replaced = [
            text
            for field, text in before.items()
            if is_unseen and text not in item.cells[field].texts
        ]
        return {"replaced": replaced, "version": item.version}

    @routes.get("/images/{number}/history")
    def history(number: Id) -> list[Json]:
        rows = store.query(
            "SELECT at, field, text FROM history WHERE item = ? ORDER BY id DESC", number
        )
        return list(map(dict, rows))

    @routes.post("/images/{number}/attach")
    def attach(number: Id, asked: _Attachment) -> None:
        with watcher.turn:
            if asked.aside is None:
                store.save_photos([replace(item_of(number).photo, maybe=None)])
            else:
                identify(store, project.photos, [item_of(number).photo])
                editing.attach(store, asked.aside, number, asked.tab)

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
        fields = project.fields if asked.field is None else known([asked.field])
        if asked.preview:
            changed = _change_all(
                store.with_ids(asked.ids), fields, _change_of(project, asked), asked
            )
        else:
            with editing.step(store, asked.ids, asked.tab) as chosen:
                changed = _change_all(chosen, fields, _change_of(project, asked), asked)
            identify(store, project.photos, [item.photo for item, *_ in changed])
        return {
            "count": len({item.id for item, *_ in changed}),
            "yours": len({item.id for item, field, *_ in changed if item.cells[field].texts}),
            "some": [[printable(item.name), *texts] for item, _, *texts in changed[:PREVIEWED]],
        }

    @routes.post("/history/{direction}")
    def undo(direction: Literal["undo", "redo"], asked: _InTab) -> Json:
        restored, left = editing.undo(store, asked.tab, direction == "redo")
        return {"ids": restored, "left": left}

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


def _change_of(project: Project, asked: _Many) -> Change | None:
    if asked.action == "tag":
        return retagging(
            asked.find, asked.by, listing.form_of(project, asked.field or ONLY), asked.first
        )
    return (
        replacing_text(asked.find, asked.by, asked.match, asked.case)
        if asked.action == "replace"
        else None
    )


def _change_all(
    items: list[Item], fields: list[str], change: Change | None, asked: _Many
) -> list[tuple[Item, str, str, str]]:
    """Each item and field that it changes, with the text before and after.

    A draft stays a draft. With no `change`, the drafts are accepted.
    """
    changed = []
    for item in (item for item in items if not item.skipped):
        for field, cell in ((field, item.cells[field]) for field in fields):
            before = cell.texts or [cell.draft]
            if change is None:
                if cell.draft and not cell.texts and not item.photo.missing:
                    cell.write([cell.draft])
                    changed.append((item, field, cell.draft, cell.draft))
                continue
            after = [tidy(change(text)) if text or asked.action == "tag" else "" for text in before]
            if max(map(len, after)) > MAX_CAPTION:
                raise InputError(f"a caption would have more than {MAX_CAPTION:,} characters")
            if after != before:
                changed.append((item, field, "\n".join(before), "\n".join(after)))
                if cell.texts:
                    cell.write([text for text in after if text])
                else:
                    cell.mend(after[0])
    return changed

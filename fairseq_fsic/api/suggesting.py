"""Which uncaptioned images to caption next."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fairseq_fsic.api.inputs import refresh
from fairseq_fsic.api.subjects import data_set
from fairseq_fsic.captioners.base import Captioner, Result, in_order, open_captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, printable, require_torch
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.project.drafts import DRAFTS, agreed_to
from fairseq_fsic.project.items import Draft
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import EXAMPLES, OPEN
from fairseq_fsic.readers.tables import file_cell, format_table
from fairseq_fsic.settings import Decoding, Place, SuggestSettings, command
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.tutor.examples import one_each, varied
from fairseq_fsic.web.rendering import review_page, thumbnail

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

SIDE = 1400  # pixels of a picture in the page


class Suggestion(NamedTuple):
    name: str  # as `prepare` or the project will find the image
    path: str | None
    drafts: list[str]  # of the first field, the best first
    doubtful: Sequence[str] = ()  # words of the drafts
    context: dict[str, str] | None = None
    fields: dict[str, list[Draft]] = {}  # noqa: RUF012


@command(SuggestSettings, "model", "data")
def suggest(settings: SuggestSettings) -> list[Suggestion]:
    """The images most worth captioning next, in a project or among a data set's unpaired ones.

    With a data set and no model, the pretrained one drafts.
    """
    if settings.out:
        outputs.claim(Path(settings.out), settings.force)
    place = settings.data or (
        settings.model.path if isinstance(settings.model, Captioner) else settings.model
    )
    if project := place and Project.around(Path(place)):
        refresh(project)
        found = _of_project(project, settings.model or place, settings)
    else:
        found = _of_data_set(data_set(place), settings.model if settings.data else None, settings)
    if not found:
        raise InputError(f"{place}: has no image left to caption")
    if settings.out:
        out = Path(settings.out)
        outputs.write_output(
            out, _page(found, project or None) if is_page(out) else _table(found), settings.force
        )
    return found


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def saved_name(found: list[Suggestion]) -> str:
    """Each round's table has a name of its own, so that none takes another's place."""
    return f"reviewed-{digest_of([(one.name, one.drafts) for one in found])[:6]}.csv"


def _of_project(
    project: Project, model: Place | Captioner, settings: SuggestSettings
) -> list[Suggestion]:
    """The least certain drafts first, and then the images that have none yet."""
    captioned = {photo.id for photo in project.store.photos("NOT unwritten")}
    items = project.store.items(OPEN, order="trust IS NULL, trust, place")
    items = [item for item in one_each(items) if item.photo.id not in captioned]
    fields = project.fields
    wanted = [i for i in items[: settings.count] if not all(i.cells[f].text for f in fields)]
    is_named = isinstance(model, Captioner) or project.current()
    new: dict[int, Result] = {}
    if wanted:
        captioner = open_captioner(model, settings) if is_named else _untrained(settings)
        if agreement := getattr(captioner, "agreement", None):
            wanted = agreed_to(project, agreement, wanted)
        files, contexts = [project.photos / i.name for i in wanted], [i.context for i in wanted]
        new = {
            wanted[n].id: found
            for n, found in captioner.results(files, DRAFTS, contexts, False, len(files))
        }
    found = []
    for item in items[: settings.count]:
        drafts = _drafts(new[item.id]) if item.id in new else {}
        own = {
            f: [Draft(c.text, [])] if (c := item.cells[f]).texts else c.drafts or drafts.get(f, [])
            for f in fields
        }
        found.append(_suggestion(item.name, str(project.photos / item.name), own, item.context))
    return found


def _of_data_set(
    data: "PreparedData", model: Place | Captioner | None, settings: SuggestSettings
) -> list[Suggestion]:
    from fairseq_fsic.data.covering import covering_images

    entries, rows = data.split("unpaired")
    first: dict[str, int] = {}  # of each picture, as its copies would teach nothing more
    order = covering_images(data, settings.count)
    chosen = [i for i in order if first.setdefault(entries[i].picture, i) == i]
    if model:
        results = open_captioner(model, settings).stored(data, rows[chosen], DRAFTS)
    else:
        paths = [entries[i].path or entries[i].name for i in chosen]
        results = in_order(_untrained(settings).results(paths, DRAFTS, scores=False))
    return [
        _suggestion(
            _name_of(entries[i], data),
            entries[i].path,
            _drafts(found) or {ONLY: []},
            entries[i].context,
        )
        for i, found in zip(
            chosen, tracked(results, "Captioning", len(chosen), "image"), strict=True
        )
    ]


def _untrained(settings: Decoding) -> Captioner:
    require_torch("Drafting without a model")
    from fairseq_fsic.captioners.trained import untrained_captioner

    return untrained_captioner(settings)


def _drafts(found: Result) -> dict[str, list[Draft]]:
    fields = {} if isinstance(found, InputError) else found.fields
    return {
        f: list({c.text: Draft(c.text, list(c.doubtful)) for c in own}.values())
        for f, own in fields.items()
    }


def _suggestion(
    name: str, path: str | None, fields: dict[str, list[Draft]], context: dict[str, str]
) -> Suggestion:
    first = next(iter(fields.values()))
    doubtful = sorted({word for one in first for word in one.doubtful})
    return Suggestion(name, path, [one.text for one in first], doubtful, context, fields)


def _name_of(entry: Entry, data: "PreparedData") -> str:
    """As `prepare` will find it with the same --images."""
    folder = data.place_now(data.manifest["images"])
    inside = (
        folder and entry.path and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    )
    return entry.name if inside or not entry.path else entry.path


def _table(found: list[Suggestion]) -> str:
    fields = list(dict.fromkeys(name for one in found for name in one.fields))
    header = ["image", *(name or "caption" for name in fields)]
    header += [f"{name} {column}".strip() for name in fields for column in ("draft", "accepted")]
    rows = []
    for one in found:
        texts = [own[0].text if (own := one.fields.get(name)) else "" for name in fields]
        rows.append([file_cell(one.name), *texts, *(cell for text in texts for cell in (text, ""))])
    return format_table([header, *rows], marked=True)


def _page(found: list[Suggestion], project: Project | None) -> str:
    """The review page as one file, to send to someone. It saves a table for --pairs."""
    fields = list(dict.fromkeys(name for one in found for name in one.fields))
    items = [
        {
            "id": number,
            "name": printable(one.name),
            "picture": (picture := thumbnail(one.path, SIDE)),
            "key": digest_of([one.name, picture]),  # so another page of this image finds its edits
            "context": one.context,
            "cells": {
                f: {"drafts": [draft._asdict() for draft in one.fields.get(f, [])]} for f in fields
            },
        }
        for number, one in enumerate(found, 1)
    ]
    data = {
        "items": items,
        "fields": fields,
        "file": saved_name(found),
        "instructions": "",
        "examples": [],
    }
    if project:
        data["instructions"] = project.instructions()
        data["examples"] = [
            {
                "picture": thumbnail(str(project.photos / item.name), 320),
                "texts": item.texts(fields),
            }
            for item in varied(
                project.store.items(f"{EXAMPLES} AND NOT missing", order="place LIMIT 100"), fields
            )[:4]
        ]
    return review_page("offline", "Review the drafts", data)

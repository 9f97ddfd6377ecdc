"""Which uncaptioned images to caption next, as a table or a page for someone else."""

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
from fairseq_fsic.project.catalogue import KEY, Catalogue, Layout
from fairseq_fsic.project.drafts import DRAFTS, agreed_to, ask_again, write_drafts
from fairseq_fsic.project.items import UNTRAINED, Cell, Draft, Item
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import EXAMPLES, OPEN
from fairseq_fsic.readers.tables import file_cell, format_table
from fairseq_fsic.settings import Decoding, Hardware, Place, SuggestSettings, command
from fairseq_fsic.text.fields import ONLY, texts_of
from fairseq_fsic.tutor.examples import one_each, varied
from fairseq_fsic.web.listing import cell_as_json
from fairseq_fsic.web.rendering import review_page, thumbnail

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

SIDE, EXAMPLE_SIDE = 1400, 240  # pixels of the pictures in the page
SHOWN_EXAMPLES = 4


class Suggestion(NamedTuple):
    name: str  # as `prepare` or the project will find the image
    path: str | None
    cells: dict[str, Cell]  # by field
    context: dict[str, str]

    @property
    def drafts(self) -> list[str]:
        """Of the first field that has any, the best first."""
        return [draft.text for draft in self._first]

    @property
    def doubtful(self) -> list[str]:
        """Words of those drafts."""
        return sorted({word for draft in self._first for word in draft.doubtful})

    @property
    def _first(self) -> list[Draft]:
        return next((cell.drafts for cell in self.cells.values() if cell.drafts), [])


class Handout(NamedTuple):
    """All that the person who corrects the drafts is given."""

    suggestions: list[Suggestion]
    rows: list[dict[str, str]]  # of the table that comes back, one for each suggestion
    columns: dict[str, str]  # the one that holds each field's text
    examples: Sequence[Entry] = ()
    instructions: str = ""


@command(SuggestSettings, "model", "data")
def suggest(settings: SuggestSettings) -> list[Suggestion]:
    """The images most worth captioning next, in a project or among a data set's unpaired ones.

    With a data set and no model, the pretrained one drafts.
    """
    if settings.out:
        outputs.claim(Path(settings.out), settings.force)
    model = settings.model
    place = settings.data or (model and _path_of(model))
    if project := place and Project.around(Path(place)):
        handout = _of_project(project, model or place, settings)
    else:
        handout = _of_data_set(data_set(place), model if settings.data else None, settings)
    if not handout.suggestions:
        raise InputError(f"{place}: has no image left to caption")
    if settings.out:
        out = Path(settings.out)
        outputs.write_output(
            out, page_of(handout) if is_page(out) else _table(handout), settings.force
        )
    return handout.suggestions


def is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def saved_name(found: list[Suggestion]) -> str:
    """Each round's table has a name of its own, so that none takes another's place."""
    return f"reviewed-{digest_of([(one.name, one.drafts) for one in found])[:6]}.csv"


def _of_project(project: Project, drafter: Place | Captioner, settings: SuggestSettings) -> Handout:
    refresh(project)
    path = _path_of(drafter)
    around = path and Project.around(path)
    is_own = bool(around and around.folder.samefile(project.folder))
    model = project.model(path) if is_own and project.current() else None
    items, fields = _most_useful(project, model, settings.count), project.fields
    identify(project.store, project.photos, [item.photo for item in items])
    ids, drafted = [item.id for item in items], project
    has_own_rules = settings.changed(Decoding) != settings.changed(Hardware)
    if not is_own or model != project.current() or has_own_rules or isinstance(drafter, Captioner):
        drafted = Project(project.folder, tentative=True)  # the project keeps only its usual drafts
        ask_again(drafted, lambda *_: True, ids)
    _draft(drafted, ids, model, drafter if model or not is_own else None, settings)
    items = drafted.store.with_ids(ids)
    found = [
        Suggestion(
            item.name,
            str(project.photos / item.name),
            {field: item.cells[field] for field in fields},
            item.context,
        )
        for item in items
    ]
    # By its key, a row finds its photograph even if the files are renumbered meanwhile.
    layout = Layout(project)
    columns = {field: layout.text_column(field, 0) for field in fields}
    names = [layout.image, *columns.values(), *_draft_columns(fields), KEY]
    whole = Catalogue(project, items=items).rows()
    rows = [{name: row.get(name) or "" for name in names} for row in whole]
    examples = project.store.items(f"{EXAMPLES} AND NOT missing", order="place LIMIT 100")
    shown = project.entries(varied(examples, fields)[:SHOWN_EXAMPLES])
    return Handout(found, rows, columns, shown, project.instructions())


def _most_useful(project: Project, model: Model | None, count: int) -> list[Item]:
    """Those that cover the others best, if a model has their features. Then the least certain."""
    written = {photo.id for photo in project.store.photos("NOT unwritten")}
    items = one_each(project.store.items(OPEN, order="trust IS NULL, trust, place"))
    items = [item for item in items if item.photo.id not in written]
    if model and not model.tutor:
        data = data_set(project.path_of(model))
        entries, left = data.split("unpaired").entries, {item.photo.digest for item in items}
        done = sum(entry.digest not in left for entry in entries)
        ranks = {entries[i].digest: rank for rank, i in enumerate(_covering(data, count + done))}
        items.sort(key=lambda item: ranks.get(item.photo.digest, len(ranks)))
    return items[:count]


def _draft(
    project: Project,
    ids: list[int],
    model: Model | None,
    drafter: Place | Captioner | None,
    settings: SuggestSettings,
) -> None:
    """`model` is the drafter, if that is the project's own. With neither, the untrained one is."""
    author, fields = model.author if model else UNTRAINED, project.fields
    items = project.store.with_ids(ids)
    wanted = [item for item in items if any(item.cells[f].wants_draft(author) for f in fields)]
    if model and model.tutor:
        wanted = agreed_to(project, model.tutor, wanted)
    if wanted and drafter:
        write_drafts(project, wanted, open_captioner(drafter, settings))
    elif wanted and fields == [ONLY]:  # the untrained model knows no fields
        write_drafts(project, wanted, _untrained(settings))


def _path_of(model: Place | Captioner) -> Path | None:
    return model.path if isinstance(model, Captioner) else Path(model)


def _of_data_set(
    data: "PreparedData", model: Place | Captioner | None, settings: SuggestSettings
) -> Handout:
    (entries, stored), chosen = data.split("unpaired"), _covering(data, settings.count)
    if model:
        results = open_captioner(model, settings).stored(data, stored[chosen], DRAFTS)
    else:
        paths = [entries[i].path or entries[i].name for i in chosen]
        results = in_order(_untrained(settings).results(paths, DRAFTS, scores=False))
    found = []
    for i, result in zip(chosen, tracked(results, "Captioning", len(chosen), "image"), strict=True):
        cells = {field: _cell_of(result, field) for field in data.fields}
        found.append(
            Suggestion(_name_of(entries[i], data), entries[i].path, cells, entries[i].context)
        )
    return handout_of(found, data.split("train").entries[:SHOWN_EXAMPLES])


def handout_of(found: list[Suggestion], examples: Sequence[Entry] = ()) -> Handout:
    """For images that are known only by their names."""
    columns = {field: field or "caption" for one in found for field in one.cells}
    rows = []
    for one in found:
        row = {"image": file_cell(one.name)}
        row |= {columns[field]: cell.draft for field, cell in one.cells.items()}
        row |= dict.fromkeys(_draft_columns(list(columns)), "")
        rows.append(row | {Layout.own(f, "draft"): cell.draft for f, cell in one.cells.items()})
    return Handout(found, rows, columns, examples)


def _covering(data: "PreparedData", count: int) -> list[int]:
    """Positions among its unpaired images, without copies, which would teach nothing more."""
    from fairseq_fsic.data.covering import covering_images

    entries, first = data.split("unpaired").entries, dict[str, int]()
    order = covering_images(data, count) if entries else []
    return [i for i in order if first.setdefault(entries[i].picture, i) == i]


def _untrained(settings: Decoding) -> Captioner:
    require_torch("Drafting without a model")
    from fairseq_fsic.captioners.trained import untrained_captioner

    return untrained_captioner(settings)


def _cell_of(result: Result, field: str) -> Cell:
    if isinstance(result, InputError):
        return Cell(problem=printable(str(result)))
    drafts = {one.text: Draft(one.text, list(one.doubtful)) for one in result.fields.get(field, [])}
    return Cell(drafts=list(drafts.values()))


def _name_of(entry: Entry, data: "PreparedData") -> str:
    """As `prepare` will find it with the same --images."""
    folder = data.place_now(data.manifest["images"])
    if not entry.path or (
        folder and Path(folder, entry.name).resolve() == Path(entry.path).resolve()
    ):
        return entry.name
    return entry.path


def _draft_columns(fields: list[str]) -> list[str]:
    return [Layout.own(field, name) for field in fields for name in ("draft", "accepted")]


def _table(handout: Handout) -> str:
    rows = [list(row.values()) for row in handout.rows]
    return format_table([list(handout.rows[0]), *rows], marked=True)


def page_of(handout: Handout) -> str:
    """The review page as one file, to send to someone. It saves a table for --pairs."""
    fields, header, items = list(handout.columns), list(handout.rows[0]), []
    for number, (one, row) in enumerate(zip(handout.suggestions, handout.rows, strict=True), 1):
        picture = thumbnail(one.path, SIDE)
        items.append(
            {
                "id": number,
                "key": digest_of([one.name, picture]),  # so another page of it finds its edits
                "name": printable(one.name),
                "picture": picture,
                "skipped": False,
                "context": one.context,
                "cells": {
                    f: cell_as_json(cell) | {"other_versions": []} for f, cell in one.cells.items()
                },
                "row": list(row.values()),
            }
        )
    columns = {
        field: {"text": header.index(name), "accepted": header.index(Layout.own(field, "accepted"))}
        for field, name in handout.columns.items()
    }
    examples = [
        {
            "picture": thumbnail(entry.path, EXAMPLE_SIDE),
            "texts": {f: texts[0] for f in fields if (texts := texts_of(f, entry.captions))},
        }
        for entry in handout.examples
    ]
    file = saved_name(handout.suggestions)
    data = {"fields": fields, "items": items, "file": file, "header": header, "columns": columns}
    guide = {"instructions": handout.instructions, "examples": examples}
    return review_page("Review the drafts", data, guide)

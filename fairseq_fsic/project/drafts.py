"""Writing a project's drafts. Each is on the disk as soon as it is written."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fairseq_fsic.common.entries import Asked
from fairseq_fsic.common.errors import InputError, one_line, printable
from fairseq_fsic.project.items import TUTOR, Cell, Draft, Item
from fairseq_fsic.project.models import Agreement
from fairseq_fsic.project.photos import identify, is_in_place
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN, wanting_draft
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.rules import Rules

if TYPE_CHECKING:
    from fairseq_fsic.captioners.base import Caption, Captioner, Result

log = logging.getLogger(__name__)

DRAFTS = 4  # for each cell; the review page offers them all
SHOWN = 5  # drafts that a run prints


def without_draft(project: Project, author: str) -> list[Item]:
    return project.store.items(*wanting_draft(author), order="name")


def draftable(project: Project, items: Sequence[Item]) -> list[Item]:
    """Those that the current model is to caption, and may be shown."""
    model, author, fields = project.current(), project.author(), project.fields
    if not model and fields != [ONLY]:  # the untrained model knows no fields
        return []
    found = [
        item
        for item in items
        if not (item.skipped or item.photo.missing)
        and any(item.cells[f].wants_draft(author) for f in fields)
    ]
    return agreed_to(project, model.tutor, found) if model and model.tutor else found


def ask_again(
    project: Project, wanted: Callable[[str, Cell], bool], ids: Sequence[int] | None = None
) -> None:
    """Mark those of the models' cells as stale, by their field and themselves."""
    with project.store.transaction():
        items = project.store.items(OPEN) if ids is None else project.store.with_ids(ids)
        for item in items:
            for name in project.fields:
                if item.cells[name].is_models and wanted(name, item.cells[name]):
                    item.cells[name].stale = True
        project.store.save(items)


def write_drafts(
    project: Project, items: Sequence[Item], captioner: "Captioner", shown: int = 0
) -> int:
    """It returns how many of the items got all their drafts, and logs the first `shown`."""
    root, fields, written = project.photos, project.fields, 0
    if list(captioner.rules) != fields:
        raise InputError(f"{captioner.author} was made for other fields. Learn again")
    identify(project.store, root, (item.photo for item in items))
    files = (root / item.name for item in items)
    contexts = (_asked(item, fields, captioner.author) for item in items)
    for number, found in captioner.results(files, DRAFTS, contexts, False, len(items)):
        item = items[number]
        if is_in_place(item.photo, root) and _keep(project, item, found, captioner):
            written += 1
            if written <= shown and not isinstance(found, InputError):
                log.info("%s: %s", item.name, one_line(" | ".join(found.texts().values())))
    return written


def _asked(item: Item, fields: list[str], author: str) -> Asked:
    """With the fields that stay, and with what a judge found false in those that do not."""
    cells = {name: item.cells[name] for name in fields}
    filled = {name: c.text for name, c in cells.items() if c.text and not c.wants_draft(author)}
    false = [
        part for name, cell in cells.items() if name not in filled for part in cell.false_parts
    ]
    return Asked(item.context, filled=filled, false_parts=false)


def _keep(project: Project, asked: Item, found: "Result", captioner: "Captioner") -> bool:
    """The person may have written there meanwhile. False if a field got no draft."""
    author, problems = captioner.author, []
    with project.store.transaction():
        for item in project.store.with_ids([asked.id]):
            for name in project.fields:
                if not (cell := item.cells[name]).wants_draft(author):
                    continue
                captions = [] if isinstance(found, InputError) else found.fields.get(name, [])
                if captions := [one for one in captions if one.text]:
                    _fill(cell, captions, captioner.rules[name])
                    cell.author, cell.columns_read = author, captioner.columns
                    cell.stale = any(
                        item.context.get(c) != asked.context.get(c) for c in cell.columns_read
                    )
                    continue
                cause = str(found) if isinstance(found, InputError) else found.problem
                cause = cause.removeprefix(f"{project.photos / item.name}: ")
                problems.append(printable(cause or "the model wrote nothing"))
                # A tutor may do better next time, where a model of ours would do the same again.
                cell.problem, cell.stale = problems[-1], author.endswith(TUTOR)
                cell.author = cell.author if cell.drafts or cell.mended else author
            project.store.save([item])
    if problems:
        log.warning("No caption for %s: %s", asked.name, problems[0])
    return not problems


def _fill(cell: Cell, captions: list["Caption"], rules: Rules) -> None:
    drafts = list({one.text: Draft(one.text, list(one.doubtful)) for one in captions}.values())
    if cell.mended:  # the person gave it tags before it had a draft
        tags = [*rules.form.split(cell.draft), *rules.form.split(drafts[0].text)]
        drafts = [drafts[0]._replace(text=rules.form.separator.join(dict.fromkeys(tags)))]
    cell.drafts, cell.problem = drafts, None
    cell.confidence, cell.unfamiliar = captions[0].confidence, captions[0].unfamiliar
    cell.out_of_shape = rules.form.faults(cell.draft) > 0


def agreed_to(project: Project, agreement: Agreement, items: Sequence[Item]) -> list[Item]:
    """Those whose images lie in the folders that may go to the tutor."""
    root = project.photos.resolve()
    folders = tuple(
        os.path.join(project.locate(place).resolve(), "") for place in agreement.folders
    )
    return [
        item
        for item in items
        if os.path.normpath(os.path.join(root, item.name)).startswith(folders)
    ]

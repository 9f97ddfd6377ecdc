"""Writing a project's drafts. Each is on the disk as soon as it is written."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from fairseq_fsic.api.arguments import model_of
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common.errors import InputError, one_line, printable
from fairseq_fsic.common.progress import Bar
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN, Item

log = logging.getLogger(__name__)

DRAFTS = 4  # for each item; the review page offers them all
SHOWN = 5  # drafts that a run prints
Found = list[Caption] | InputError


def without_draft(project: Project, author: str) -> list[Item]:
    return [item for item in project.store.items(OPEN, order="name") if item.wants_draft(author)]


def draft_the_rest(project: Project, model: Model, settings: Learning) -> Captioner:
    """With one of the project's models, which it returns."""
    captioner = model_of(
        project.path_of(model), settings.flags.get("user-dir"), **settings.hardware
    )
    items = without_draft(project, model.author)
    write_drafts(project, items, captioner, model.author, project.data_of(model), first_few())
    return captioner


def write_drafts(
    project: Project,
    items: list[Item],
    captioner: BaseCaptioner,
    author: str,
    data: PreparedData | None = None,
    each: Callable[[Item], None] | None = None,
) -> None:
    """`data` is the model's data set, whose images need not be encoded again."""
    identify(items, project.photos)
    with closing(Bar("Captioning", len(items), "image")) as bar:
        for item, found in _captions(project, items, captioner, data):
            keep(project, item, found, author)
            bar.reach(bar.state.done + 1)
            if each:
                each(item)


def keep(project: Project, item: Item, found: Found, author: str) -> None:
    captions = [] if isinstance(found, InputError) else [one for one in found if one.text]
    if captions:
        drafts = {one.text: {"text": one.text, "doubtful": list(one.doubtful)} for one in captions}
        item.drafts, item.author, item.problem = list(drafts.values()), author, None
        item.confidence, item.unfamiliar = captions[0].confidence, captions[0].unfamiliar
    else:
        cause = str(found) if isinstance(found, InputError) else "the model wrote nothing"
        item.problem = printable(cause.removeprefix(f"{project.photos / item.name}: "))
        log.warning("No caption for %s: %s", item.name, item.problem)
    project.store.save([item])


def _captions(
    project: Project, items: list[Item], captioner: BaseCaptioner, data: PreparedData | None
) -> Iterator[tuple[Item, Found]]:
    known = zip(*data.parts["unpaired"], strict=True) if data else ()
    rows = {(entry.digest, *sorted(entry.context.items())): row for entry, row in known}
    stored = [(i, rows.get((i.digest, *sorted(i.context.items())))) for i in items]
    inside = [(item, row) for item, row in stored if row is not None and item.digest]
    if data and inside and isinstance(captioner, Captioner):
        found = captioner.stream_stored(data, np.array([row for _, row in inside]), DRAFTS)
        yield from zip((item for item, _ in inside), found, strict=True)
    if rest := [item for item, row in stored if row is None or not item.digest]:
        files = [project.photos / item.name for item in rest]
        contexts = [item.context for item in rest]
        yield from zip(rest, captioner.stream(files, DRAFTS, False, contexts), strict=True)


def first_few() -> Callable[[Item], None]:
    """Prints the first drafts as they come."""
    left = iter(range(SHOWN))

    def show(item: Item) -> None:
        if item.draft and next(left, None) is not None:
            log.info("%s: %s", item.name, one_line(item.draft))

    return show

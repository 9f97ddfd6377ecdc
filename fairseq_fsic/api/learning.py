"""From a user's files to a project with a model and a catalogue."""

import logging
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import (
    Place,
    captioner_of,
    flags_of,
    require_positive,
)
from fairseq_fsic.api.drafting import without_draft, write_drafts
from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.api.project_training import train_project
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.project.models import Model, is_project
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import write_catalogue
from fairseq_fsic.project.store import Item

log = logging.getLogger(__name__)

SHOWN = 5  # drafts that a run prints


def learn(
    pairs: Any,
    *,
    out: Place | None = None,
    caption_unpaired: bool = False,
    recipe: Place | None = None,
    scale: float | None = None,
    time_budget: float | None = None,
    gpus: int | None = None,
    prompt: str | None = None,
    context: str | Sequence[str] | None = None,
    flags: Mapping[str, Any] | None = None,
    force: bool = False,
    dry_run: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> Captioner | None:
    """Read the inputs into the project `out`, and train a model unless it has that one already.

    `options` are those of `prepare`. With no `out`, the files last as long as the captioner.
    A `dry_run` logs the plan, trains nothing and returns None.
    """
    require_positive(scale=scale, time_budget=time_budget)
    scratch = None if out else tempfile.TemporaryDirectory(prefix="fsic-")
    with (
        opened(Path(scratch.name if scratch else out or ""), force) as project,
        reporting_to(progress),
    ):
        corpus = read_inputs(project, pairs, options)
        flags = flags_of(flags, prompt, context, gpus)
        settings = Learning.of(options, recipe, scale, time_budget, flags)
        model = train_project(project, settings, corpus, caption_unpaired, dry_run)
        if dry_run:
            return None
        captioner = captioner_of(project.folder, flags.get("user-dir"), **settings.hardware)
        try:
            if caption_unpaired and (items := without_draft(project, model.author)):
                data = project.data_of(model)
                write_drafts(project, items, captioner, model.author, data, _first_few())
        finally:
            write_catalogue(project)
        log.info(model.summary)
    vars(captioner)["_scratch"] = scratch
    return captioner


def _first_few() -> Callable[[Item], None]:
    left = iter(range(SHOWN))

    def show(item: Item) -> None:
        if item.draft and next(left, None) is not None:
            log.info("%s: %s", item.name, one_line(item.draft))

    return show


def models(
    project: Place, *, use: str | int | None = None, name: str | None = None
) -> tuple[list[Model], Model]:
    """A project's finished models, and the current one, after any change that is asked for."""
    if not is_project(Path(project)):
        raise InputError(f"{project}: is no project. `fsic learn` makes one")
    own = Project(Path(project))
    found = [one for one in own.models() if one.finished]
    if use is not None:
        chosen = [
            one for one in found if str(use) in (str(one.number), f"run-{one.number}", one.name)
        ]
        if not chosen:
            raise InputError(f"{project}: has no model {use!r}")
        own.use(chosen[0])
    current = own.model()
    if name:
        taken = (own.folder / name).exists() or any(one.name == name for one in found)
        if not re.fullmatch(r"(?!(run|data)(-\d+)?$)\w[\w.-]*", name) or (
            taken and name != current.name
        ):
            raise InputError(f"--name {name!r} is taken, or is not a single word")
        current.name = name
        own.update(current)
    return [one for one in own.models() if one.finished], current

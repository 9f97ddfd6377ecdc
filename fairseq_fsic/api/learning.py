"""From a user's files to a project with a model and a catalogue."""

import logging
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_fsic.api.arguments import (
    Place,
    flags_of,
    model_of,
    require_positive,
)
from fairseq_fsic.api.drafting import draft_the_rest
from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.api.project_training import train_project
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.api.tutoring import Tutoring, learn_with_tutor
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.phrases import overused_phrases
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.project.models import Model, is_project
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import write_catalogue
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.tutor.address import Address

log = logging.getLogger(__name__)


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
    tutor: Place | None = None,
    tutor_model: str | None = None,
    tutor_key_env: str | None = None,
    tutor_images: int | None = None,
    tutor_requests: int | None = None,
    student: bool = False,
    rewrite: bool = False,
    confirm: Callable[[], bool] | None = None,
    force: bool = False,
    dry_run: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> BaseCaptioner | None:
    """Read the inputs into the project `out`, and train a model unless it has that one already.

    `options` are those of `prepare`. With no `out`, the files last as long as the captioner.
    A `tutor` writes the catalogue instead, once `confirm` has agreed after its trial.
    A `dry_run` logs the plan, trains nothing and returns None.
    """
    require_positive(scale=scale, time_budget=time_budget, tutor_requests=tutor_requests)
    address = Address.named(tutor, tutor_model, tutor_key_env)
    if not address and (student or rewrite or tutor_requests or tutor_images is not None):
        raise InputError("--student, --rewrite, --tutor-images and --tutor-requests need --tutor")
    flags = flags_of(flags, prompt, context, gpus)
    scratch = None if out else tempfile.TemporaryDirectory(prefix="fsic-")
    folder = Path(scratch.name if scratch else out or "")
    with opened(folder, force) as project, reporting_to(progress):
        corpus = read_inputs(project, pairs, options)
        settings = Learning.of(options, recipe, scale, time_budget, flags)
        try:
            if address:
                asked = Tutoring(address, tutor_images, tutor_requests, student, rewrite, confirm)
                captioner = learn_with_tutor(project, asked, settings, corpus, dry_run)
            else:
                captioner = _learn_alone(project, settings, corpus, caption_unpaired, dry_run)
        finally:
            write_catalogue(project)
        if captioner:
            _warn_of_drafts(project)
            vars(captioner)["_scratch"] = scratch
    return captioner


def _learn_alone(
    project: Project, settings: Learning, corpus: list[str], captions: bool, dry_run: bool
) -> Captioner | None:
    model = train_project(project, settings, corpus, captions, dry_run)
    if dry_run:
        return None
    project.store.record("writer", "model")
    if captions:
        captioner = draft_the_rest(project, model, settings)
    else:
        captioner = model_of(project.folder, settings.flags.get("user-dir"), **settings.hardware)
    log.info(model.summary)
    if captioner.model.form.kind == "paragraph" and not captioner.model.traits.copies_captions:
        log.warning(
            "A model of this size cannot see enough for long captions: expect a false detail in "
            "most of them. A large one writes far truer ones. With Ollama, add:\n"
            "  --tutor http://localhost:11434/v1 --tutor-model qwen3-vl:8b"
        )
    return captioner


def _warn_of_drafts(project: Project) -> None:
    for phrase, share in overused_phrases(*project.sample()):
        log.warning(
            "%.0f%% of the drafts say %r, and you seldom do. Check those.", 100 * share, phrase
        )
    if failed := project.store.count(f"{OPEN} AND problem NOT NULL"):
        log.warning("%d images got no caption. The column `remark` says why.", failed)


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

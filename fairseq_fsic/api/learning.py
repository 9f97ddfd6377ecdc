"""From a user's files to a project with a model and a catalogue."""

import logging
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fairseq_fsic.api.inputs import opened, read_inputs
from fairseq_fsic.api.judging import Judging
from fairseq_fsic.api.plan import DeclinedError
from fairseq_fsic.api.rounds import Round, hardware_of, to_draft
from fairseq_fsic.api.tutoring import Tutoring
from fairseq_fsic.captioners.base import Captioner, captioner_of
from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project, is_project
from fairseq_fsic.project.store import EXAMPLES, OPEN, UNREAD
from fairseq_fsic.settings import (
    TUTORS_FLAGS,
    LearnSettings,
    ModelsSettings,
    Teaching,
    Training,
    command,
)
from fairseq_fsic.text.phrases import overused_phrases
from fairseq_fsic.text.shape import LEAST_EXAMPLES
from fairseq_fsic.tutor.address import Address, set_named
from fairseq_fsic.tutor.asking import forget_habits

log = logging.getLogger(__name__)

_FOR_TUTORS = ("student", "rewrite", "tutor_images")


@command(LearnSettings, "pairs")
def learn(settings: LearnSettings) -> Captioner | None:
    """Read the inputs into the project `out`, and train a model unless it has that one already.

    With no `out`, the files last as long as the captioner. A `tutor` writes the catalogue instead.
    It returns None after a `dry_run`, or if `confirm` has said no.
    """
    if settings.out:
        load = carry_out(settings, Path(settings.out))
        return load and load()
    scratch = tempfile.TemporaryDirectory(prefix="fsic-")
    if captioner := (load := carry_out(settings, Path(scratch.name))) and load():
        vars(captioner)["_scratch"] = scratch
    return captioner or None


def carry_out(settings: LearnSettings, folder: Path) -> Callable[[], Captioner] | None:
    """It returns a function that loads the model, which the command does not wait for."""
    tutor, judge = Address.of_tutor(settings), Address.of_judge(settings)
    _refuse_idle(settings, folder)
    may_decline = settings.dry_run or bool(settings.confirm and (tutor or judge))
    with opened(folder, may_decline, settings.force) as project:
        aside = project.workshop if settings.dry_run else folder
        corpus, folders = read_inputs(
            project, settings, settings.images, aside if settings.force else None
        )
        if not may_decline:
            project.keep()  # so that an interruption does not lose the images' features
        tutoring = Tutoring(project, settings, tutor, folders) if tutor else None
        if tutoring:
            plan = tutoring.plan(settings, corpus)
        else:
            plan = (training := Round(project, settings, corpus)).plan(settings.caption_unpaired)
        if judge:
            drafting = to_draft(project, (tutoring or training).model, settings)
            plan.add(Judging(project, settings, judge, folders).plan(drafting, tutoring))
        plan.show()
        if settings.dry_run or (plan.sends and settings.confirm and not settings.confirm()):
            return None
        project.keep()
        try:
            plan.run()
        except DeclinedError:
            return None
        finally:
            identify(project.store, project.photos, project.store.photos(UNREAD))
            write_catalogue(project)
        if tutoring and tutoring.asking.used:
            log.info("The tutor answered %s.", tutoring.asking.cost())
        _say_outcome(project)
    if tutoring and not tutoring.model.finished:  # it was only tried
        return lambda: tutoring.tutor
    return partial(captioner_of, project, project.model(), hardware_of(settings))


def _refuse_idle(settings: LearnSettings, folder: Path) -> None:
    if not settings.tutor and settings.changed(LearnSettings).keys() & _FOR_TUTORS:
        raise InputError("--student, --rewrite and --tutor-images need --tutor")
    if settings.tutor_requests and not (settings.tutor or settings.judge):
        raise InputError("--tutor-requests needs --tutor")
    if settings.rewrite_false and not settings.judge:
        raise InputError("--rewrite-false needs --judge")
    if not settings.tutor or settings.student or settings.tutor_images:
        check_flags(
            settings,
            Project(folder, tentative=True) if is_project(folder) and settings.flags else None,
        )


def check_flags(settings: Training, project: Project | None = None) -> None:
    """Before any slow work. Those that a project was last trained with are known to be good."""
    flags = settings.fairseq_flags()
    if settings.gpus:
        require_torch("Training")
        from fairseq_fsic.kernels.devices import require_gpus

        require_gpus(settings.gpus, "cpu" in flags)
    if isinstance(settings, Teaching) and settings.tutor and flags.keys() <= {*TUTORS_FLAGS}:
        return
    known = project.store["learning"].get("flags", {}) if project else {}
    if settings.flags and any(str(known.get(n)) != str(v) for n, v in flags.items() if n != "cpu"):
        flag = f"--{next(iter(flags))}"
        require_torch(f"{flag} is no option of fsic. Passing it on to fairseq-train")
        from fairseq_fsic.training.flags import refuse_unknown

        refuse_unknown(flags)


def _say_outcome(project: Project) -> None:
    store, model = project.store, project.current()
    if model and not model.tutor:
        log.info(model.summary)
    drafts, misshapen = store.count(f"{OPEN} AND drafted"), store.count(f"{OPEN} AND misshapen")
    if drafts and store.count(EXAMPLES) >= LEAST_EXAMPLES:
        others = " The rest come first in `fsic review`." if misshapen else ""
        log.info(
            "%d of %d drafts have the shape of your examples.%s", drafts - misshapen, drafts, others
        )
    for field in project.fields:
        for phrase, share in overused_phrases(*project.sample(field)):
            log.warning(
                "%.0f%% of the drafts say %r, and you seldom do. Check those.", 100 * share, phrase
            )
    if failed := store.count(f"{OPEN} AND failed"):
        log.warning("%d images got no new caption. The column `remark` says why.", failed)


@command(ModelsSettings, "project")
def models(settings: ModelsSettings) -> tuple[list[Model], Model | None]:
    """A project's finished models, and the current one, after any change that is asked for."""
    if not is_project(Path(settings.project)):
        raise InputError(f"{settings.project}: is no project. `fsic learn` makes one")
    project = Project(Path(settings.project))
    if settings.use is not None:
        project.use(_chosen(project, settings.use))
    if settings.forget is not None:
        _forget(project, _chosen(project, settings.forget))
    if name := settings.name:
        current = project.model()
        is_taken = name != current.name and (
            (project.folder / name).exists() or project.named(name)
        )
        if is_taken or not re.fullmatch(r"(?!(run|data)(-\d+)?$)\w[\w.-]*", name):
            raise InputError(f"--name {name!r} is taken, or is not a single word")
        current.name = name
        project.use(current)
    return [one for one in project.models() if one.finished], project.current()


def _chosen(project: Project, asked: str | int) -> Model:
    found = project.named(f"run-{asked}") or project.named(str(asked))
    tutors = [one for one in project.models() if one.tutor and str(asked) in (one.base, "tutor")]
    if not (found := found or next(reversed(tutors), None)):
        raise InputError(f"{project.folder}: has no model {asked!r}")
    return found


def _forget(project: Project, model: Model) -> None:
    if not model.tutor:
        raise InputError(f"--forget is for a tutor, and model {model.number} is a trained one")
    set_named(project, model.tutor, None)
    forget_habits(project.store, model.tutor.place, model.tutor.model)
    project.store.query("DELETE FROM models WHERE number = ?", model.number)
    if not project.current():
        project.store["model"] = None
        for other in [one for one in project.models() if one.finished and not one.tutor][-1:]:
            project.use(other)

"""What `evaluate` and `report` are about: a captioner, and images that it has not learned."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic.api.inputs import refresh
from fairseq_fsic.captioners.base import Captioner, open_captioner
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.evaluation.evaluation import Evaluation, Examples, evaluate_on
from fairseq_fsic.project.drafts import agreed_to
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.project import Project, find_model
from fairseq_fsic.project.store import CAPTIONED, EXAMPLES
from fairseq_fsic.settings import Decoding, Limits, Place, Scoring
from fairseq_fsic.tutor.examples import trial_items
from fairseq_fsic.tutor.judge import MARKS

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData

log = logging.getLogger(__name__)


@dataclass
class Subject:
    captioner: Captioner
    examples: Examples | None  # None if it has learned every captioned image
    learned: list[Entry] = field(default_factory=list)
    data: "PreparedData | None" = None  # a trained model's
    folder: Path | None = None  # of its run, or a tutor's project

    def evaluation(self, settings: Decoding, baselines: bool = True) -> Evaluation:
        assert self.examples
        scoring = settings if isinstance(settings, Scoring) else None
        rivals = {}
        if baselines and self.data and not self.captioner.fields:
            from fairseq_fsic.captioners.lookup import baselines_of

            rivals = baselines_of(self.data, settings)
        return evaluate_on(
            self.captioner, self.examples, scoring, rivals, self.learned if baselines else []
        )

    @property
    def marks_file(self) -> Path | None:
        """An export is shared, so it gets none."""
        is_export = (
            self.folder and (self.folder / "model.json").exists() and not self.captioner.project
        )
        return None if is_export or not self.folder else self.folder / MARKS


def subject_of(
    model: Place | Captioner, data: Place | None, split: str | None, settings: Decoding
) -> Subject:
    path = model.path if isinstance(model, Captioner) else Path(model)
    if project := Project.around(path) if path else None:
        refresh(project)
    if project and not data and project.model(path).tutor:
        return _of_tutor(project, open_captioner(model, settings), split)
    prepared = data_set(data or (path if project else None))
    if project and project.model(path).tutor:
        return Subject(
            open_captioner(model, settings),
            _stored(prepared, split, frozenset()),
            folder=project.folder,
        )
    return _of_trained(model, path, None if data else project, prepared, split, settings)


def data_set(place: Place | None) -> "PreparedData":
    """A data set, or that of a project's model."""
    if not place:
        raise InputError("give the data set too: only a project knows its own")
    require_torch("A data set")
    from fairseq_fsic.data.dataset import PreparedData

    if project := Project.around(Path(place)):
        return project.data_of(project.model(Path(place)))
    return PreparedData(Path(place))


def usual_split(data: "PreparedData") -> str | None:
    return "test" if data.counts["test_images"] else "valid" if data.unseen_images else None


def _of_tutor(project: Project, tutor: Captioner, split: str | None) -> Subject:
    from fairseq_fsic.tutor.tutor import Tutor

    assert isinstance(tutor, Tutor)

    def agreed(where: str) -> list[Item]:
        return agreed_to(project, tutor.agreement, project.store.items(where))

    name = split or ("test" if agreed(f"{CAPTIONED} AND split = 'test'") else "valid")
    items = agreed(f"{CAPTIONED} AND COALESCE(split, 'train') = '{name}'")
    if name == "valid" and not items:
        tried = {item.photo.id for item in trial_items(project, tutor.agreement)}
        items = [item for item in agreed(CAPTIONED) if item.photo.id in tried]
    if split and not items:
        raise InputError(f"{project.folder}: has no {split} images")
    unseen = {item.photo.id for item in items if name != "train"}
    learned = project.entries(item for item in agreed(EXAMPLES) if item.photo.id not in unseen)
    examples = Examples(name, project.entries(items)) if items else None
    return Subject(tutor.without(unseen), examples, learned, folder=project.folder)


def _of_trained(
    model: Place | Captioner,
    path: Path | None,
    project: Project | None,
    data: "PreparedData",
    split: str | None,
    settings: Decoding,
) -> Subject:
    """With a `project`, its validation and test images are those that it has now."""
    from fairseq_fsic.captioners.trained import TrainedCaptioner
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.training.plan import stored_plan

    run = path and find_model(path)
    folder = run and (run if run.is_dir() else run.parent)
    current = {
        name: project.entries(project.store.items(f"{CAPTIONED} AND split = ?", name))
        if project
        else []
        for name in ("test", "valid")
    }
    name = split or next((name for name in current if current[name]), None)
    has_others = current.get(name or "") or (not project and data.counts["valid_images"])
    plan = (
        stored_plan(run)
        if run and not has_others and (name or usual_split(data)) in (None, "valid")
        else None
    )
    if run and plan and plan.hold_out:
        log.info("This scores the model as it was before it learned the held-out pairs.")
        limits = project.model(path).limits if project else {}
        captioner = open_captioner(
            run / plan.scored, replace(settings, **limits | settings.changed(Limits))
        )
        data = PreparedData(data.path, plan.hold_out)
    else:
        captioner = open_captioner(model, settings)
    assert isinstance(captioner, TrainedCaptioner)
    digests = captioner.interface.learned
    examples: Examples | None
    if entries := current.get(name or ""):
        examples = Examples(
            str(name),
            _unlearned(entries, [e for e in entries if e.digest not in digests], str(name)),
        )
    else:
        examples = _stored(data, name, digests)
    return Subject(captioner, examples, data.split("train").entries, data, folder)


def _stored(data: "PreparedData", name: str | None, learned: frozenset[str]) -> Examples | None:
    if not (name := name or usual_split(data)):
        return None
    whole = data.split(name)
    if name == "train":
        log.warning("The model has learned these images, so their scores say nothing of new ones.")
        return Examples(name, whole.entries, data, whole.rows)
    part = whole.without(learned)
    return Examples(name, _unlearned(whole.entries, part.entries, name), data, part.rows)


def _unlearned(whole: list[Entry], left: list[Entry], name: str) -> list[Entry]:
    if not left:
        raise InputError(f"the model has learned all the {name} images, so they cannot score it")
    if len(left) < len(whole):
        log.warning(
            "%d %s images are left out, as the model has learned them.",
            len(whole) - len(left),
            name,
        )
    return left

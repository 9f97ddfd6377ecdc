"""A round of training in a project. There is none if it has a model of the same inputs."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_fsic.api.plan import Plan, PlanStep
from fairseq_fsic.captioners.base import captioner_of
from fairseq_fsic.common.atomic import replacing, write_json
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.common.formats import MANIFEST, is_data_set
from fairseq_fsic.evaluation.evaluation import LEAST_IMAGES
from fairseq_fsic.project.drafts import SHOWN, ask_again, without_draft, write_drafts
from fairseq_fsic.project.items import Cell, Item
from fairseq_fsic.project.models import DATA, RUN, Model
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import CAPTIONED, OPEN
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.settings import Decoding, Hardware, Limits, PrepareSettings, Teaching
from fairseq_fsic.text.fields import with_name
from fairseq_fsic.text.form import Form
from fairseq_fsic.training.recipes import lasting

if TYPE_CHECKING:
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.training.plan import TrainingPlan

log = logging.getLogger(__name__)

POOL = 5000  # uncaptioned images that training uses. The others are only captioned


class Round:
    def __init__(
        self,
        project: Project,
        settings: Teaching,
        corpus: list[str],
        tutor: str = "",
        pool: int = POOL,
    ) -> None:
        """It also learns the drafts of the author `tutor`."""
        self.project, self.settings, self.corpus, self.tutor, self.pool = (
            project,
            settings,
            corpus,
            tutor,
            pool,
        )
        self.pairs = project.store.items(CAPTIONED)
        if not corpus and not any(item.split in (None, "train") for item in self.pairs):
            place = project.folder if project.folder.exists() else project.photos
            raise InputError(
                "there are no captioned images to learn from. Give a table of them with --pairs, "
                f"or write the first ones with `fsic review {place}`"
            )
        self._staging = tempfile.TemporaryDirectory(prefix="fsic-")
        self.model = self._model()

    def plan(self, drafts: bool, coming: Sequence[Item] = ()) -> Plan:
        """With `drafts`, the model then captions the rest. The tutor has yet to do the `coming`."""
        project, model = self.project, self.model
        if model.finished and not coming:
            found = Plan([f"Model {model.number} was trained from the same captions and flags."])
            found.steps.append(PlanStep("", self._finish))
        else:
            from fairseq_fsic.training.planner import plan_training

            if model.finished:
                model = self.model = self._new_model("", model.data_key)
            tutored = len({item.id for item in (*self._tutors_items(), *coming)})
            # The folder of another round that was begun under this number is not this one's.
            run = (
                project.folder / model.run
                if model in project.models()
                else Path(self._staging.name, RUN)
            )
            self.training = plan_training(
                self.data, run, self.settings, 3 if self.tutor else 10, tutored
            )
            model.kind, model.base = _kind_of(self.training)
            steps = [PlanStep(one.summary, bool, one.seconds) for one in self.training.left(run)]
            found = Plan(self.training.notes, [*steps, PlanStep("", self._train)])
        if drafts:
            ids = {item.id for item in coming}
            todo = [item for item in to_draft(project, model, self.settings) if item.id not in ids]
            seconds = self._drafting_seconds(todo) if todo and not model.finished else 0
            found.steps.append(
                PlanStep(f"Caption {len(todo)} images" if todo else "", self._draft, seconds)
            )
        return found

    @cached_property
    def data(self) -> "PreparedData":
        """A new one lies outside the project until the round runs."""
        require_torch("Training")
        from fairseq_fsic.data.dataset import PreparedData
        from fairseq_fsic.data.pipeline import checked, write_data_set

        project, settings = self.project, self.settings
        known = any(one.data_key == self.model.data_key for one in project.models())
        if known and is_data_set(project.folder / self.model.data):
            return project.data_of(self.model)
        preparing = PrepareSettings(
            out=Path(self._staging.name, DATA),
            images=project.photos,
            field=[name for name in project.fields if name],
            caches=[project.workshop, project.folder],
            encoder=settings.encoder,
            strict=settings.strict,
            **settings.changed(Hardware),
        )
        collection, findings = self._collection(), Findings()
        features = checked(preparing, collection, findings)
        if not collection.parts["train"] and not collection.corpus:
            raise InputError(
                f"there is no captioned image to train on: {'; '.join(findings.summary())}"
            )
        write_data_set(preparing, collection, features, findings)
        data = PreparedData(Path(preparing.out))
        data.cache_homes = [project.workshop, project.folder]
        return data

    def _collection(self) -> Any:
        from fairseq_fsic.data.collect import Collection
        from fairseq_fsic.data.dataset import PARTS

        parts: dict[str, list[Entry]] = {part: [] for part in PARTS}
        for entry in self.project.entries(self.pairs):
            parts[entry.split or "train"].append(entry)
        captioned = {item.photo.id for item in self.pairs}
        rest = self.project.store.items(
            f"{OPEN} AND NOT captioned", order=f"place LIMIT {self.pool}"
        )
        unpaired = {i.id: i for i in (*self._tutors_items(), *rest) if i.photo.id not in captioned}
        parts["unpaired"] = sorted(
            self.project.entries(unpaired.values()), key=lambda entry: entry.name
        )
        return Collection(parts, self.corpus)

    def _tutors_items(self) -> list[Item]:
        return self.project.store.items(
            f"{OPEN} AND drafted AND NOT captioned AND author = ?", self.tutor
        )

    def _model(self) -> Model:
        """A photograph counts by its identity. An uncaptioned one counts only with a tutor."""
        settings, fields = self.settings, self.project.fields
        pairs = sorted(
            digest_of([i.photo.id, i.captions(fields), i.context, i.split]) for i in self.pairs
        )
        unpaired = [photo.id for photo in self.project.store.photos(OPEN)] if self.tutor else []
        data_key = digest_of([pairs, self.corpus, unpaired, _by_content(settings.encoder)])
        flags = settings.fairseq_flags()
        flags = lasting(flags) | {"start": flags.get("finetune-from-model")}
        asked = [_by_content(settings.recipe), settings.scale, settings.time_budget]
        drafts = [[item.cells[name].draft for name in fields] for item in self._tutors_items()]
        key = digest_of([data_key, asked, sorted((k, str(v)) for k, v in flags.items()), drafts])
        found = (one for one in self.project.models() if one.key == key)
        return next(found, None) or self._new_model(key, data_key)

    def _new_model(self, key: str, data_key: str) -> Model:
        number = self.project.next_number() + (1 if self.tutor and not self._has_tutor() else 0)
        data = next((one.data for one in self.project.models() if one.data_key == data_key), None)
        return Model(
            number,
            run=f"{RUN}-{number}",
            data=data or f"{DATA}-{number}",
            key=key,
            data_key=data_key,
        )

    def _has_tutor(self) -> bool:
        return any(one.author == self.tutor for one in self.project.models())

    def _train(self) -> None:
        from fairseq_fsic.training.planner import TUTORS_LABELS
        from fairseq_fsic.training.runs import Trained, drop_leftovers

        project, staged = self.project, self.data.path
        if self.tutor:  # only now are its drafts known
            self.model = replace(self._model(), kind=self.model.kind, base=self.model.base)
        if (model := self.model).finished:
            return self._finish()
        project.begin(model)
        if not is_data_set(project.folder / model.data) or staged.parent == Path(
            self._staging.name
        ):
            _move(staged, project.folder / model.data)
        data, run = project.data_of(model), project.folder / model.run
        if self.tutor:
            self._write_labels(data, run / TUTORS_LABELS)
        self.training.run(data, run, self.settings.fairseq_flags())
        trained = Trained.of(run, self.training, data)
        model.learned, model.captions = data.counts["paired_images"], len(self.pairs)
        model.summary = trained.summary()
        if trained.score and trained.images >= LEAST_IMAGES:
            model.score = f"{trained.measure} {trained.score.mean:.0f} on {trained.images} images"
        self._finish()
        drop_leftovers(run, self.training)

    def _write_labels(self, data: "PreparedData", file: Path) -> None:
        from fairseq_fsic.data.labels import labels_key, write_labels

        by_name, labels = {item.name: item for item in self._tutors_items()}, {}
        for entry, row in zip(*data.parts["unpaired"], strict=True):
            if item := by_name.get(entry.name):
                drafts = [
                    with_name(f, item.cells[f].draft) for f in data.fields if item.cells[f].draft
                ]
                labels[int(row)] = [(text, 1 / len(drafts)) for text in drafts]
        if not labels:
            raise InputError("the tutor wrote no caption for a student to learn")
        write_labels(file, labels_key(data), labels)

    def _finish(self) -> None:
        settings = self.settings
        set_limits(self.project, self.model, settings)
        self.project.use(self.model)
        own = {
            name: getattr(settings, name) for name in ("recipe", "scale", "time_budget", "encoder")
        }
        self.project.store["learning"] = own | {"flags": lasting(settings.fairseq_flags())}

    def _draft(self) -> None:
        if todo := without_draft(self.project, self.model.author):
            captioner = captioner_of(self.project, self.model, hardware_of(self.settings))
            write_drafts(self.project, todo, captioner, SHOWN)

    def _drafting_seconds(self, todo: list[Item]) -> float:
        from fairseq_fsic.training.estimate import costs_of
        from fairseq_fsic.training.planner import uncached_images
        from fairseq_fsic.training.steps import Label

        flags, rows = self.training.last.flags, self.data.unpaired_image_rows
        if self.model.kind == "lookup":
            return 0
        labelled = {
            row for one in self.training.steps if isinstance(one, Label) for row in one.rows
        }
        unseen = uncached_images(self.data, flags, [row for row in rows if row not in labelled])
        costs = costs_of(self.data, flags)
        return (
            len(todo) * costs.decoding
            + (min(len(todo), unseen) + max(0, len(todo) - len(rows))) * costs.tower
        )


def hardware_of(settings: Teaching) -> Decoding:
    """For captioning with what `learn` has made."""
    return Decoding(user_dir=settings.fairseq_flags().get("user-dir"), **settings.changed(Hardware))


def to_draft(project: Project, model: Model, limits: Limits) -> list[Item]:
    """The items that the model is to caption, once it has these limits."""
    found = {item.id: item for item in without_draft(project, model.author)}
    if breaks := _breaking(project, model, limits):
        for item in project.store.items(OPEN):
            if any(item.cells[f].is_models and breaks(f, item.cells[f]) for f in project.fields):
                found[item.id] = item
    return list(found.values())


def set_limits(project: Project, model: Model, limits: Limits) -> None:
    """Its drafts that break new limits are written again."""
    if breaks := _breaking(project, model, limits):
        ask_again(project, breaks)
    model.limits = _recorded(limits)


def _recorded(limits: Limits) -> dict[str, Any]:
    return json.loads(json.dumps(limits.changed(Limits)))


def _breaking(project: Project, model: Model, limits: Limits) -> Callable[[str, Cell], bool] | None:
    """None if the limits are those that it has."""
    rules = limits.rules(dict.fromkeys(project.fields, Form()), project.caption_column)

    def breaks(field: str, cell: Cell) -> bool:
        own = rules[field]
        keeps_them = cell.draft and not own.broken(cell.draft) and own.opening in cell.draft
        return cell.author == model.author and not keeps_them

    return None if _recorded(limits) == model.limits else breaks


def _kind_of(plan: "TrainingPlan") -> tuple[Any, str]:
    from fairseq_fsic.models.registry import LOOKUP

    flags = plan.last.flags
    kind = "lookup" if flags.get("arch") == LOOKUP else "trained"
    return kind, Path(str(flags.get("pretrained-model") or plan.recipe)).name


def _by_content(value: object) -> object:
    is_file = isinstance(value, str | Path) and Path(value).is_file()
    return sampled_digest([Path(str(value))]) if is_file else str(value)


def _move(staged: Path, place: Path) -> None:
    shutil.rmtree(place, ignore_errors=True)
    with replacing(place) as draft:
        shutil.copytree(staged, draft)
        manifest = json.loads((draft / MANIFEST).read_bytes())
        write_json(draft / MANIFEST, manifest | {"made_at": str(place.resolve())})

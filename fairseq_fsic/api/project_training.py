"""Training a project's next model, unless it has one that was trained from the same inputs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_fsic.api.drafting import without_draft
from fairseq_fsic.api.evaluation import LEAST_IMAGES
from fairseq_fsic.api.preparing import prepare
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.api.training import Trained
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.data.token_store import share_tokens
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.photos import identify
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import Item
from fairseq_fsic.training.recipes import lasting
from fairseq_fsic.training.runs import Run

log = logging.getLogger(__name__)


def train_project(
    project: Project,
    settings: Learning,
    corpus: list[str],
    captions: bool,
    dry_run: bool = False,
    labelled: Sequence[Item] = (),
) -> Model:
    """It becomes the current model, and also learns the drafts of the `labelled` items.

    With `captions`, the plan includes captioning the rest.
    """
    pairs = _pairs(project, "features" in settings.preparing)
    learned = [entry for entry in pairs if entry.split in (None, "train")]
    if not learned and not corpus:
        raise InputError(
            f"there are no captioned images to learn from. Give a table of them with --pairs, or "
            f"write the first ones with `fsic review {project.folder}`"
        )
    drafts = {item.name: item.draft for item in labelled}
    model = project.model_for(*_keys(pairs, corpus, settings, drafts))
    if model.finished:
        log.info("Model %d was trained from the same captions and flags.", model.number)
    else:
        data = _prepared(project, model, pairs, corpus, settings, labelled)
        path, todo = (
            project.folder / model.run,
            captions * len(without_draft(project, model.author)),
        )
        unpaired = zip(*data.parts["unpaired"], strict=True)
        labels = {int(row): [(drafts[e.name], 1.0)] for e, row in unpaired if e.name in drafts}
        run = Run.open(
            data,
            path,
            settings.recipe,
            settings.flags,
            settings.scale,
            settings.least_held_out,
            labels,
        )
        run = run.within(settings.time_budget)
        costs = run.costs()
        seconds = run.seconds() + todo * costs.decoding + costs.tower * _unseen(run, todo)
        log.info("\n".join(run.describe(seconds, *[f"Caption {todo} images"] * bool(todo))))
        if dry_run:
            return model
        run.execute()
        base = run.last.command().settings.get("pretrained_model")
        model.kind, model.learned = (
            Path(base or run.options.recipe).name,
            data.counts["paired_images"],
        )
        model.captions = project.store.count("caption NOT NULL AND NOT missing")
        trained = Trained.of(path, run.options.recipe, data)
        model.summary = trained.summary()
        if trained.score and trained.images >= LEAST_IMAGES:
            model.score = f"{trained.measure} {trained.score.mean:.0f} on {trained.images} images"
    if not dry_run:
        project.use(model)
        project.store.record("learning", settings.record())
    return model


def _pairs(project: Project, has_features: bool) -> list[Entry]:
    """An image that was never a file may have been given as features."""
    there = "(NOT missing OR digest IS NULL)" if has_features else "NOT missing"
    items = project.store.items(f"caption NOT NULL AND name != X'' AND {there}")
    identify(items, project.photos)
    project.store.save(items)
    return project.entries(items)


def _keys(
    pairs: list[Entry], corpus: list[str], settings: Learning, drafts: dict[str, str]
) -> tuple[str, str]:
    """Of the model and of its data. An image counts by its content, and uncaptioned ones do not."""

    def by_content(value: object) -> object:
        is_file = isinstance(value, str | Path) and Path(value).is_file()
        return sampled_digest([Path(str(value))]) if is_file else str(value)

    listed = sorted(digest_of([e.digest or e.name, e.captions, e.context, e.split]) for e in pairs)
    data = digest_of(
        [
            listed,
            corpus,
            sorted(drafts.items()),
            sorted((k, by_content(v)) for k, v in settings.preparing.items()),
        ]
    )
    flags = lasting(settings.flags) | {"start": settings.flags.get("finetune-from-model")}
    asked = [by_content(settings.recipe), settings.scale, settings.time_budget]
    asked += [settings.least_held_out] * (len({e.name for e in pairs}) < 30)
    return digest_of([data, asked, sorted((k, str(v)) for k, v in flags.items())]), data


def _prepared(
    project: Project,
    model: Model,
    pairs: list[Entry],
    corpus: list[str],
    settings: Learning,
    labelled: Sequence[Item],
) -> PreparedData:
    if not is_data_set(out := project.folder / model.data):
        captioned = {entry.name for entry in pairs}
        there = (
            "(NOT missing OR digest IS NULL)" if "features" in settings.preparing else "NOT missing"
        )
        rest = project.store.items(
            f"caption IS NULL AND NOT skipped AND name != X'' AND {there}",
            order=f"place LIMIT {settings.pool}",
        )
        unpaired = [
            replace(e, split=None)
            for e in project.entries([*labelled, *rest])
            if e.name not in captioned
        ]
        options = settings.preparing | settings.hardware | _earlier(project, settings.preparing)
        prepare(
            pairs or None,
            out=out,
            images=project.photos,
            unpaired_images=sorted(unpaired, key=lambda entry: entry.name) or None,
            unpaired_captions=corpus or None,
            **options,
        )
        if current := project.current():
            share_tokens(project.folder / current.data, out)
    return project.data_of(model)


def _earlier(project: Project, preparing: dict[str, Any]) -> dict[str, Any]:
    """The current model's features, if they come from the encoder that is asked for."""
    current, before = project.current(), project.store.fact("learning", {}).get("preparing")
    if not current or "features" in preparing:
        return {}
    if before is None:  # an earlier release recorded only the encoder
        before = {"encoder": project.data_of(current).manifest["encoder"]}
    usual = {"encoder": DEFAULT_ENCODER, "grid": 0, "crop": False}
    if any(before.get(name, v) != preparing.get(name, v) for name, v in usual.items()):
        return {}
    found = {"features": project.folder / current.data, "drop_captions": True}
    return found | {"encoder": preparing.get("encoder", DEFAULT_ENCODER)}


def _unseen(run: Run, images: int) -> int:
    """How many of the images to caption have not been through the model's tower."""
    rows = run.data.unpaired_image_rows
    return (
        images
        and max(0, images - len(rows)) + run.last.command().view(run.data).prepare_images(rows)[0]
    )

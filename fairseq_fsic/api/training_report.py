"""The part of the report that is about training: its curves and its pseudo captions."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq_fsic.api import plots
from fairseq_fsic.api.subjects import Subject
from fairseq_fsic.captioners.trained import TrainedCaptioner
from fairseq_fsic.common.identity import describe
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.labels import labels_key, read_labels
from fairseq_fsic.evaluation.evaluation import Examples
from fairseq_fsic.evaluation.measures import Measure, measure_for
from fairseq_fsic.models.image_use import LEAST_GAP, shuffle_gaps
from fairseq_fsic.training.logs import Stats, read_history
from fairseq_fsic.training.plan import STAGES
from fairseq_fsic.web.rendering import card_of, inline

SHUFFLED, LABELLED = 100, 6  # images
# The curves of each figure, by how their names in the log begin. fairseq's own are left out.
_FIGURES = {
    "Training losses": ("loss_",),
    "Confidence Reweighting": ("cr_",),
    "Tokens in a pseudo caption": ("pseudo_length",),
    "The teachers' agreement": ("teacher_agreement",),
    "The inner loop's loss": ("inner_loss_",),
}
_FAIRSEQS = "epoch update loss wps ups wpb bsz num_updates lr gnorm clip loss_scale train_wall"
_FAIRSEQS += " gb_free wall"


def training_report(subject: Subject) -> dict[str, Any]:
    data, folder, captioner = subject.data, subject.folder or Path(), subject.captioner
    assert data and isinstance(captioner, TrainedCaptioner)
    history, gap = read_history(folder), _shuffle_gap(captioner, subject.examples)
    return {
        "counts": data.counts,
        "encoder": describe(data.store.encoder),
        "scorers": captioner.model.settings.scorers,
        "figures": _figures(
            history, measure_for(data.caption_kind) if data.unseen_images else None
        ),
        "pseudo": _pseudo_cards(history, data),
        "labelled": _labelled_cards(folder, data),
        "gap": gap and round(gap, 2) + 0,
        "least_gap": LEAST_GAP,
    }


def _figures(history: dict[str, list[Stats]], measure: Measure | None) -> dict[str, str]:
    def curve(kind: str, key: str) -> plots.Curve:
        found = [stats for stats in history[kind] if key in stats]
        return [stats["num_updates"] for stats in found], [stats[key] for stats in found]

    lines: dict[str, dict[str, plots.Curve]] = defaultdict(dict)
    for key in dict.fromkeys(key for stats in history["train_inner"] for key in stats):
        if key not in _FAIRSEQS.split():  # a user's term may log anything
            title = next((t for t, starts in _FIGURES.items() if key.startswith(starts)), key)
            lines[title][key] = curve("train_inner", key)
    if measure and (scores := curve("valid", measure.key))[0]:
        lines[f"Validation {measure.name}"][measure.name] = scores
    return {title: inline(plots.curves(own, title), "png") for title, own in lines.items()}


def _shuffle_gap(captioner: TrainedCaptioner, examples: Examples | None) -> float | None:
    if (
        captioner.model.looks_up
        or not examples
        or examples.data is None
        or examples.rows is None
        or len(examples.rows) < 2
    ):
        return None
    split, ids = (
        Split(examples.entries, examples.rows),
        list(range(min(len(examples.rows), SHUFFLED))),
    )
    return fmean(shuffle_gaps(captioner.model, captioner.view_of(examples.data), split, ids))


def _pseudo_cards(history: dict[str, list[Stats]], data: PreparedData) -> list[dict[str, Any]]:
    """The first, the middle and the last time that the log has them."""
    logged = history["pseudo_captions"]
    times = [logged[i] for i in sorted({0, len(logged) // 2, len(logged) - 1}) if logged]
    return [
        card_of(entry.name, entry.path)
        | {"lists": {f"Update {t['num_updates']}": t["images"][entry.name] for t in times}}
        for entry in data.parts["unpaired"].entries
        if times and all(entry.name in one["images"] for one in times)
    ]


def _labelled_cards(run: Path, data: PreparedData) -> list[dict[str, Any]]:
    files = sorted([*run.glob(f"{STAGES}/labels-*.json"), *run.parent.glob("labels-*.json")])
    key, labels = read_labels(files[-1]) if files else ("", {})
    if key != labels_key(data):
        return []
    found = (
        (e, labels[row]) for e, row in zip(*data.parts["unpaired"], strict=True) if row in labels
    )
    return [
        card_of(e.name, e.path) | {"lists": {"": label}} for e, label in islice(found, LABELLED)
    ]

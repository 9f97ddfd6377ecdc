"""One self-contained HTML page about a run."""

import os
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_fsic.api import plots
from fairseq_fsic.api.baselines import baseline_captions
from fairseq_fsic.api.comparison import outcomes
from fairseq_fsic.api.evaluation import marks_file, references_of, run_folder, unlearned, verdict_on
from fairseq_fsic.assembly.image_use import LEAST_GAP, shuffle_gaps
from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.identity import describe
from fairseq_fsic.common.words import words
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.labels import read_labels
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.metrics.diagnostics import warnings_about
from fairseq_fsic.metrics.measures import Measure, measure_for, tag_scores
from fairseq_fsic.serving.rendering import inline, render, thumbnail
from fairseq_fsic.training.logs import Stats, read_history
from fairseq_fsic.training.plan import STAGES
from fairseq_fsic.tutor.judge import mark_key, read_marks, truth_scores

SHUFFLED, UNSCORED, LABELLED, PAGE = 100, 24, 6, 12  # images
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
LARGE, SMALL, MOST_LARGE = 480, 224, 300  # pixels, and how many pictures get the first


def render_report(
    captioner: Captioner, run: Path, data: PreparedData, split_name: str | None
) -> str:
    """With no split to score on, it shows captions of unpaired images."""
    folder = run_folder(captioner) or run
    history = read_history(folder)
    body = _scored(captioner, data, split_name) if split_name else _unscored(captioner, data)
    measure = measure_for(data.caption_kind)
    cards = body.pop("cards")
    return render(
        "report.html",
        run=Path(os.path.abspath(run)).name,
        counts=data.counts,
        encoder=describe(data.store.encoder),
        measure=measure.name,
        figures=_figures(history, measure if data.unseen_images else None),
        pages=[cards[start : start + PAGE] for start in range(0, len(cards), PAGE)],
        pseudo=_pseudo_cards(history, data),
        labelled=_labelled_cards(folder, data),
        scorers=captioner.model.settings.scorers,
        **body,
    )


def _scored(captioner: Captioner, data: PreparedData, name: str) -> dict[str, Any]:
    split = unlearned(captioner, data, name)
    best = [found[0] for found in captioner.stored(data, split.rows)]
    references, captions = references_of(split), [one.text for one in best]
    known = read_marks(marks_file(captioner))
    marks = [known.get(mark_key(*pair), []) for pair in zip(split.entries, captions, strict=True)]
    baselines = baseline_captions(data, split)
    looked_up = {f"No training: {name}": [texts] for name, texts in baselines.items()}
    results = outcomes({"This model": [captions]} | looked_up, references)
    measure = measure_for(data.caption_kind)
    scores, cards = measure.by_image(captions, references), []
    for rank, i in enumerate(np.argsort(scores, kind="stable")):
        card = _card(split.entries[i], LARGE if rank < MOST_LARGE else SMALL)
        card |= {"caption": _marked(best[i]), "score": scores[i], "rank": rank + 1}
        cards.append(card | {"judged": marks[i]})
    gap = _shuffle_gap(captioner, data, split)
    return {
        "split": name,
        "images": len(captions),
        "results": results,
        "truth": any(marks) and truth_scores(marks),
        "tags": data.caption_kind == "tags" and tag_scores(captions, references),
        "verdict": verdict_on(
            captions, baselines, references, captioner.model.traits.copies_captions, measure
        ),
        "warnings": warnings_about(results[0].scores, len(captions)),
        "gap": gap and round(gap, 2) + 0,
        "least_gap": LEAST_GAP,
        "cards": cards,
    }


def _unscored(captioner: Captioner, data: PreparedData) -> dict[str, Any]:
    split = some_of(data.parts["unpaired"], UNSCORED)
    found = [best for best, *_ in captioner.stored(data, split.rows)]
    ranked = sorted(zip(found, split.entries, strict=True), key=lambda one: one[0].confidence or 0)
    return {
        "cards": [
            _card(entry, LARGE) | {"caption": _marked(best), "rank": rank}
            for rank, (best, entry) in enumerate(ranked, 1)
        ]
    }


def _marked(caption: Caption) -> list[tuple[str, bool]]:
    """Its pieces, and whether each is a doubtful word."""
    pieces = re.split(r"(\s+)", caption.text)
    return [(piece, bool({*words(piece)} & {*caption.doubtful})) for piece in pieces]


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


def _shuffle_gap(captioner: Captioner, data: PreparedData, split: Split) -> float | None:
    if captioner.model.traits.copies_captions or len(split.rows) < 2:
        return None
    ids = list(range(min(len(split.rows), SHUFFLED)))
    return fmean(shuffle_gaps(captioner.model, captioner.view_of(data), split, ids))


def _pseudo_cards(history: dict[str, list[Stats]], data: PreparedData) -> list[dict[str, Any]]:
    """The first, the middle and the last time that the log has them."""
    logged = history["pseudo_captions"]
    times = [logged[i] for i in sorted({0, len(logged) // 2, len(logged) - 1}) if logged]
    return [
        _card(entry, LARGE)
        | {"lists": {f"Update {t['num_updates']}": t["images"][entry.name] for t in times}}
        for entry in data.parts["unpaired"].entries
        if times and all(entry.name in one["images"] for one in times)
    ]


def _labelled_cards(run: Path, data: PreparedData) -> list[dict[str, Any]]:
    files = sorted([*run.glob(f"{STAGES}/labels-*.json"), *run.parent.glob("labels-*.json")])
    key, labels = read_labels(files[-1]) if files else ("", {})
    own = key == data.manifest["inputs"]["images or captions"]
    found = (
        (e, labels[row]) for e, row in zip(*data.parts["unpaired"], strict=True) if row in labels
    )
    return [_card(e, LARGE) | {"lists": {"": label}} for e, label in islice(found, LABELLED * own)]


def _card(entry: Entry, side: int) -> dict[str, Any]:
    picture = thumbnail(entry.path, side)
    return {"name": entry.name, "references": entry.captions, "picture": picture}

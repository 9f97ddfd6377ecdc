"""One self-contained HTML page about a run."""

import os
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fairseq_fsic.api import plots
from fairseq_fsic.api.baselines import baseline_captions
from fairseq_fsic.api.comparison import outcomes
from fairseq_fsic.api.evaluation import caption_split, references_of, unlearned, verdict_on
from fairseq_fsic.assembly.image_use import LEAST_GAP, shuffle_gaps
from fairseq_fsic.assembly.objective import TERMS
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.identity import describe
from fairseq_fsic.core.terms.images import DistillationSettings, pseudo_captions
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.dataset import PreparedData, Split
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.metrics.diagnostics import warnings_about
from fairseq_fsic.metrics.measures import Measure, measure_for, tag_scores
from fairseq_fsic.project.project import find_model
from fairseq_fsic.serving.rendering import inline, render, thumbnail
from fairseq_fsic.training.logs import read_history

PSEUDO, SHUFFLED, UNSCORED, PAGE = 4, 100, 24, 12  # images
LARGE, SMALL, MOST_LARGE = 480, 224, 300  # pixels, and how many pictures get the first


def render_report(
    captioner: Captioner, run: Path, data: PreparedData, split_name: str | None
) -> str:
    """With no split to score on, it shows captions of unpaired images."""
    files = find_model(captioner.path or run)
    folder = files if files.is_dir() else files.parent
    body = _scored(captioner, data, split_name) if split_name else _unscored(captioner, data)
    measure = measure_for(data.caption_kind)
    cards = body.pop("cards")
    return render(
        "report.html",
        run=Path(os.path.abspath(run)).name,
        counts=data.counts,
        encoder=describe(data.store.encoder),
        measure=measure.name,
        figures=_figures(folder, measure if data.unseen_images else None),
        pages=[cards[start : start + PAGE] for start in range(0, len(cards), PAGE)],
        pseudo=_pseudo_cards(captioner, data),
        **body,
    )


def _scored(captioner: Captioner, data: PreparedData, name: str) -> dict[str, Any]:
    split = unlearned(captioner, data, name)
    references, captions = references_of(split), caption_split(captioner, data, split)
    baselines = baseline_captions(data, split)
    looked_up = {f"No training: {name}": [texts] for name, texts in baselines.items()}
    results = outcomes({"This model": [captions]} | looked_up, references)
    measure = measure_for(data.caption_kind)
    scores, cards = measure.by_image(captions, references), []
    for rank, i in enumerate(np.argsort(scores, kind="stable")):
        card = _card(split.entries[i], LARGE if rank < MOST_LARGE else SMALL)
        cards.append(card | {"caption": captions[i], "score": scores[i], "rank": rank + 1})
    gap = _shuffle_gap(captioner, data, split)
    return {
        "split": name,
        "images": len(captions),
        "results": results,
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
            _card(entry, LARGE) | {"caption": best.text, "rank": rank}
            for rank, (best, entry) in enumerate(ranked, 1)
        ]
    }


def _figures(run: Path, measure: Measure | None) -> dict[str, str]:
    history, figures = read_history(run), {}

    def curve(kind: str, key: str) -> plots.Curve:
        found = [stats for stats in history[kind] if key in stats]
        return [stats["num_updates"] for stats in found], [stats[key] for stats in found]

    if losses := {
        term: line for term in TERMS if (line := curve("train_inner", f"loss_{term}"))[0]
    }:
        figures["Training losses"] = inline(plots.curves(losses, "update", "loss"), "png")
    if measure and (scores := curve("valid", measure.key))[0]:
        image = plots.curves({measure.name: scores}, "update", f"validation {measure.name}", "o")
        figures[f"Validation {measure.name}"] = inline(image, "png")
    return figures


def _shuffle_gap(captioner: Captioner, data: PreparedData, split: Split) -> float | None:
    if captioner.model.traits.copies_captions or len(split.rows) < 2:
        return None
    ids = list(range(min(len(split.rows), SHUFFLED)))
    return fmean(shuffle_gaps(captioner.model, captioner.view_of(data), split, ids))


def _pseudo_cards(captioner: Captioner, data: PreparedData) -> list[dict[str, Any]]:
    if captioner.model.traits.copies_captions:
        return []
    entries, rows = (column[:PSEUDO] for column in data.parts["unpaired"])
    cards = []
    for images in stored_images(captioner.view_of(data), np.asarray(rows)):
        model, decode = captioner.model, captioner.interface.vocabulary.decode
        found = pseudo_captions(model, images.to(model.space.mean.device), DistillationSettings())
        for entry, tokens, weights in zip(entries, *map(torch.Tensor.tolist, found), strict=True):
            weighted = sorted(zip(weights, map(decode, tokens), strict=True), reverse=True)
            cards.append(_card(entry, LARGE) | {"weighted": weighted})
    return cards


def _card(entry: Entry, side: int) -> dict[str, Any]:
    picture = thumbnail(entry.path, side)
    return {"name": entry.name, "references": entry.captions, "picture": picture}

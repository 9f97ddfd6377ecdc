"""One self-contained HTML page about a run."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fairseq_fsic.assembly.lookup import LookupModel
from fairseq_fsic.assembly.objective import TERMS
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.core.terms.images import DistillationSettings, pseudo_captions
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.encoders.identity import describe
from fairseq_fsic.errors import InputError
from fairseq_fsic.metrics.diagnostics import warnings_about
from fairseq_fsic.metrics.image_use import LEAST_GAP, shuffle_gaps
from fairseq_fsic.metrics.scores import cider_by_image
from fairseq_fsic.storage.dataset import PreparedData, Split
from fairseq_fsic.studies import plots
from fairseq_fsic.studies.baselines import baseline_captions
from fairseq_fsic.studies.comparison import outcomes
from fairseq_fsic.studies.evaluation import caption_split, references_of, standing
from fairseq_fsic.studies.pages import inline, render, thumbnail
from fairseq_fsic.training.logs import read_history

SHOWN, SHUFFLED = 6, 100
THUMBNAIL = 224


def render_report(captioner: Captioner, run: Path, data: PreparedData, split_name: str) -> str:
    split = data.split(split_name)
    references = references_of(split)
    if not all(references):
        raise InputError(f"the {split_name} split has no captions to score against")
    captions = caption_split(captioner, data, split)
    baselines = baseline_captions(data, split)
    looked_up = {f"No training: {name}": [texts] for name, texts in baselines.items()}
    results = outcomes({"This model": [captions]} | looked_up, references)
    ciders = cider_by_image(captions, references)
    order = np.argsort(-ciders, kind="stable")

    def cards(indices: np.ndarray) -> list[dict[str, Any]]:
        return [
            _card(split.entries[i]) | {"caption": captions[i], "cider": ciders[i]} for i in indices
        ]

    return render(
        "report.html",
        run=run.resolve().name,
        split=split_name,
        images=len(captions),
        counts=data.counts,
        encoder=describe(data.store.encoder),
        results=results,
        warnings=standing(captions, baselines, references)[1:]
        + warnings_about(results[0].scores, len(captions)),
        gap=_shuffle_gap(captioner, data, split),
        least_gap=LEAST_GAP,
        figures=_figures(run if run.is_dir() else run.parent),
        galleries={"Best": cards(order[:SHOWN]), "Worst": cards(order[SHOWN:][::-1][:SHOWN])},
        pseudo=_pseudo_cards(captioner, data),
    )


def _figures(run: Path) -> dict[str, str]:
    history, figures = read_history(run), {}

    def curve(kind: str, key: str) -> plots.Curve:
        found = [stats for stats in history[kind] if key in stats]
        return [stats["num_updates"] for stats in found], [stats[key] for stats in found]

    if losses := {
        term: line for term in TERMS if (line := curve("train_inner", f"loss_{term}"))[0]
    }:
        figures["Training losses"] = inline(plots.curves(losses, "update", "loss"), "png")
    if history["valid"]:
        image = plots.curves({"CIDEr": curve("valid", "cider")}, "update", "validation CIDEr", "o")
        figures["Validation CIDEr"] = inline(image, "png")
    return figures


def _shuffle_gap(captioner: Captioner, data: PreparedData, split: Split) -> float | None:
    if isinstance(captioner.model, LookupModel) or len(split.rows) < 2:
        return None
    ids = list(range(min(len(split.rows), SHUFFLED)))
    return fmean(shuffle_gaps(captioner.model, captioner.view_of(data), split, ids))


def _pseudo_cards(captioner: Captioner, data: PreparedData) -> list[dict[str, Any]]:
    if isinstance(captioner.model, LookupModel):
        return []
    entries, rows = (column[:SHOWN] for column in data.parts["unpaired"])
    cards = []
    for images in stored_images(captioner.view_of(data), np.asarray(rows)):
        model, decode = captioner.model, captioner.interface.vocabulary.decode
        found = pseudo_captions(model, images.to(model.space.mean.device), DistillationSettings())
        for entry, tokens, weights in zip(entries, *map(torch.Tensor.tolist, found), strict=True):
            weighted = sorted(zip(weights, map(decode, tokens), strict=True), reverse=True)
            cards.append(_card(entry) | {"weighted": weighted})
    return cards


def _card(entry: Entry) -> dict[str, Any]:
    picture = thumbnail(entry.path, THUMBNAIL)
    return {"name": entry.name, "references": entry.captions, "picture": picture}

"""One self-contained HTML page about a run."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch

from fairseq_fsic.assembly.objective import TERMS
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.core.terms.images import DistillationSettings, pseudo_captions
from fairseq_fsic.data.batching import stored_images
from fairseq_fsic.data.entries import Entry
from fairseq_fsic.encoders.identity import describe
from fairseq_fsic.errors import InputError
from fairseq_fsic.metrics.diagnostics import warnings_about
from fairseq_fsic.metrics.scores import cider_by_image
from fairseq_fsic.readers.images import load_image
from fairseq_fsic.storage.dataset import PreparedData
from fairseq_fsic.studies import plots
from fairseq_fsic.studies.baselines import baseline_captions
from fairseq_fsic.studies.comparison import outcomes
from fairseq_fsic.studies.evaluation import caption_split, references_of
from fairseq_fsic.training.logs import read_history

SHOWN = 6
THUMBNAIL = 224


def render_report(captioner: Captioner, run: Path, data: PreparedData, split_name: str) -> str:
    split = data.split(split_name)
    references = references_of(split)
    if not all(references):
        raise InputError(f"the {split_name} split has no captions to score against")
    captions = caption_split(captioner, data, split)
    looked_up = {f"No training: {k}": [v] for k, v in baseline_captions(data, split).items()}
    results = outcomes({"This model": [captions]} | looked_up, references)
    ciders = cider_by_image(captions, references)
    order = np.argsort(-ciders, kind="stable")

    def cards(indices: np.ndarray) -> list[dict[str, Any]]:
        return [
            _card(split.entries[i]) | {"caption": captions[i], "cider": ciders[i]} for i in indices
        ]

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("report.html").render(
        run=run.resolve().name,
        split=split_name,
        images=len(captions),
        counts=data.counts,
        encoder=describe(data.store.encoder),
        results=results,
        warnings=warnings_about(results[0].scores, len(captions)),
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
        figures["Training losses"] = _inline(plots.curves(losses, "update", "loss"), "png")
    if history["valid"]:
        image = plots.curves({"CIDEr": curve("valid", "cider")}, "update", "validation CIDEr", "o")
        figures["Validation CIDEr"] = _inline(image, "png")
    return figures


def _pseudo_cards(captioner: Captioner, data: PreparedData) -> list[dict[str, Any]]:
    entries, rows = (column[:SHOWN] for column in data.parts["unpaired"])
    cards = []
    for images in stored_images(data, np.asarray(rows)):
        model, decode = captioner.model, captioner.interface.vocabulary.decode
        found = pseudo_captions(model, images.to(model.space.mean.device), DistillationSettings())
        for entry, tokens, weights in zip(entries, *map(torch.Tensor.tolist, found), strict=True):
            weighted = sorted(zip(weights, map(decode, tokens), strict=True), reverse=True)
            cards.append(_card(entry) | {"weighted": weighted})
    return cards


def _card(entry: Entry) -> dict[str, Any]:
    card = {"name": entry.name, "references": entry.captions}
    try:
        image = load_image(entry.path or "", THUMBNAIL)
    except InputError:  # given as features, or moved since; the page says so
        return card
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    image.save(file, "jpeg", quality=85)
    return card | {"picture": _inline(file.getvalue(), "jpeg")}


def _inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

"""One self-contained HTML page about a model, and about a project's drafts."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fairseq_fsic.api.subjects import Subject, subject_of
from fairseq_fsic.captioners.base import Captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.evaluation.diagnostics import warnings_about
from fairseq_fsic.evaluation.evaluation import Evaluation, Examples
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.settings import ReportSettings, command
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.words import words
from fairseq_fsic.tutor.judge import Claim, Mark, read_marks, truth_scores
from fairseq_fsic.web.rendering import card_of, render

UNSCORED, MOST_DRAFTS, PAGE = 24, 300, 12  # images
LARGE, SMALL, MOST_LARGE = 480, 224, 300  # pixels, and how many pictures get the first
Card = dict[str, Any]


@command(ReportSettings, "run", "data", "out")
def report(settings: ReportSettings) -> Path:
    """Write one self-contained page: on the test images, or else the validation ones, if any."""
    out = Path(settings.out)
    outputs.claim(out, settings.force)
    subject = subject_of(settings.run, settings.data, settings.split, settings)
    path = (
        Path(subject.captioner.path or ".")
        if isinstance(settings.run, Captioner)
        else Path(settings.run)
    )
    project = Project.around(path)
    values: dict[str, Any] = {
        "run": Path(os.path.abspath(path)).name,
        "scored": None,
        "training": None,
    }
    values["author"] = project and project.model(path).author
    if subject.examples:
        values["scored"] = _scored(subject, subject.evaluation(settings))
    values["drafts"] = _drafts(project) if project else None
    if not subject.examples and not (values["drafts"] and values["drafts"]["pages"]):
        values["drafts"] = _unpaired(subject)
    if subject.data:
        from fairseq_fsic.api.training_report import training_report

        values["training"] = training_report(subject)
    outputs.write_output(out, render("report.html", **values), settings.force)
    return out


def _scored(subject: Subject, evaluation: Evaluation) -> dict[str, Any]:
    """Each image once, the worst first by the first field."""
    assert subject.examples
    known, fields = read_marks(subject.marks_file), evaluation.fields or {ONLY: evaluation}
    cards, marked = dict[str, Card](), []
    for name, own in fields.items():
        for entry, caption, score in sorted(own.images, key=lambda image: image[2]):
            side = LARGE if len(cards) < MOST_LARGE else SMALL
            if entry.name not in cards:
                cards[entry.name] = card_of(entry.name, entry.path, side) | {"score": score}
            text, doubtful = (caption.text, caption.doubtful) if caption else ("", ())
            marked.append(marks := known.get(Claim(entry, {name: text}).key(name), []))
            cards[entry.name]["texts"].append(
                {
                    "field": name,
                    "pieces": _pieces(text, doubtful),
                    "references": entry.captions,
                    "marks": marks,
                }
            )
    return {
        "split": subject.examples.name,
        "evaluation": evaluation,
        "fields": fields,
        "truth": any(marked) and truth_scores(marked),
        "warnings": warnings_about(evaluation.scores, len(evaluation.images)),
        "pages": _in_pages(list(cards.values())),
    }


def _drafts(project: Project) -> dict[str, Any]:
    """With any caption of the person's that a judge finds false."""
    store, cards = project.store, []
    where = "trust NOT NULL AND NOT skipped AND NOT missing"
    for item in store.items(where, order=f"trust, name LIMIT {MOST_DRAFTS}"):
        cards.append(card := card_of(item.name, str(project.photos / item.name)))
        for name in project.fields:
            if (cell := item.cells[name]).text:
                doubtful = () if cell.texts else cell.drafts[0].doubtful
                text = {
                    "field": name,
                    "pieces": _pieces(cell.text, doubtful),
                    "yours": bool(cell.texts),
                }
                text["marks"] = [Mark(part, False, reason) for part, reason in cell.false_parts]
                if not cell.texts:
                    text |= {"confidence": cell.confidence, "misshapen": cell.out_of_shape}
                card["texts"].append(text)
    counts = {
        "total": store.count(f"{OPEN} AND drafted"),
        "misshapen": store.count(f"{OPEN} AND misshapen"),
    }
    return counts | {"pages": _in_pages(cards), "more": store.count(where) - len(cards)}


def _unpaired(subject: Subject) -> dict[str, Any] | None:
    """Some captions to judge a model by that has no score."""
    if not subject.data:
        return None
    from fairseq_fsic.data.streams import some_of

    entries, rows = some_of(subject.data.parts["unpaired"], UNSCORED)
    results = Examples("unpaired", entries, subject.data, rows).captioned_by(subject.captioner)
    found = [(e, r) for e, r in zip(entries, results, strict=True) if not isinstance(r, InputError)]
    cards = []
    for entry, captions in sorted(found, key=lambda pair: pair[1][0].confidence or 0):
        texts = [
            {"field": f, "pieces": _pieces(own[0].text, own[0].doubtful)}
            for f, own in captions.fields.items()
            if own
        ]
        cards.append(card_of(entry.name, entry.path) | {"texts": texts})
    return {"pages": _in_pages(cards)}


def _pieces(text: str, doubtful: Collection[str]) -> list[tuple[str, bool]]:
    """Each with whether it is a doubtful word."""
    return [(piece, bool({*words(piece)} & {*doubtful})) for piece in re.split(r"(\s+)", text)]


def _in_pages(cards: list[Card]) -> list[list[Card]]:
    ranked = [card | {"rank": rank} for rank, card in enumerate(cards, 1)]
    return [ranked[start : start + PAGE] for start in range(0, len(ranked), PAGE)]

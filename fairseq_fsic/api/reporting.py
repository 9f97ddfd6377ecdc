"""One self-contained HTML page about a model, and about a project's drafts."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fairseq_fsic.api.subjects import Subject, subject_of
from fairseq_fsic.captioners.base import Captioner, Captions
from fairseq_fsic.common import outputs
from fairseq_fsic.evaluation.diagnostics import warnings_about
from fairseq_fsic.evaluation.evaluation import Evaluation, Examples
from fairseq_fsic.project.items import Cell
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.settings import ReportSettings, command
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.words import words
from fairseq_fsic.tutor.judge import Claim, read_marks, truth_scores
from fairseq_fsic.web.listing import VIEWS
from fairseq_fsic.web.rendering import card_of, render

UNSCORED, MOST_DRAFTS, PAGE = 24, 300, 12  # images
LARGE, SMALL, MOST_LARGE = 480, 224, 300  # pixels, and how many pictures get the first
SPACE = r"\s+"
Card = dict[str, Any]


@command(ReportSettings, "run", "data", "out")
def report(settings: ReportSettings) -> Path:
    """Write one self-contained page: the drafts, and the scores on images that were not learned."""
    out = Path(settings.out)
    outputs.claim(out, settings.force)
    subject = subject_of(settings.run, settings.data, settings.split, settings)
    path = Path(
        subject.captioner.path or "." if isinstance(settings.run, Captioner) else settings.run
    )
    project = Project.around(path)
    scored = _scored(subject, subject.evaluation(settings)) if subject.examples else None
    drafts = _drafts(project) if project else None
    if not scored and not drafts:
        drafts = _unpaired(subject)
    page = render(
        "report.html",
        run=Path(os.path.abspath(path)).name,
        author=project and project.model(path).author,
        scored=scored,
        drafts=drafts,
        training=_training(subject),
    )
    outputs.write_output(out, page, settings.force)
    return out


def _training(subject: Subject) -> dict[str, Any] | None:
    if not subject.data:
        return None
    from fairseq_fsic.api.training_report import training_report

    return training_report(subject)


def _scored(subject: Subject, evaluation: Evaluation) -> dict[str, Any]:
    """Each image once, the worst first by the first field."""
    assert subject.examples
    known, fields = read_marks(subject.marks_file), evaluation.fields or {ONLY: evaluation}
    cards, marked = dict[str, Card](), []
    for field, own in fields.items():
        for entry, caption, score in sorted(own.images, key=lambda image: image[2]):
            if entry.name not in cards:
                side = LARGE if len(cards) < MOST_LARGE else SMALL
                cards[entry.name] = card_of(entry.name, entry.path, side) | {"score": score}
            text, doubtful = (caption.text, caption.doubtful) if caption else ("", ())
            marks = known.get(Claim(entry, {field: text}).key(field), [])
            marked.append(marks)
            false_parts = [(mark.text, mark.reason) for mark in marks if not mark.true]
            shown = _shown(field, text, doubtful, false_parts)
            cards[entry.name]["texts"].append(shown | {"references": entry.captions})
    return {
        "split": subject.examples.name,
        "evaluation": evaluation,
        "fields": fields,
        "truth": any(marked) and truth_scores(marked),
        "warnings": warnings_about(evaluation.scores, len(evaluation.images)),
        "pages": _in_pages(list(cards.values())),
    }


def _drafts(project: Project) -> dict[str, Any] | None:
    """As the page's "Least certain", so with any caption of the person's that is judged false."""
    store, (where, order) = project.store, VIEWS["unsure"]
    items, cards = store.items(where, order=f"{order}, id LIMIT {MOST_DRAFTS}"), []
    if not items:
        return None
    for item in items:
        cells = {field: item.cells[field] for field in project.fields}
        texts = [_shown_cell(field, cell) for field, cell in cells.items() if cell.text]
        cards.append(card_of(item.name, str(project.photos / item.name)) | {"texts": texts})
    return {
        "pages": _in_pages(cards),
        "more": store.count(where) - len(cards),
        "total": store.count(f"{OPEN} AND drafted"),
        "undrafted": store.count(f"{OPEN} AND NOT drafted"),
        "misshapen": store.count(f"{OPEN} AND misshapen"),
        "judged": any(cell.false_parts for cell in items[0].cells.values()),
    }


def _unpaired(subject: Subject) -> dict[str, Any] | None:
    """Some captions to judge a model by that has no score."""
    if not subject.data:
        return None
    from fairseq_fsic.data.streams import some_of

    entries, rows = some_of(subject.data.parts["unpaired"], UNSCORED)
    results = Examples("unpaired", entries, subject.data, rows).captioned_by(subject.captioner)
    pairs = zip(entries, results, strict=True)
    found = [(entry, result) for entry, result in pairs if isinstance(result, Captions) and result]
    cards = []
    for entry, captions in sorted(found, key=lambda pair: pair[1][0].confidence or 0):
        best = {field: own[0] for field, own in captions.fields.items() if own}
        texts = [_shown(field, one.text, one.doubtful) for field, one in best.items()]
        cards.append(card_of(entry.name, entry.path) | {"texts": texts})
    return {"pages": _in_pages(cards)}


def _shown_cell(field: str, cell: Cell) -> dict[str, Any]:
    if cell.texts:
        return _shown(field, cell.text, (), cell.false_parts) | {"whose": "Yours", "yours": True}
    shown = _shown(field, cell.text, cell.drafts[0].doubtful, cell.false_parts)
    if cell.out_of_shape:
        shown["faults"].append("This draft lacks the shape of your examples.")
    if cell.confidence is None:
        return shown | {"whose": "Draft"}
    return shown | {"whose": f"Draft, confidence {cell.confidence:.2f}"}


def _shown(
    field: str, text: str, doubtful: Collection[str], false_parts: Sequence[Sequence[str]] = ()
) -> dict[str, Any]:
    """A field's text in pieces, each with the kind of its mark, and what is wrong with it."""
    false = {part for part, _ in false_parts if part}
    cuts = [rf"(?<!\w){re.escape(part)}(?!\w)" for part in sorted(false, key=len, reverse=True)]
    pieces = []
    for piece in re.split(f"({'|'.join([*cuts, SPACE])})", text):
        if piece in false:
            pieces.append((piece, "false"))
        else:
            pieces.append((piece, "" if {*words(piece)}.isdisjoint(doubtful) else "doubtful"))
    faults = [
        f"A judge finds this false: “{part}”" + (f" ({reason})" if reason else "")
        for part, reason in false_parts
    ]
    return {"field": field, "pieces": pieces, "faults": faults}


def _in_pages(cards: list[Card]) -> list[list[Card]]:
    ranked = [card | {"rank": rank} for rank, card in enumerate(cards, 1)]
    return [ranked[start : start + PAGE] for start in range(0, len(ranked), PAGE)]

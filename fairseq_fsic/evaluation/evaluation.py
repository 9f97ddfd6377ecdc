"""The one evaluation, of any captioner on any captioned images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import tracked
from fairseq_fsic.evaluation import scores
from fairseq_fsic.evaluation.diagnostics import diagnose
from fairseq_fsic.evaluation.intervals import Interval, bootstrap
from fairseq_fsic.evaluation.measures import CIDER, MEASURES, Measure, measure_for, tag_scores
from fairseq_fsic.settings import Scoring
from fairseq_fsic.text.fields import texts_of
from fairseq_fsic.text.form import kind_of
from fairseq_fsic.text.words import content_words, word_f1

if TYPE_CHECKING:
    from fairseq_fsic.captioners.base import Caption, Captioner, Result
    from fairseq_fsic.data.dataset import PreparedData

log = logging.getLogger(__name__)

Scores = dict[str, Any]  # by the names in docs/reference/scores.md
LEAST_IMAGES = 10  # on fewer, a bootstrap interval is far too narrow
BLIND_IMAGES = 200


class Examples(NamedTuple):
    """Captioned images. Those of a data set have their rows, and may be known only as features."""

    name: str  # of the split
    entries: list[Entry]
    data: "PreparedData | None" = None
    rows: np.ndarray | None = None

    def captioned_by(self, captioner: "Captioner") -> list["Result"]:
        if self.data is not None and self.rows is not None:
            found = captioner.stored(self.data, self.rows)
            return list(tracked(found, "Captioning", len(self.rows), "image"))
        paths, contexts = [str(e.path) for e in self.entries], [e.context for e in self.entries]
        by_number = dict(captioner.results(paths, 1, contexts, False, len(paths)))
        return [by_number[number] for number in range(len(paths))]


class Verdict(NamedTuple):
    kind: str  # "better", "worse" or "unclear"
    sentence: str


@dataclass(frozen=True)
class Evaluation:
    """Of the first field. `fields` has one for each, if there are several."""

    scores: Scores
    measure: str  # "CIDEr" for captions of one sentence, and otherwise "Word F1"
    score: Interval | None  # by that measure; None for a single image
    baselines: dict[str, Scores]  # of captions that need no training
    verdict: str | None  # in a sentence, whether the model beats those
    captions: dict[int | str, str]  # by the images' ids
    references: dict[int | str, list[str]]
    fields: dict[str, "Evaluation"] = field(default_factory=dict)
    # For the report: each image with its caption, if it got one, and its score.
    images: list[tuple[Entry, "Caption | None", float]] = field(default_factory=list, repr=False)
    outcome: str = "unclear"  # of the verdict
    failures: list[str] = field(default_factory=list)  # why some images got no caption

    def as_validation(self) -> dict[str, float]:
        """As training records its own."""
        key = next(one.key for one in MEASURES if one.name == self.measure)
        ends = self.score and {
            key: self.score.mean,
            f"{key}_low": self.score.low,
            f"{key}_high": self.score.high,
        }
        return (ends or {}) | {"images": len(self.images)}


def evaluate_on(
    captioner: "Captioner",
    examples: Examples,
    scoring: Scoring | None = None,
    baselines: Mapping[str, "Captioner"] | None = None,
    learned: Sequence[Entry] = (),
) -> Evaluation:
    """The `baselines` are scored beside it, and so is the best single caption of the `learned`."""
    scores.check_early(scoring or Scoring())
    results = examples.captioned_by(captioner)
    failures = [str(one) if isinstance(one, InputError) else one.problem for one in results]
    for failure in (failures := list(filter(None, failures))):
        log.warning("No caption for %s", failure)
    rivals = {name: examples.captioned_by(one) for name, one in (baselines or {}).items()}
    each = {}
    for name in captioner.rules:
        known = [i for i, entry in enumerate(examples.entries) if texts_of(name, entry.captions)]
        if not known:
            continue
        entries = [
            replace(e := examples.entries[i], captions=texts_of(name, e.captions)) for i in known
        ]
        others = {
            rival: [_text(_best(own[i], name)) for i in known] for rival, own in rivals.items()
        }
        if blind := blind_caption([texts_of(name, entry.captions) for entry in learned]):
            others["blind"] = [blind] * len(known)
        kind = (
            examples.data.forms[name].kind if examples.data and name in examples.data.fields else ""
        )
        kind = kind or kind_of(
            [text for e in (*learned, *examples.entries) for text in texts_of(name, e.captions)]
        )
        each[name] = _of_field(
            [_best(results[i], name) for i in known], entries, kind, others, scoring
        )
    if not each:
        raise InputError(f"the {examples.name} images have no captions to score against")
    first = replace(next(iter(each.values())), failures=failures)
    if examples.name == "train":
        first = replace(first, verdict=None)
    return replace(first, fields=each) if captioner.fields else first


def blind_caption(images: Sequence[Sequence[str]]) -> str | None:
    """The caption with the highest Word F1 on the other images."""
    captioned = [own[:5] for own in images if own]
    some = captioned[:: 1 + len(captioned) // BLIND_IMAGES]
    bags = [list(map(content_words, own)) for own in some]

    def suits(place: tuple[int, int]) -> float:
        image, number = place
        others = (own for i, own in enumerate(bags) if i != image)
        return sum(fmean(word_f1(bags[image][number], bag) for bag in own) for own in others)

    places = [(image, number) for image, own in enumerate(bags) for number in range(len(own))]
    if not places:
        return None
    image, number = max(places, key=suits)
    return some[image][number]


def _best(result: "Result", field: str) -> "Caption | None":
    return (
        None if isinstance(result, InputError) else next(iter(result.fields.get(field, [])), None)
    )


def _text(caption: "Caption | None") -> str:
    return caption.text if caption else ""


def _of_field(
    best: list["Caption | None"],
    entries: list[Entry],
    kind: str,
    baselines: dict[str, list[str]],
    scoring: Scoring | None,
) -> Evaluation:
    captions, references = list(map(_text, best)), [entry.captions for entry in entries]
    measure, found = measure_for(kind), diagnose(captions, references)
    explain = scoring is not None and measure is CIDER
    found = scores.score(captions, references, scoring, explain) | found | {"images": len(captions)}
    if kind == "tags":
        found |= tag_scores(captions, references)
    plain = scoring and Scoring(tokenizer=scoring.tokenizer, java_timeout=scoring.java_timeout)
    by_image = measure.by_image(captions, references)
    verdict = verdict_on(by_image, baselines, references, measure) if baselines else None
    return Evaluation(
        found,
        measure.name,
        bootstrap(by_image[None]) if captions[1:] else None,
        {name: scores.score(texts, references, plain, False) for name, texts in baselines.items()},
        verdict and verdict.sentence,
        {entry.id: text for entry, text in zip(entries, captions, strict=True)},
        {entry.id: entry.captions for entry in entries},
        images=list(zip(entries, best, by_image.tolist(), strict=True)),
        outcome=verdict.kind if verdict else "unclear",
    )


def verdict_on(
    ours: np.ndarray, baselines: dict[str, list[str]], references: list[list[str]], measure: Measure
) -> Verdict:
    """Do the scores of these images beat those of the best baseline?"""
    if len(ours) < LEAST_IMAGES:
        few = "One image is" if len(ours) == 1 else f"{len(ours)} images are"
        return Verdict("unclear", f"{few} too few to tell whether this model is good.")
    leads = (ours - measure.by_image(texts, references) for texts in baselines.values())
    lead = bootstrap(min(leads, key=np.mean)[None])
    rival = "copying a training caption, which needs no training"
    if lead.low > 0:
        return Verdict(
            "better", f"This model is better than {rival}: it leads by {_span(lead, measure)}."
        )
    if lead.high < 0:
        gap = _span(Interval(-lead.mean, -lead.high, -lead.low), measure)
        return Verdict(
            "worse",
            f"This model is worse than {rival}: it trails by {gap}, so add captions, or leave "
            "out any --recipe.",
        )
    return Verdict(
        "unclear",
        f"On {len(ours)} images, this model cannot be told from {rival}: "
        f"the difference is {_span(lead, measure)}.",
    )


def _span(interval: Interval, measure: Measure) -> str:
    mean, low, high = (f"{round(value, 1) + 0:.1f}" for value in interval)
    return f"{mean} {measure.name} (95% interval {low} to {high})"

"""Did the unpaired data help? Variants over seeds, with paired bootstrap intervals."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fairseq_fsic.api.subjects import data_set, usual_split
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import format_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import locked
from fairseq_fsic.common.settings import listed
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation.diagnostics import diagnose
from fairseq_fsic.evaluation.intervals import Interval, bootstrap
from fairseq_fsic.evaluation.measures import CIDER, Measure, measure_for
from fairseq_fsic.evaluation.scores import cider_by_image, score
from fairseq_fsic.settings import CompareSettings, Scoring, command
from fairseq_fsic.text.fields import texts_of
from fairseq_fsic.training.planner import images_to_hold_out
from fairseq_fsic.training.study import Study

log = logging.getLogger(__name__)

FEW_IMAGES = 100


@dataclass(frozen=True)
class Comparison:
    outcomes: list["Outcome"]
    table: str  # in Markdown

    def records(self) -> list[dict[str, Any]]:
        return [one._asdict() | {"verdict": verdict(one.gain)} for one in self.outcomes]


@command(CompareSettings, "data", "out")
def compare(settings: CompareSettings) -> Comparison:
    """Train variants, or else `recipes`, over several seeds."""
    from fairseq_fsic.api import plots

    folder, data, force = Path(settings.out), data_set(settings.data), settings.force
    names, recipes = (
        listed(one) if isinstance(one, str) else one
        for one in (settings.variants, settings.recipes)
    )
    variants = [f"recipe={name}" for name in recipes] or list(names)
    if not (settings.split or usual_split(data)) and (count := images_to_hold_out(data)):
        log.info("There are no other images to score on, so %d of the pairs are held out.", count)
        data = PreparedData(data.path, count)
    for kind in ("md", "json", "png"):
        outputs.claim(folder / f"comparison.{kind}", force)
    if not (split := settings.split or usual_split(data)):
        raise InputError(
            f"{settings.data}: has no images to score on. Prepare it with --valid or --test"
        )
    if split == "valid" and data.hold_out < 0:
        log.warning("This scores the images that chose the checkpoints.")
    study = Study(data, replace(settings, split=split))
    references = [texts_of(data.fields[0], entry.captions) for entry in data.split(split).entries]
    if not all(references):
        raise InputError(f"the {split} split has no captions to score against")
    measure, (kept, twins) = measure_for(data.caption_kind), study.distinct(variants)
    skipped = [
        f"Skipped {name}: with this recipe and data, it is the same as {twin}."
        for name, twin in twins.items()
    ]
    for line in skipped:
        log.info(line)
    with locked(folder / ".lock", folder):
        found = outcomes(study.captions(kept), references, None, measure)
    result = Comparison(
        found, as_markdown(found, len(references)) + "".join(f"{s}\n" for s in skipped)
    )
    panels: dict[str, Any] = {
        measure.name: {one.name: one.score for one in found},
        "Gain over the first": {one.name: one.gain for one in found},
    }
    outputs.write_output(folder / "comparison.md", result.table, force)
    outputs.write_output(folder / "comparison.json", format_json(result.records()), force)
    outputs.write_output(folder / "comparison.png", plots.intervals(panels), force)
    return result


class Outcome(NamedTuple):
    name: str
    cider: Interval
    gain: Interval | None  # over the first variant, image by image
    seeds: list[float]
    scores: dict[str, Any]  # means over the seeds
    measure: str  # that suits the captions; `gain` and `seeds` are by it
    score: Interval


def outcomes(
    captions: dict[str, list[list[str]]],
    references: list[list[str]],
    options: Scoring | None = None,
    measure: Measure = CIDER,
) -> list[Outcome]:
    found = []
    first: np.ndarray | None = None
    for name, runs in captions.items():
        ciders = np.stack([cider_by_image(run, references) for run in runs])
        each = [score(run, references, options) | diagnose(run, references) for run in runs]
        numbers = [key for key in each[0] if all(isinstance(run.get(key), float) for run in each)]
        means = {key: fmean(run[key] for run in each) for key in numbers}
        own = np.stack([measure.by_image(run, references) for run in runs])
        gain = None if first is None else bootstrap(own - first)
        first = own if first is None else first
        scores = means | {"tokenizer": each[0]["tokenizer"]}
        judged = (own.mean(1).tolist(), scores, measure.name, bootstrap(own))
        found.append(Outcome(name, bootstrap(ciders), gain, *judged))
    return found


def verdict(gain: Interval | None) -> str:
    if gain is None:
        return ""
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "cannot tell"


def as_markdown(found: list[Outcome], images: int) -> str:
    first = found[0]
    lines = [
        f"| Variant | {first.measure} | Gain over {first.name} | Verdict "
        "| BLEU-4 | ROUGE-L | Words | Distinct |",
        "|---" * 8 + "|",
    ]
    for name, _, gain, _, scores, _, mean in found:
        lines.append(
            f"| {name} | {mean} | {gain or ''} | {verdict(gain)} | {scores['Bleu_4']:.1f} "
            f"| {scores['ROUGE_L']:.1f} | {scores['length']:.1f} | {scores['distinct']:.0f}% |"
        )
    seeds = f"Means of {len(first.seeds)} seeds" if first.seeds[1:] else "One seed"
    lines += [
        "",
        f"{seeds} on {images} images, tokenised by "
        f"{first.scores['tokenizer']}. The 95% intervals resample images and seeds.",
    ]
    unclear = [gain for _, _, gain, *_ in found if gain and verdict(gain) == "cannot tell"]
    if unclear:
        margin = max((gain.high - gain.low) / 2 for gain in unclear)
        lines.append(
            f"This test set and these seeds are too small to tell differences under {margin:.1f}."
        )
    if images < FEW_IMAGES:
        lines.append(f"With only {images} images, the test set is too small to trust any verdict.")
    return "\n".join(lines) + "\n"

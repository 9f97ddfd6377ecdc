import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from fairseq_fsic.api import comparison, evaluation
from fairseq_fsic.api.arguments import (
    READING,
    Place,
    data_of,
    flags_of,
    model_of,
    reading_of,
    require_positive,
    take,
)
from fairseq_fsic.api.baselines import baseline_captions
from fairseq_fsic.api.variants import USUAL_VARIANTS
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import format_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.locks import locked
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.metrics import scores
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for, tag_scores
from fairseq_fsic.metrics.objects import Objects
from fairseq_fsic.project.project import find_model
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import given
from fairseq_fsic.readers.results import as_results, read_results
from fairseq_fsic.training.plan import images_to_hold_out
from fairseq_fsic.training.runs import scored_model
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.judge import judge_captions, truth_scores

log = logging.getLogger(__name__)

Scores = dict[str, Any]  # by the names in docs/reference/scores.md
_SCORING = [declared.name for declared in fields(scores.ScoreOptions)]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    measure: str  # "CIDEr" for captions of one sentence, and otherwise "Word F1"
    score: Interval | None  # by that measure; None for a single image
    baselines: dict[str, Scores]  # of captions that need no training
    verdict: str | None  # in a sentence, whether the model beats those
    captions: dict[int | str, str]  # by the images' ids
    references: dict[int | str, list[str]]


@dataclass(frozen=True)
class Comparison:
    outcomes: list[comparison.Outcome]
    table: str  # in Markdown

    def records(self) -> list[dict[str, Any]]:
        return [one._asdict() | {"verdict": comparison.verdict(one.gain)} for one in self.outcomes]


def evaluate(
    model: Place | Captioner,
    data: Place | None = None,
    *,
    split: str | None = None,
    out: Place | bool | None = None,
    baselines: bool = True,
    objects: Place | None = None,
    judge: Place | None = None,
    judge_model: str | None = None,
    judge_key_env: str | None = None,
    force: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> Evaluation:
    """Caption a split and score it. `options` are the command's, for decoding and for scoring.

    With `out=True`, the captions go into the run's folder. A `judge` is named as a tutor is.
    """
    model, prepared, split = _judged(model, data, split)
    scoring, split = _scoring(options), split or "test"
    address = Address.named(judge, judge_model, judge_key_env, "--judge")
    asking = address and Asking(address, None, device=options.get("device"))
    if out is True:
        assert not isinstance(model, Captioner)
        run = find_model(Path(model))
        out = (run if run.is_dir() else run.parent) / f"results-{split}.json"
    images = prepared.split(split)
    known = Objects(Path(objects)) if objects else None
    if known:
        for entry in images.entries:  # a missing one should not wait for the captions
            known.of_image(entry.name)
    if out:
        outputs.claim(Path(out), force)
    captioner = model_of(model, **options)
    if split == "train":
        log.warning("The model has learned these images, so their scores say nothing of new ones.")
    else:
        images = evaluation.unlearned(captioner, prepared, split)
    with reporting_to(progress):
        best = [found[0] for found in captioner.stored(prepared, images.rows)]
    captions = [one.text for one in best]
    if out:
        outputs.write_output(Path(out), format_json(as_results(images.entries, captions)), force)
        log.info("The captions are in %s.", out)

    references = evaluation.references_of(images)
    looked_up = baseline_captions(prepared, images) if baselines else {}
    plain = scores.ScoreOptions(scoring.tokenizer, java_timeout=scoring.java_timeout)
    copies, judged = captioner.model.traits.copies_captions, looked_up and split != "train"
    measure = measure_for(prepared.caption_kind)
    more = tag_scores(captions, references) if prepared.caption_kind == "tags" else {}
    if known:
        names = [entry.name for entry in images.entries]
        more |= known.scores(names, captions, [one.doubtful for one in best])
    if asking:
        with reporting_to(progress):
            kind, file = prepared.caption_kind, evaluation.marks_file(captioner)
            marks = judge_captions(asking, images.entries, captions, kind, captioner.columns, file)
        more |= truth_scores(marks)
    return Evaluation(
        evaluation.assess(captions, references, scoring) | more,
        measure.name,
        measure(captions, references) if captions[1:] else None,
        {name: scores.score(texts, references, plain) for name, texts in looked_up.items()},
        evaluation.verdict_on(captions, looked_up, references, copies, measure).sentence
        if judged
        else None,
        {entry.id: text for entry, text in zip(images.entries, captions, strict=True)},
        {entry.id: entry.captions for entry in images.entries},
    )


def score(references: Any, results: Place, **options: Any) -> Scores:
    """Score any results file. `references` are as the pairs of `prepare`, drafts included."""
    reading = replace(reading_of(**take(options, *READING)), accept_drafts=True)
    findings = Findings()
    entries = [
        e for one in given("references", references) for e in read_captions(one, reading, findings)
    ]
    for line in findings.summary():
        log.warning(line)
    encoding = replace(reading, encoding="utf-8").encoding_of(Path(results))
    scoring = _scoring(options)
    if options:
        raise TypeError(f"score() got an unexpected keyword argument {min(options)!r}")
    return scores.score(*read_results(Path(results), entries, encoding), scoring)


def report(
    run: Place,
    data: Place | None = None,
    out: Place = "report.html",
    *,
    split: str | None = None,
    force: bool = False,
    progress: Listener | None = None,
    **decoding: Any,
) -> Path:
    """Write one self-contained page: on the test images, or else the validation ones, if any."""
    from fairseq_fsic.api.report_page import render_report

    outputs.claim(Path(out), force)
    model, prepared, split = _judged(run, data, split)
    with reporting_to(progress):
        page = render_report(model_of(model, **decoding), Path(run), prepared, split)
    outputs.write_output(Path(out), page, force)
    return Path(out)


def compare(
    data: Place,
    out: Place,
    *,
    variants: Sequence[str] = USUAL_VARIANTS,
    recipes: Sequence[str] = (),
    split: str | None = None,
    recipe: str | None = None,
    flags: Mapping[str, Any] | None = None,
    force: bool = False,
    progress: Listener | None = None,
    **options: Any,
) -> Comparison:
    """Train variants, or else `recipes`, over several seeds.

    `options` are seeds, scale, jobs and branch_after.
    """
    from fairseq_fsic.api import plots

    require_positive(**options)
    folder, prepared = Path(out), data_of(data)
    variants = [f"recipe={name}" for name in recipes] or variants
    if not (split or _usual_split(prepared)) and (count := images_to_hold_out(prepared)):
        log.info("There are no other images to score on, so %d of the pairs are held out.", count)
        prepared = PreparedData(prepared.path, count)
    for kind in ("md", "json", "png"):
        outputs.claim(folder / f"comparison.{kind}", force)
    if not (split := split or _usual_split(prepared)):
        raise InputError(f"{data}: has no images to score on. Prepare it with --valid or --test")
    if split == "valid" and prepared.hold_out < 0:
        log.warning("This scores the images that chose the checkpoints.")
    study = comparison.Study(prepared, folder, recipe, flags_of(flags), split=split, **options)
    references = evaluation.references_of(prepared.split(split))
    measure = measure_for(prepared.caption_kind)
    kept, twins = study.distinct(list(variants))
    skipped = [
        f"Skipped {name}: with this recipe and data, it is the same as {twin}."
        for name, twin in twins.items()
    ]
    for line in skipped:
        log.info(line)
    with reporting_to(progress), locked(folder / ".lock", folder):
        found = comparison.outcomes(study.captions(kept), references, None, measure)

    result = Comparison(
        found, comparison.as_markdown(found, len(references)) + "".join(f"{s}\n" for s in skipped)
    )
    panels: dict[str, Any] = {
        measure.name: {one.name: one.score for one in found},
        "Gain over the first": {one.name: one.gain for one in found},
    }
    outputs.write_output(folder / "comparison.md", result.table, force)
    outputs.write_output(folder / "comparison.json", format_json(result.records()), force)
    outputs.write_output(folder / "comparison.png", plots.intervals(panels), force)
    return result


def _judged(
    model: Place | Captioner, data: Place | None, split: str | None
) -> tuple[Place | Captioner, PreparedData, str | None]:
    """A model that has learned its held-out pairs gives way to its state from before that."""
    prepared = data_of(data, model)
    run = model.path if isinstance(model, Captioner) else Path(model)
    if run and (split or _usual_split(prepared)) != "test" and split != "train":
        earlier, view = scored_model(find_model(run), prepared)
        if view is not prepared and not prepared.counts["valid_images"]:
            log.info("This scores the model as it was before it learned the held-out pairs.")
            return earlier, view, "valid"
    return model, prepared, split or _usual_split(prepared)


def _usual_split(data: PreparedData) -> str | None:
    return "test" if data.counts["test_images"] else "valid" if data.unseen_images else None


def _scoring(options: dict[str, Any]) -> scores.ScoreOptions:
    own = take(options, *_SCORING)
    vectors = own.pop("word_vectors", None)
    return scores.ScoreOptions(**own, word_vectors=vectors and Path(vectors))

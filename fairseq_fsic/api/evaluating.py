import logging
from dataclasses import replace
from pathlib import Path

from fairseq_fsic.api.subjects import Subject, subject_of
from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import format_json
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.evaluation import scores
from fairseq_fsic.evaluation.diagnostics import warnings_about
from fairseq_fsic.evaluation.evaluation import Evaluation, Scores
from fairseq_fsic.evaluation.objects import Objects
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.memory import given
from fairseq_fsic.readers.results import as_results, read_results
from fairseq_fsic.settings import EvaluateSettings, ScoreSettings, command
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.form import kind_of
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.judge import Claim, Judge, truth_scores

log = logging.getLogger(__name__)


@command(EvaluateSettings, "model", "data")
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Caption a split and score it. With `out=True`, the captions go into the model's folder."""
    address = Address.of_judge(settings)
    objects = Objects(Path(settings.objects)) if settings.objects else None
    subject = subject_of(settings.model, settings.data, settings.split, settings)
    if not (examples := subject.examples):
        raise InputError(
            f"{settings.data or settings.model}: has no test images, and too few captioned ones to "
            "hold any out. Give it others with --test"
        )
    out = settings.out
    if out is True:
        out = subject.folder and subject.folder / f"results-{examples.name}.json"
    if out:
        outputs.claim(Path(out), settings.force)
    if objects:  # a missing one should not wait for the captions
        for entry in examples.entries:
            objects.of_image(entry.name)
    judge = address and _judge_of(address, subject, settings)
    found = subject.evaluation(settings, settings.baselines)
    entries, captions = [entry for entry, *_ in found.images], [one for _, one, _ in found.images]
    texts = [one.text if one else "" for one in captions]
    if out:
        outputs.write_output(Path(out), format_json(as_results(entries, texts)), settings.force)
        log.info("The captions are in %s.", out)
    for warning in warnings_about(found.scores, len(texts)):
        log.warning(warning)
    if objects:
        doubts = [one.doubtful if one else () for one in captions]
        found.scores.update(objects.scores([entry.name for entry in entries], texts, doubts))
    if judge:
        _add_truth_scores(found.fields or {ONLY: found}, judge)
    return found


def _judge_of(address: Address, subject: Subject, settings: EvaluateSettings) -> Judge:
    project, columns = subject.captioner.project, subject.captioner.columns
    asking = Asking(address, settings, project.store if project else None)
    more = f" So do these columns: {', '.join(columns)}." if columns else ""
    log.info("The images that are scored go to the judge %s.%s", asking.address.name, more)
    return Judge(asking, columns, subject.marks_file)


def _add_truth_scores(by_field: dict[str, Evaluation], judge: Judge) -> None:
    """One request has all the fields of an image."""
    claims, kinds = dict[str, Claim](), {}
    for name, own in by_field.items():
        kinds[name] = kind_of([text for entry, *_ in own.images for text in entry.captions])
        for entry, caption, _ in own.images:
            if caption:
                claims.setdefault(entry.name, Claim(entry, {})).texts[name] = caption.text
    marks = [marks for _, marks in judge.marks(list(claims.values()), kinds)]
    for name, own in by_field.items():
        own.scores.update(truth_scores([one.get(name, []) for one in marks]))


@command(ScoreSettings, "references", "results")
def score(settings: ScoreSettings) -> Scores:
    """Score any results file. `references` are as the pairs of `prepare`, drafts included."""
    reading, findings = replace(settings.read_options(), accept_drafts=True), Findings()
    if reading.fields:
        raise InputError("score takes one --field at a time")
    sources = given("references", settings.references)
    entries = [entry for one in sources for entry in read_captions(one, reading, findings)]
    for line in findings.summary():
        log.warning(line)
    encoding = replace(reading, encoding="utf-8").encoding_of(Path(settings.results))
    column = reading.caption_columns if settings.field else ()
    return scores.score(*read_results(Path(settings.results), entries, encoding, column), settings)

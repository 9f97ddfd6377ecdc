"""`learn` with a tutor: a trial, the catalogue, and perhaps a student."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from fairseq_fsic.api.arguments import model_of
from fairseq_fsic.api.drafting import draft_the_rest, first_few, without_draft, write_drafts
from fairseq_fsic.api.evaluation import LEAST_IMAGES
from fairseq_fsic.api.project_training import train_project
from fairseq_fsic.api.settings import Learning
from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.data.covering import covering_images
from fairseq_fsic.metrics.measures import WORD_F1, Measure, measure_for
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.project import INSTRUCTIONS, Project
from fairseq_fsic.project.store import OPEN, Item
from fairseq_fsic.training.runs import scored_model
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.tutor import EXAMPLES, Tutor

log = logging.getLogger(__name__)

TRIAL, MOST_JUDGED = 8, 100  # images on which the tutor is tried, and compared with its students
FAR_BEHIND = 0.8  # of its tutor's score
_USE = ("requests", "tokens_in", "tokens_out")


@dataclass(frozen=True)
class Tutoring:
    address: Address
    images: int | None = None  # that it captions at most, in the project's life
    parallel: int | None = None
    student: bool = False
    rewrite: bool = False  # its drafts are written again, with today's examples
    confirm: Callable[[], bool] | None = None  # is asked after the trial


def learn_with_tutor(
    project: Project, asked: Tutoring, settings: Learning, corpus: list[str], dry_run: bool
) -> BaseCaptioner | None:
    store, flags = project.store, settings.flags
    own = {name: flags.get(name) for name in ("prompt", "context", "keep-form")}
    store.record("asked", own | {"parallel": asked.parallel})
    if not (project.folder / INSTRUCTIONS).exists():
        write_text(project.folder / INSTRUCTIONS, project.instructions(whole=True))
    tutor = Tutor.of(project, asked.address, **settings.hardware)
    todo = (
        store.items(OPEN, order="name") if asked.rewrite else without_draft(project, tutor.author)
    )
    done = store.count(OPEN) - len(todo)
    count = len(todo) if asked.images is None else min(len(todo), max(0, asked.images - done))
    student = bool(done + count) and (asked.student or count < len(todo))
    if not student and (
        idle := [*flags.keys() - {*own, "cpu"}, *["recipe"] * bool(settings.recipe)]
    ):
        raise InputError(
            f"--{idle[0]} is for training, and the tutor alone trains nothing. Add --student"
        )
    if student and not store.count(EXAMPLES):
        raise InputError("a student needs some captions of your own. Correct or accept a few first")
    tries = bool(count or not done)
    if todo or student:
        log.info("\n".join(_plan(tutor, tries, count, student, len(todo) - count)))
    if dry_run:
        log.info("\nEvery request starts so:\n\n%s", tutor.requests.system(4)["content"])
        return None
    if tries and not _try(project, tutor, count, asked.confirm):
        return tutor
    store.record("writer", "tutor")
    if count == len(todo):
        write_drafts(project, todo, tutor, tutor.author, None, first_few())
    found = _teach(project, tutor, settings, corpus, todo, count) if student else tutor
    used = tutor.asking.used
    log.info(
        "The tutor answered %d requests, with %d tokens in and %d out.",
        *map(used.__getitem__, _USE),
    )
    if done and not asked.rewrite:
        log.info(
            "Its %d earlier drafts are kept. --rewrite writes them again with your corrections.",
            done,
        )
    return found


def _plan(tutor: Tutor, tries: bool, count: int, student: bool, rest: int) -> list[str]:
    where = tutor.asking.address
    lines = [f"The images go to {where.place}, with your examples."] * where.is_url
    lines += [f"The tutor reads the columns {', '.join(tutor.columns)}."] * bool(tutor.columns)
    lines += [
        f"The column {name!r} is not sent: {why}." for name, why in tutor.unread.items() if why
    ]
    if rules := tutor.rules.form.rules():
        lines.append(f"Like yours, every caption {'; '.join(rules)}. --keep-form off drops that.")
    steps = [f"Try {tutor.author} on some of your captioned images"] * tries
    steps += [f"Have it caption {count} images"] * bool(count)
    steps += ["Train a student on your captions alone, and one on the tutor's too"] * student
    steps += [f"Have the better student caption the other {rest}"] * (student and rest > 0)
    return [*lines, "The plan:", *(f"  {n}. {step}." for n, step in enumerate(steps, 1))]


def _try(project: Project, tutor: Tutor, count: int, confirm: Callable[[], bool] | None) -> bool:
    """Show its captions beside the person's, on images that are not among its examples."""
    valid = project.entries(
        project.store.items("caption NOT NULL AND split = 'valid' AND NOT missing")
    )
    pairs = valid or project.entries(project.store.items(f"{EXAMPLES} AND NOT missing"))
    tried = random.Random(0).sample(pairs, min(TRIAL, len(pairs) if valid else len(pairs) // 3))
    if not tried:
        log.info("There are too few captioned images to try it on, so read its first captions.")
        return True
    blind = Tutor(project, tutor.asking, {entry.name for entry in tried})
    blind.shown  # noqa: B018 (its probes are no part of an image's cost)
    before, began, captions = tutor.asking.used.copy(), time.monotonic(), []
    for entry, text in zip(tried, _captions(blind, tried), strict=True):
        log.info(
            "%s\n  yours: %s\n  tutor: %s", entry.name, one_line(entry.captions[0]), one_line(text)
        )
        captions.append(text)
    used, share = tutor.asking.used - before, count / len(tried)
    score = WORD_F1.by_image(captions, [entry.captions for entry in tried]).mean()
    log.info("Word F1 is %.0f there, which on so few images is a rough guide.", score)
    if used["requests"]:
        tokens = (used["tokens_in"], used["tokens_out"])
        log.info("They took %d tokens in and %d out.", *tokens)
        left = in_words(share * (time.monotonic() - began))
        log.info(
            "%d images will take about %d in and %d out, and %s.",
            count,
            *(share * n for n in tokens),
            left,
        )
    if not any(captions):
        raise InputError("the tutor wrote no usable caption in its trial. Try a larger model")
    return not (count and confirm) or confirm()


def _captions(captioner: BaseCaptioner, entries: list[Entry]) -> Iterator[str]:
    """Empty where there is none."""
    found = captioner.stream(
        [str(e.path) for e in entries], 1, False, [e.context for e in entries], False
    )
    for one in captioner.with_progress(found, len(entries)):
        if isinstance(one, InputError):
            log.warning("No caption for %s", one)
        yield "" if isinstance(one, InputError) else one[0].text


def _teach(
    project: Project,
    tutor: Tutor,
    settings: Learning,
    corpus: list[str],
    todo: list[Item],
    count: int,
) -> BaseCaptioner:
    settings = replace(settings, least_held_out=3)
    alone = train_project(project, settings, corpus, False)
    if count < len(todo):
        data, by_name = project.data_of(alone), {item.name: item for item in todo}
        order = (
            data.parts["unpaired"].entries[i].name for i in covering_images(data, 2 * count + 1)
        )
        names = dict.fromkeys([*(name for name in order if name in by_name), *by_name])
        chosen = [by_name[name] for name in list(names)[:count]]
        write_drafts(project, chosen, tutor, tutor.author, None, first_few())
    labelled = project.store.items(f"{OPEN} AND author = ?", tutor.author)
    taught = (
        train_project(project, settings, corpus, False, labelled=labelled) if labelled else alone
    )
    project.use(kept := _better(project, tutor, settings, alone, taught))
    project.store.record("writer", "model")
    return draft_the_rest(project, kept, settings)


def _better(
    project: Project, tutor: Tutor, settings: Learning, alone: Model, taught: Model
) -> Model:
    """Print one table, on images that none of them has learned."""
    runs = [scored_model(project.folder / m.run, project.data_of(m)) for m in (alone, taught)]
    data = runs[1][1]
    if not data.unseen_images:
        log.info(
            "There are too few captioned images to hold any out, so the students have no score."
        )
        return taught
    entries = data.split("valid").entries[:MOST_JUDGED]
    measure: Measure = measure_for(data.caption_kind) if len(entries) >= LEAST_IMAGES else WORD_F1
    decoding: dict[str, Any] = settings.hardware | {"user_dir": settings.flags.get("user-dir")}
    writers: dict[str, Callable[[], BaseCaptioner]] = {
        "The tutor": lambda: Tutor(project, tutor.asking, {entry.name for entry in entries}),
        "The student, from your captions alone": lambda: model_of(runs[0][0], **decoding),
        "The student, with the tutor's too": lambda: model_of(runs[1][0], **decoding),
    }
    lines, scores = (
        [f"{f'On {len(entries)} held-out images':<40}{measure.name:<22}Seconds an image"],
        [],
    )
    for name, load in writers.items():
        writer, began = load(), time.monotonic()
        score = measure(list(_captions(writer, entries)), [entry.captions for entry in entries])
        seconds = (time.monotonic() - began) / len(entries)
        if isinstance(writer, Tutor):  # whose answers may be kept ones
            seconds = tutor.asking.seconds_each()
        lines.append(f"{name:<40}{score!s:<22}{f'{seconds:.1f}' if seconds else ''}")
        scores.append(score.mean)
    log.info("\n".join(lines))
    # On a handful of images, luck would decide.
    kept = alone if scores[1] > scores[2] and len(entries) >= LEAST_IMAGES else taught
    log.info(
        "The project keeps model %d, the student %s.",
        kept.number,
        "from your captions alone" if kept is alone else "with the tutor's captions",
    )
    if scores[2 if kept is taught else 1] < FAR_BEHIND * scores[0]:
        log.warning(
            "The student is far behind its tutor. Use the tutor wherever the captions matter."
        )
    return kept

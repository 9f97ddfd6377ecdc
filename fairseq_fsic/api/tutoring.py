"""The steps of `learn` that ask a tutor: its trial, its drafts, and a student's lessons."""

import logging
import math
import time
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from fairseq_fsic.api.plan import DeclinedError, Plan, PlanStep, counted
from fairseq_fsic.api.rounds import Round, hardware_of, set_limits, to_draft
from fairseq_fsic.api.subjects import subject_of
from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.evaluation.evaluation import Evaluation, Examples, evaluate_on
from fairseq_fsic.project.drafts import SHOWN, agreed_to, ask_again, write_drafts
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.project import INSTRUCTIONS, Project
from fairseq_fsic.project.store import CAPTIONED, EXAMPLES, OPEN
from fairseq_fsic.settings import LearnSettings, Limits, Teaching
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.form import notes_on_forms
from fairseq_fsic.text.words import words
from fairseq_fsic.tutor.address import Address, set_named
from fairseq_fsic.tutor.agreement import propose
from fairseq_fsic.tutor.asking import Asking, with_model
from fairseq_fsic.tutor.examples import trial_items
from fairseq_fsic.tutor.probing import PROBES, needs_probing
from fairseq_fsic.tutor.tutor import Tutor

log = logging.getLogger(__name__)

IMAGE_TOKENS, EXAMPLE_TOKENS, WORD_TOKENS = 1000, 350, 1.5  # as most servers count them
MOST_COMPARED, FAR_BEHIND = 100, 0.8  # images; of its tutor's score


class Tutoring:
    """A tutor that a command names. It is the project's only once `adopt` has run."""

    def __init__(
        self, project: Project, settings: Teaching, address: Address, folders: list[Path]
    ) -> None:
        address, flags = with_model(address), settings.fairseq_flags()
        known = project.tutor_at(address)
        agreement, self.notes = propose(project, address, folders, flags.get("context"))
        if isinstance(settings, LearnSettings):
            agreement.parallel = settings.tutor_requests
        elif known and known.tutor:  # `review` changes only what it is given
            agreement = replace(known.tutor, folders=agreement.folders, columns=agreement.columns)
            settings = replace(settings, **known.limits | settings.changed(Limits))
        agreement.prompt = flags.get("prompt", agreement.prompt)
        if "keep-form" in flags:
            agreement.keep_form = flags["keep-form"] != "off"
        self.project, self.settings, self.agreement = project, settings, agreement
        self.asking = Asking(address, settings, project.store, agreement.parallel)
        self.is_new = not known or known.tutor != agreement
        self.model = known or Model(project.next_number(), "tutor", address.name, tutor=agreement)

    @cached_property
    def tutor(self) -> Tutor:
        return Tutor(self.project, self.agreement, self.asking, self.settings)

    def adopt(self) -> None:
        project, model = self.project, self.model
        if not project.tutor_at(self.asking.address):
            project.begin(model)
        model.tutor, model.learned = self.agreement, project.store.count(EXAMPLES)
        set_limits(project, model, self.settings)
        set_named(project, self.agreement, self.asking.address)
        project.use(model)
        if not (project.folder / INSTRUCTIONS).exists():
            write_text(project.folder / INSTRUCTIONS, project.instructions(whole=True))

    def plan(self, settings: LearnSettings, corpus: list[str]) -> Plan:
        todo, kept = self._todo(settings)
        if settings.rewrite and self.asking.habits.is_cramped:
            self.asking.habits.offered = None  # its context may have been raised
        if settings.tutor_images == 0 and not kept:
            plan = self._opening(settings, len(todo), sends=True)
            plan.add(self._trial(len(todo), asks=False))
            return plan

        limit = len(todo) if settings.tutor_images is None else max(0, settings.tutor_images - kept)
        to_ask, left_over = todo[:limit], todo[limit:]
        student = None
        if settings.student or left_over:
            student = self._student(settings, corpus)
            to_ask = _most_useful(student, todo, limit)
        students_plan = self._teaching(student, to_ask) if student else Plan()
        plan = self._opening(settings, len(to_ask), bool(to_ask) or students_plan.sends)
        if to_ask and not self.model.finished:
            plan.add(self._trial(len(to_ask), asks=True))
        plan.steps.append(PlanStep("", self.adopt))
        if to_ask:
            summary = f"Have {self.model.author} caption {counted(len(to_ask), 'image')}"
            requests = self.tutor.requests_for(self.project.entries(to_ask))
            draft = partial(self._draft, to_ask, settings.rewrite)
            plan.steps.append(PlanStep(summary, draft, requests=requests))
        if kept:
            plan.notes.append(
                f"Its {kept} earlier drafts are kept. "
                "--rewrite writes them again with your corrections."
            )
        plan.add(students_plan)
        return plan

    def _todo(self, settings: LearnSettings) -> tuple[list[Item], int]:
        """The items that it could caption, and the number of its earlier drafts that stay."""
        project = self.project
        if settings.rewrite:
            items = project.store.items(OPEN, order="name")
            todo = [i for i in items if any(i.cells[name].is_models for name in project.fields)]
            return agreed_to(project, self.agreement, todo), 0
        todo = agreed_to(project, self.agreement, to_draft(project, self.model, settings))
        done = project.store.query(
            f"SELECT id FROM listing WHERE {OPEN} AND drafted AND NOT due AND author = ?",
            self.model.author,
        )
        return todo, len({row["id"] for row in done} - {item.id for item in todo})

    def _opening(self, settings: LearnSettings, count: int, sends: bool) -> Plan:
        """What leaves the machine and what that costs, with the probes if they are due."""
        plan = Plan(sends=sends or self.is_new)
        if plan.sends or settings.dry_run:
            plan.notes += self.notes
        if sends:
            prompt = self.tutor.prompt
            plan.notes += notes_on_forms({name: own.form for name, own in prompt.rules.items()})
            images = IMAGE_TOKENS + EXAMPLE_TOKENS * len(prompt.pictured)
            each = round(images + WORD_TOKENS * len(words(prompt.prefix().text)), -2)
            plan.notes.append(
                f"A request has roughly {each:,.0f} tokens, "
                f"which makes {each * count:,.0f} for {counted(count, 'image')}."
            )
            if needs_probing(self.asking.habits, prompt):
                summary = f"Check what {self.model.author} can take"
                plan.steps.append(PlanStep(summary, self.tutor.probe, requests=PROBES))
        if settings.dry_run:
            plan.notes.append(f"\nEvery request has this:\n\n{self.tutor.prompt.prefix().text}\n")
        return plan

    def _trial(self, count: int, asks: bool) -> Plan:
        """`count` images are to follow, if the user goes on when the trial `asks`."""
        photos = {item.photo.id for item in trial_items(self.project, self.agreement)}
        if not photos:
            return Plan(
                ["There are too few captioned images to try it on, so read its first ones."]
            )
        items = self.project.store.items(CAPTIONED, order="name")
        entries = self.project.entries(item for item in items if item.photo.id in photos)
        blind = self.tutor.without(photos)
        summary = f"Try {self.model.author} on {len(entries)} of your captioned images"
        run = partial(self._try, blind, entries, count)
        steps = [PlanStep(summary, run, requests=blind.requests_for(entries))]
        if asks:
            steps.append(PlanStep("", self._confirm))
        return Plan(steps=steps)

    def _try(self, blind: Tutor, entries: list[Entry], count: int) -> None:
        """Show its captions beside the person's, on images that are not among its examples."""
        before, began = self.asking.used.copy(), time.monotonic()
        evaluation = evaluate_on(blind, Examples("valid", entries))
        by_field = evaluation.fields or {ONLY: evaluation}
        if not any(caption for own in by_field.values() for _, caption, _ in own.images):
            raise InputError(f"the tutor's trial gave no caption: {evaluation.failures[0]}")
        for name, own in by_field.items():
            for entry, caption, _ in own.images:
                yours, tutors = entry.captions[0], caption.text if caption else ""
                title = f"{entry.name} {name}".strip()
                log.info("%s\n  yours: %s\n  tutor: %s", title, one_line(yours), one_line(tutors))
        tried = counted(len(entries), "image")
        self.model.summary = f"Word F1 is {_word_f1(evaluation)} on the {tried} of its trial."
        log.info("%s On so few, that is a rough guide.", self.model.summary)
        if (used := self.asking.used - before)["requests"]:
            self._forecast(used, time.monotonic() - began, len(entries), count)

    def _forecast(self, used: Counter[str], seconds: float, tried: int, count: int) -> None:
        parallel = self.asking.chat.parallel
        cost = in_words(seconds * math.ceil(count / parallel) / math.ceil(tried / parallel))
        if used["tokens_in"]:
            read, written = (used[name] * count / tried for name in ("tokens_in", "tokens_out"))
            cost = f"{read:,.0f} tokens in and {written:,.0f} out, and {cost}"
        log.info("At that rate, %s will take about %s.", counted(count, "image"), cost)

    def _confirm(self) -> None:
        if self.settings.confirm and not self.settings.confirm():
            raise DeclinedError

    def _draft(self, items: list[Item], again: bool) -> None:
        ids = [item.id for item in items]
        if again:
            ask_again(self.project, lambda *_: True, ids)
        write_drafts(self.project, self.project.store.with_ids(ids), self.tutor, SHOWN)

    def _student(self, settings: LearnSettings, corpus: list[str]) -> Round:
        if not self.project.store.count(EXAMPLES):
            raise InputError(
                "a student needs some captions of your own. Correct or accept a few first"
            )
        return Round(self.project, settings, corpus, self.model.author)

    def _teaching(self, student: Round, to_ask: list[Item]) -> Plan:
        plan = student.plan(True, to_ask)
        if student.model.finished:
            return plan
        if count := min(MOST_COMPARED, student.training.hold_out or student.data.unseen_images):
            summary = f"Compare the two on {count} held-out images"
            plan.steps.append(PlanStep(summary, partial(self._compare, student), requests=count))
            plan.sends = True
        return plan

    def _compare(self, student: Round) -> None:
        project = self.project
        path = project.path_of(student.model)
        subject = subject_of(path, None, "valid", hardware_of(self.settings))
        assert subject.examples
        agreed = agreed_to(project, self.agreement, project.store.items(CAPTIONED))
        photos = {item.name: item.photo.id for item in agreed}
        entries = [entry for entry in subject.examples.entries if entry.name in photos]
        if not (entries := entries[:MOST_COMPARED]):
            return
        blind = self.tutor.without({photos[entry.name] for entry in entries})
        tutors = evaluate_on(blind, Examples("valid", entries))
        students = evaluate_on(subject.captioner, Examples("valid", entries))
        rows = {
            f"On {len(entries)} held-out images": tutors.measure,
            "The tutor": tutors.score,
            "Its student": students.score,
        }
        log.info("\n".join(f"{name:<28}{value}" for name, value in rows.items()))
        if students.scores["Word_F1"] < FAR_BEHIND * tutors.scores["Word_F1"]:
            log.warning(
                "The student is far behind its tutor. Wherever the captions matter, "
                "go back to that with `fsic models %s --use %d`.",
                project.folder,
                self.model.number,
            )


def _word_f1(evaluation: Evaluation) -> str:
    if not evaluation.fields:
        return f"{evaluation.scores['Word_F1']:.0f}"
    return ", ".join(f"{_word_f1(own)} for {name}" for name, own in evaluation.fields.items())


def _most_useful(student: Round, todo: list[Item], count: int) -> list[Item]:
    """The ones that cover the others best."""
    if not 0 < count < len(todo):
        return todo[:count]
    from fairseq_fsic.data.covering import covering_images

    entries = student.data.parts["unpaired"].entries
    covering = covering_images(student.data, 2 * count + 1)
    ranks = {entries[number].name: rank for rank, number in enumerate(covering)}
    return sorted(todo, key=lambda item: ranks.get(item.name, len(ranks)))[:count]

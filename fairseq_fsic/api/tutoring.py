"""The steps of `learn` that ask a large model: a tutor's trial and drafts, and a judge's marks."""

import logging
import math
import time
from functools import cached_property
from pathlib import Path

from fairseq_fsic.api.plan import DeclinedError, Plan, PlanStep
from fairseq_fsic.api.rounds import Round, hardware_of, set_limits, to_draft
from fairseq_fsic.api.subjects import subject_of
from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.common.entries import Entry
from fairseq_fsic.common.errors import InputError, one_line
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.common.settings import flag
from fairseq_fsic.evaluation.evaluation import Examples, evaluate_on
from fairseq_fsic.project.drafts import SHOWN, agreed_to, ask_again, write_drafts
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.models import Model
from fairseq_fsic.project.project import INSTRUCTIONS, Project
from fairseq_fsic.project.store import EXAMPLES, OPEN
from fairseq_fsic.settings import LearnSettings, Teaching
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.form import kind_of, notes_on_forms
from fairseq_fsic.text.words import words
from fairseq_fsic.tutor.address import Address, set_named
from fairseq_fsic.tutor.agreement import propose
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.examples import trial_items
from fairseq_fsic.tutor.judge import MARKS, Claim, Judge
from fairseq_fsic.tutor.probing import PROBES, needs_probing
from fairseq_fsic.tutor.prompt import image_part
from fairseq_fsic.tutor.tutor import Tutor

log = logging.getLogger(__name__)

TUTORS_FLAGS = ("prompt", "context", "keep-form", "cpu")  # those of training that a tutor has too
IMAGE_TOKENS, EXAMPLE_TOKENS, WORD_TOKENS = 1000, 350, 1.5  # as most servers count them
MOST_COMPARED, FAR_BEHIND = 100, 0.8  # images; of its tutor's score


class Tutoring:
    """A tutor that a command names. It is the project's only once `adopt` has run."""

    def __init__(
        self, project: Project, settings: Teaching, address: Address, folders: list[Path]
    ) -> None:
        self.project, self.settings, flags = project, settings, settings.fairseq_flags()
        parallel = getattr(settings, "tutor_requests", None)
        self.asking = Asking(address, settings, project.store, parallel)
        self.agreement, self.notes = propose(
            project, self.asking.address, folders, flags.get("context")
        )
        self.agreement.prompt, self.agreement.parallel = flags.get("prompt", ""), parallel
        self.agreement.keep_form = flags.get("keep-form") != "off"
        known = project.tutor_at(self.asking.address)
        self.is_new = not known or known.tutor != self.agreement
        self.model = known or Model(
            project.next_number(), "tutor", self.asking.address.name, tutor=self.agreement
        )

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
        project, author = self.project, self.model.author
        own = project.store.count(f"{OPEN} AND drafted AND NOT due AND author = ?", author)
        if settings.rewrite:
            todo, own = (
                [i for i in project.store.items(OPEN, order="name") if self._has_models_cell(i)],
                0,
            )
        else:
            todo = to_draft(project, self.model, settings)
        todo = agreed_to(project, self.agreement, todo)
        limit = len(todo) if settings.tutor_images is None else max(0, settings.tutor_images - own)
        only_tries = settings.tutor_images == 0 and not own
        student = None
        if not only_tries and (settings.student or limit < len(todo)):
            if not project.store.count(EXAMPLES):
                raise InputError(
                    "a student needs some captions of your own. Correct or accept a few first"
                )
            student = Round(project, settings, corpus, author)
        else:
            _refuse_training_flags(settings)
        self.to_ask = _most_useful(student, todo, limit) if student else todo[:limit]
        plan = Plan(
            self.notes if self.is_new or self.to_ask or only_tries else [],
            sends=self.is_new or bool(self.to_ask),
        )
        if self.to_ask or only_tries:
            plan.add(self._first_steps(settings, len(todo) if only_tries else len(self.to_ask)))
        if only_tries:
            return plan
        plan.steps.append(PlanStep("", self.adopt))
        if self.to_ask:
            plan.steps.append(
                PlanStep(
                    f"Have it caption {len(self.to_ask)} images",
                    lambda: self._draft(settings.rewrite),
                    requests=len(self.to_ask),
                )
            )
        if own:
            plan.notes.append(
                f"Its {own} earlier drafts are kept. --rewrite writes them again with your corrections."
            )
        if student:
            plan.add(student.plan(True, self.to_ask))
            if (
                not student.model.finished
                and student.training.hold_out + student.data.unseen_images
            ):
                count = min(MOST_COMPARED, student.training.hold_out or student.data.unseen_images)
                plan.steps.append(
                    PlanStep(
                        f"Compare the two on {count} held-out images",
                        lambda: self._compare(student),
                        requests=count,
                    )
                )
                plan.sends = True
        return plan

    def _has_models_cell(self, item: Item) -> bool:
        return any(item.cells[name].is_models for name in self.project.fields)

    def _first_steps(self, settings: LearnSettings, count: int) -> Plan:
        """The probes and the trial, which a tutor that has written drafts has behind it."""
        prompt, habits, plan = self.tutor.prompt, self.asking.habits, Plan(sends=True)
        if settings.rewrite and habits.shown < (habits.offered or 0):
            habits.offered = None  # its context may have been raised
        plan.notes += notes_on_forms({field: rules.form for field, rules in prompt.rules.items()})
        text = len(words(prompt.system(0, True) + prompt.notes(True))) * WORD_TOKENS
        each = round(text + IMAGE_TOKENS + EXAMPLE_TOKENS * len(prompt.pictured), -2)
        plan.notes.append(
            f"A request has roughly {each:,.0f} tokens, so {count} images take {each * count:,.0f}."
        )
        if needs_probing(self.asking, prompt):  # the first request does it
            plan.steps.append(
                PlanStep(f"Check what {self.model.author} can take", bool, requests=PROBES)
            )
        tried = trial_items(self.project, self.agreement)
        if tried and (not self.model.finished or settings.tutor_images == 0):
            summary = f"Try {self.model.author} on {len(tried)} of your captioned images"
            plan.steps.append(
                PlanStep(summary, lambda: self._try(tried, count), requests=len(tried))
            )
        elif not self.model.finished:
            plan.notes.append(
                "There are too few captioned images to try it on, so read its first captions."
            )
        return plan

    def _try(self, tried: list[Item], count: int) -> None:
        """Show its captions beside the person's, on images that are not among its examples."""
        photos, asking = {item.photo.id for item in tried}, self.asking
        blind = self.tutor.without(photos)
        blind.probe(image_part(self.project.photos / tried[0].name))  # no part of an image's cost
        before, began = asking.used.copy(), time.monotonic()
        entries = self.project.entries(
            i for i in self.project.store.items("captioned") if i.photo.id in photos
        )
        found = evaluate_on(blind, Examples("valid", entries))
        for name, own in (found.fields or {ONLY: found}).items():
            for entry, caption, _ in own.images:
                said = one_line(caption.text) if caption else ""
                log.info(
                    "%s\n  yours: %s\n  tutor: %s",
                    f"{entry.name} {name}".strip(),
                    one_line(entry.captions[0]),
                    said,
                )
        if not any(caption for _, caption, _ in found.images):
            raise InputError(f"the tutor wrote no usable caption in its trial: {found.failures[0]}")
        self.model.summary = (
            f"Word F1 is {found.scores['Word_F1']:.0f} on the {len(entries)} images of its trial."
        )
        log.info("%s On so few, that is a rough guide.", self.model.summary)
        if (used := asking.used - before)["requests"]:
            share, seconds = count / len(entries), time.monotonic() - began
            waves = math.ceil(count / asking.chat.parallel) / math.ceil(
                len(entries) / asking.chat.parallel
            )
            log.info("They took %d tokens in and %d out.", used["tokens_in"], used["tokens_out"])
            log.info(
                "%d images will take about %d in and %d out, and %s.",
                count,
                share * used["tokens_in"],
                share * used["tokens_out"],
                in_words(waves * seconds),
            )
        if self.to_ask and self.settings.confirm and not self.settings.confirm():
            raise DeclinedError

    def _draft(self, again: bool) -> None:
        project = self.project
        if again:
            ask_again(project, lambda *_: True, [item.id for item in self.to_ask])
        items = project.store.with_ids(item.id for item in self.to_ask)
        write_drafts(project, items, self.tutor, SHOWN)

    def _compare(self, student: Round) -> None:
        project = self.project
        subject = subject_of(
            project.path_of(student.model), None, "valid", hardware_of(self.settings)
        )
        assert subject.examples
        examples = Examples("valid", subject.examples.entries[:MOST_COMPARED])
        names = {entry.name for entry in examples.entries}
        held_out = {
            item.photo.id for item in project.store.items("captioned") if item.name in names
        }
        writers = {"The tutor": self.tutor.without(held_out), "Its student": subject.captioner}
        found = {name: evaluate_on(writer, examples) for name, writer in writers.items()}
        tutors, students = (one.scores["Word_F1"] for one in found.values())
        lines = [f"{f'On {len(names)} held-out images':<28}{found['The tutor'].measure}"]
        log.info("\n".join(lines + [f"{name:<28}{one.score}" for name, one in found.items()]))
        if students < FAR_BEHIND * tutors:
            log.warning(
                "The student is far behind its tutor. Wherever the captions matter, go back to that "
                "with `fsic models %s --use %d`.",
                project.folder,
                self.model.number,
            )


def _refuse_training_flags(settings: LearnSettings) -> None:
    idle = [
        flag(name) for name in ("recipe", "scale", "time_budget", "gpus") if getattr(settings, name)
    ]
    if idle:
        raise InputError(
            f"{idle[0]} is for training, and the tutor alone trains nothing. Add --student"
        )
    for name in settings.fairseq_flags().keys() - {*TUTORS_FLAGS}:
        raise InputError(f"there is no option --{name}. Those of fairseq-train need --student")


def _most_useful(student: Round, todo: list[Item], count: int) -> list[Item]:
    """The ones that cover the others best."""
    if not 0 < count < len(todo):
        return todo[:count]
    from fairseq_fsic.data.covering import covering_images

    entries = student.data.parts["unpaired"].entries
    ranks = {
        entries[i].name: rank for rank, i in enumerate(covering_images(student.data, 2 * count + 1))
    }
    return sorted(todo, key=lambda item: ranks.get(item.name, len(ranks)))[:count]


class Judging:
    """A judge marks every draft and every caption of the person's, once."""

    def __init__(
        self, project: Project, settings: LearnSettings, address: Address, folders: list[Path]
    ) -> None:
        self.project, self.settings = project, settings
        self.asking = Asking(address, settings, project.store, settings.tutor_requests)
        context = settings.fairseq_flags().get("context")
        self.agreement, self.notes = propose(project, self.asking.address, folders, context)
        self.judge = Judge(self.asking, self.agreement.columns, project.folder / MARKS)

    def plan(self, drafting: list[Item], tutor: Tutoring | None) -> Plan:
        """The `drafting` items get new drafts first. The tutor, or else the judge, rewrites."""
        unmarked = (item for item, claim in self._claims() if not self.judge.has_marked(claim))
        count = len(
            {item.id for item in (*unmarked, *agreed_to(self.project, self.agreement, drafting))}
        )
        name = self.asking.address.name
        steps = [
            PlanStep(
                f"Have {name} judge the captions of {count} images" if count else "",
                self._mark,
                requests=count,
            )
        ]
        if self.settings.rewrite_false:
            writer = tutor.model.author if tutor else name
            summary = f"Have {writer} write the false drafts again, and judge those too: two requests for each"
            steps += [PlanStep(summary, lambda: self._rewrite(tutor)), PlanStep("", self._mark)]
        return Plan(
            self.notes,
            [*steps, PlanStep("", self._say)],
            sends=bool(count) or self.settings.rewrite_false,
        )

    def _claims(self) -> list[tuple[Item, Claim]]:
        items = self.project.store.items(
            "(captioned OR drafted) AND NOT skipped AND NOT missing", order="name"
        )
        root, fields = self.project.photos, self.project.fields
        return [
            (
                item,
                Claim(
                    Entry(
                        item.name,
                        item.id,
                        path=str(root / item.name),
                        digest=item.photo.digest,
                        context=item.context,
                    ),
                    {name: text for name in fields if (text := item.cells[name].text)},
                ),
            )
            for item in agreed_to(self.project, self.agreement, items)
        ]

    def _mark(self) -> None:
        store, pairs = self.project.store, self._claims()
        pairs = [
            (item, claim)
            for item, claim in pairs
            if not self.judge.has_marked(claim)
            or any(item.cells[f].judged != t for f, t in claim.texts.items())
        ]
        kinds = {
            name: kind_of([t for some in self.project.sample(name) for t in some])
            for name in self.project.fields
        }
        for number, found in self.judge.marks([claim for _, claim in pairs], kinds):
            asked, claim = pairs[number]
            with store.transaction():
                for item in store.with_ids([asked.id]):
                    for name, marks in found.items():
                        item.cells[name].judged = claim.texts[name]
                        item.cells[name].marks = [
                            [one.text, one.reason] for one in marks if not one.true
                        ]
                    store.save([item])

    def _rewrite(self, tutoring: Tutoring | None) -> None:
        project = self.project
        tutor = (
            tutoring.tutor
            if tutoring
            else Tutor(project, self.agreement, self.asking, self.settings)
        )
        false = agreed_to(project, tutor.agreement, project.store.items(f"{OPEN} AND trust <= -3"))
        ask_again(project, lambda _, cell: bool(cell.false_parts), [item.id for item in false])
        items = project.store.with_ids(item.id for item in false)
        stale = [
            item for item in items if any(c.stale and c.false_parts for c in item.cells.values())
        ]
        log.info("%d false drafts were written again.", write_drafts(project, stale, tutor))

    def _say(self) -> None:
        cells = [
            cell
            for item, claim in self._claims()
            for name in claim.texts
            if (cell := item.cells[name]).judged == cell.text
        ]
        for whose, own in (
            ("drafts", [c for c in cells if not c.texts]),
            ("captions of yours", [c for c in cells if c.texts]),
        ):
            if own:
                log.info(
                    "The judge finds something false in %d of %d %s.",
                    sum(bool(c.marks) for c in own),
                    len(own),
                    whose,
                )

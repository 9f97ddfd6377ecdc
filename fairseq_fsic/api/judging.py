"""The steps of `learn` in which a judge marks every draft, and every caption of the person's."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_fsic.api.plan import Plan, PlanStep, counted
from fairseq_fsic.project.drafts import agreed_to, ask_again, write_drafts
from fairseq_fsic.project.items import Item
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.settings import LearnSettings
from fairseq_fsic.text.form import kind_of
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.agreement import propose
from fairseq_fsic.tutor.asking import Asking, with_model
from fairseq_fsic.tutor.judge import MARKS, Claim, Judge
from fairseq_fsic.tutor.probing import PROBES
from fairseq_fsic.tutor.tutor import Tutor

if TYPE_CHECKING:
    from fairseq_fsic.api.tutoring import Tutoring

log = logging.getLogger(__name__)


class Judging:
    def __init__(
        self, project: Project, settings: LearnSettings, address: Address, folders: list[Path]
    ) -> None:
        self.project, self.settings, self.address = project, settings, with_model(address)
        context = settings.fairseq_flags().get("context")
        self.agreement, self.notes = propose(project, self.address, folders, context)

    def plan(self, drafting: list[Item], tutoring: "Tutoring | None") -> Plan:
        """The `drafting` items get new drafts first. The tutor, or else the judge, rewrites."""
        project, settings, name = self.project, self.settings, self.address.name
        if tutoring and tutoring.asking.address.is_same(self.address):
            asking = tutoring.asking
        else:
            asking = Asking(self.address, settings, project.store, settings.tutor_requests)
        judge = Judge(asking, self.agreement.columns, project.folder / MARKS)
        unmarked = [item for item, claim in self._claims() if not judge.has_marked(claim)]
        count = len({item.id for item in unmarked + agreed_to(project, self.agreement, drafting)})
        plan = Plan(sends=bool(count) or settings.rewrite_false)
        if plan.sends:
            plan.notes += self.notes
        if count and not asking.habits.sees and not (tutoring and asking is tutoring.asking):
            plan.steps.append(PlanStep(f"Check that {name} can see", judge.check, requests=PROBES))
        summary = f"Have {name} judge the captions of {counted(count, 'image')}" if count else ""
        plan.steps.append(PlanStep(summary, partial(self._mark, judge), requests=count))
        if settings.rewrite_false:
            tutor = tutoring.tutor if tutoring else Tutor(project, self.agreement, asking, settings)
            summary = (
                f"Have {tutor.author} write the false drafts again, and judge those too: "
                "two more requests for each"
            )
            plan.steps.append(PlanStep(summary, partial(self._rewrite, tutor)))
            plan.steps.append(PlanStep("", partial(self._mark, judge)))
        plan.steps.append(PlanStep("", self._say_outcome))
        return plan

    def _claims(self) -> list[tuple[Item, Claim]]:
        project, claims = self.project, []
        fields = project.fields
        written = "(captioned OR drafted) AND NOT skipped AND NOT missing"
        items = agreed_to(project, self.agreement, project.store.items(written, order="name"))
        for item in items:
            (entry,) = project.entries([item])
            texts = {name: item.cells[name].text for name in fields if item.cells[name].text}
            claims.append((item, Claim(entry, texts)))
        return claims

    def _mark(self, judge: Judge) -> None:
        project = self.project
        due = [
            (item, claim)
            for item, claim in self._claims()
            if not judge.has_marked(claim)
            or any(item.cells[name].judged != text for name, text in claim.texts.items())
        ]
        kinds = {}
        for name in project.fields:
            drafts, captions = project.sample(name)
            kinds[name] = kind_of(captions or drafts)
        for number, by_field in judge.marks([claim for _, claim in due], kinds):
            asked, claim = due[number]
            with project.store.transaction():
                for item in project.store.with_ids([asked.id]):  # as it is now
                    for name, marks in by_field.items():
                        cell = item.cells[name]
                        cell.judged = claim.texts[name]
                        cell.marks = [[mark.text, mark.reason] for mark in marks if not mark.true]
                    project.store.save([item])

    def _rewrite(self, tutor: Tutor) -> None:
        project = self.project
        ids = [
            item.id
            for item in agreed_to(project, tutor.agreement, project.store.items(OPEN))
            if any(cell.is_models and cell.false_parts for cell in item.cells.values())
        ]
        ask_again(project, lambda _, cell: bool(cell.false_parts), ids)
        written = write_drafts(project, project.store.with_ids(ids), tutor)
        log.info("%d of %d false drafts were written again.", written, len(ids))

    def _say_outcome(self) -> None:
        cells = [item.cells[name] for item, claim in self._claims() for name in claim.texts]
        judged = [cell for cell in cells if cell.judged == cell.text]
        groups = {
            "drafts": [cell for cell in judged if not cell.texts],
            "captions of yours": [cell for cell in judged if cell.texts],
        }
        for whose, own in groups.items():
            if own:
                false = sum(bool(cell.marks) for cell in own)
                log.info("The judge finds something false in %d of %d %s.", false, len(own), whose)
        if len(judged) < len(cells):
            log.warning("%d texts have no marks. A repeat asks again.", len(cells) - len(judged))

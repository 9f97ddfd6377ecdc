"""A tutor, as a captioner."""

import json
import logging
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from threading import Event, RLock

from fairseq_fsic.captioners.base import Caption, Captioner, Captions, Result, Shown
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Asked
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag
from fairseq_fsic.common.threads import as_finished
from fairseq_fsic.project.items import TUTOR
from fairseq_fsic.project.models import Agreement, Model
from fairseq_fsic.project.project import Project
from fairseq_fsic.settings import Decoding, Limits, Searching
from fairseq_fsic.text.words import clean
from fairseq_fsic.tutor.address import Address, named_address
from fairseq_fsic.tutor.agreement import propose
from fairseq_fsic.tutor.answers import UnusableError, caption_in
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import Message, Question, Reply, TooLargeError, TutorError
from fairseq_fsic.tutor.probing import needs_probing, probe
from fairseq_fsic.tutor.prompt import Prompt, image_part

log = logging.getLogger(__name__)

TRIES, TRIES_FOR_LIMITS = 2, 3  # for an answer that is no caption, and for one that breaks a limit


class Tutor(Captioner):
    project: Project

    def __init__(
        self,
        project: Project,
        agreement: Agreement,
        asking: Asking,
        limits: Limits,
        without: Collection[int] = (),
    ) -> None:
        """The photographs in `without` are no examples."""
        self.project, self.path, self.author = (
            project,
            project.folder,
            f"{asking.address.name} {TUTOR}",
        )
        self.agreement, self.asking, self.limits, self.unseen = agreement, asking, limits, without
        self._turn, self._made_from = RLock(), (-1, "")
        self.rules = self.prompt.rules

    @classmethod
    def of(
        cls,
        project: Project,
        model: Model | None,
        settings: Decoding,
        address: Address | None = None,
    ) -> "Tutor":
        """One of the project's models. An `address` names it for this command only."""
        for name in settings.changed(Searching):
            raise InputError(
                f"{'--no-rerank' if name == 'rerank' else flag(name)} is for a trained model, and "
                f"{project.folder} means its tutor. `fsic models {project.folder}` lists the others"
            )
        agreement = model.tutor if model else None
        if agreement:
            address = address or named_address(project, agreement)
        assert address
        asking = Asking(address, settings, project.store, agreement.parallel if agreement else None)
        if not agreement:
            agreement, notes = propose(
                project, asking.address, [project.locate(f) for f in project.store["folders"]]
            )
            log.info("\n".join(notes))
        return cls(
            project,
            replace(agreement, prompt=settings.prompt or agreement.prompt),
            asking,
            settings,
        )

    def without(self, photos: Collection[int]) -> "Tutor":
        """The same tutor, to be tried on these."""
        return Tutor(self.project, self.agreement, self.asking, self.limits, photos)

    @property
    def prompt(self) -> Prompt:
        """As of now, so that a correction reaches the very next request."""
        project = self.project
        with self._turn:
            now = (project.store.value("SELECT MAX(version) FROM items"), project.instructions())
            if now != self._made_from:
                self._prompt = Prompt(project, self.agreement, self.limits, self.unseen)
                self._made_from, self.rules = now, self._prompt.rules
            return self._prompt

    @property
    def columns(self) -> list[str]:
        return self.agreement.columns

    def probe(self, image: Message) -> None:
        with self._turn:
            if needs_probing(self.asking, self.prompt):
                probe(self.asking, self.prompt, image)

    def fingerprint(self) -> str:
        return digest_of([self.author, self.prompt.system(0, True), self.prompt.notes(True)])

    def write(self, shown: Iterable[Shown], n: int, scores: bool) -> Iterator[tuple[int, Result]]:
        """It gives one caption, however many are asked for."""
        stopped = Event()
        try:
            yield from as_finished(partial(self._result, stopped), shown, self.asking.chat.parallel)
        finally:
            stopped.set()

    def _result(self, stopped: Event, shown: Shown) -> Result:
        picture, context = shown
        try:
            return self._captions(image_part(picture), Asked.of(context), stopped)
        except TutorError:
            raise
        except InputError as error:
            name = str(picture) if isinstance(picture, str | Path) else ""
            return error if str(error).startswith(name) else InputError(f"{name}: {error}")

    def _captions(self, image: Message, context: Asked, stopped: Event) -> Captions:
        habits, store = self.asking.habits, self.project.store
        self.probe(image)
        prompt, shown = self.prompt, habits.shown
        question = prompt.question(image, context, habits)
        key = digest_of([self.asking.address.place, self.asking.address.model, question])
        if kept := store.value("SELECT answer FROM answers WHERE request = ?", key):
            return Captions({field: [Caption(*own[:4])] for field, own in json.loads(kept).items()})
        try:
            found = self._conversation(prompt, question, context, stopped)
        except TooLargeError:
            if not shown:
                raise
            habits.shown = min(habits.shown, shown - 1)
            return self._captions(image, context, stopped)
        if not found.problem:  # only good answers are kept
            answer = {
                field: list(asdict(own[0]).values())[:4] for field, own in found.fields.items()
            }
            store.query("REPLACE INTO answers VALUES (?, ?)", key, json.dumps(answer))
        return found

    def _conversation(
        self, prompt: Prompt, question: Question, context: Asked, stopped: Event
    ) -> Captions:
        """Ask until each field has a caption within the limits, telling the tutor what was wrong."""
        wanted = [field for field in prompt.fields if field not in context.filled]
        good, over, failures, read = dict[str, Caption](), dict[str, Caption](), 0, 0
        for _ in range(TRIES_FOR_LIMITS):
            reply, faults = self.asking.ask(question, stopped), dict[str, UnusableError]()
            read += reply.tokens_in
            for field in (field for field in wanted if field not in good):
                name, rules = field or "caption", prompt.rules[field]
                try:
                    said = self._texts(prompt, reply)[field]
                    text = caption_in(said, rules, prompt.texts[field], prompt.facts(context))
                except UnusableError as error:
                    faults[field] = error
                    continue
                if broken := rules.broken(text):
                    over[field] = _scored(text, said, reply)
                    reason = f"the tutor's {name} broke a limit: {broken}"
                    faults[field] = UnusableError(reason, f"Write the {name} anew, as {broken}.")
                else:
                    good[field] = _scored(text, said, reply)
            failures += not faults.keys() <= over.keys()
            if not faults or failures == TRIES:
                break
            question = _with_advice(question, reply, [one.advice for one in faults.values()])
        for field in over.keys() - good.keys():  # whole tags or sentences may go, but no word
            text = prompt.rules[field].shortened(over[field].text)
            if not prompt.rules[field].broken(text):
                good[field] = replace(over[field], text=text)
        problem = next((str(faults[field]) for field in wanted if field not in good), "")
        if not good:
            raise InputError(problem)
        return Captions(
            {field: [good[field]] if field in good else [] for field in wanted}, problem, read
        )

    def _texts(self, prompt: Prompt, reply: Reply) -> dict[str, str]:
        if reply.end == "length":
            raise UnusableError(
                "the tutor's answer was cut off", "Answer briefly, as the examples do."
            )
        if not reply.text:
            raise UnusableError("the tutor's answer was empty", "Write it.")
        texts = prompt.format.read(reply.text)
        if texts is None and not self.asking.habits.gives_json:
            texts = prompt.format.read_plainly(reply.text)
        if texts is None:
            said = f"the tutor gave no caption, but said: {clean(reply.text)[:200]}"
            raise UnusableError(said, "Answer in the form that was asked for, with nothing else.")
        return texts


def _with_advice(question: Question, reply: Reply, advice: list[str]) -> Question:
    said = {"role": "assistant", "content": reply.text[: 4 * question.limit] or "(nothing)"}
    told = {"role": "user", "content": " ".join(dict.fromkeys(advice))}
    return question._replace(messages=[*question.messages, said, told])


def _scored(text: str, said: str, reply: Reply) -> Caption:
    """By the tokens of that field, if the server gives their probabilities."""
    whole = "".join(token for token, _ in reply.tokens)
    lines = [json.dumps(line, ensure_ascii=False)[1:-1] for line in said.strip().split("\n")]
    start, end = whole.rfind(lines[0]), whole.rfind(lines[-1]) + len(lines[-1])
    if not 0 <= start < end:
        start, end = 0, len(whole)
    ends = accumulate(len(token) for token, _ in reply.tokens)
    own = [
        p
        for (token, p), at in zip(reply.tokens, ends, strict=True)
        if start < at < end + len(token)
    ]
    if not any(own):
        return Caption(text)
    return Caption(text, sum(own), confidence=math.exp(fmean(own)))

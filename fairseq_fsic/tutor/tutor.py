"""A tutor, as a captioner."""

import json
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, RLock

from fairseq_fsic.captioners.base import Caption, Captioner, Captions, Result, Shown
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.entries import Asked, Context, Entry
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag
from fairseq_fsic.common.threads import as_finished
from fairseq_fsic.project.items import TUTOR
from fairseq_fsic.project.models import Agreement, Model
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.images import Picture, bytes_digest, file_digest
from fairseq_fsic.settings import Decoding, Limits, Searching
from fairseq_fsic.tutor.address import Address, named_address
from fairseq_fsic.tutor.agreement import propose
from fairseq_fsic.tutor.asking import Asking, with_model
from fairseq_fsic.tutor.chat import (
    Habits,
    Message,
    Question,
    Reply,
    TooLargeError,
    TutorError,
    image_part,
)
from fairseq_fsic.tutor.conversation import Conversation
from fairseq_fsic.tutor.probing import needs_probing, probe, watch_tokens
from fairseq_fsic.tutor.prompt import Prompt

log = logging.getLogger(__name__)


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
        self.project, self.path = project, project.folder
        self.author = f"{asking.address.name} {TUTOR}"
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
        if name := next(iter(settings.changed(Searching)), None):
            raise InputError(
                f"{'--no-rerank' if name == 'rerank' else flag(name)} is for a trained model, and "
                f"{project.folder} means its tutor. `fsic models {project.folder}` lists the others"
            )
        if address:
            address = with_model(address)
            model = project.tutor_at(address)
        if model and model.tutor:
            agreement = model.tutor
            address = address or named_address(project, agreement)
            settings = replace(settings, **model.limits | settings.changed(Limits))
        else:
            assert address
            folders = [project.locate(place) for place in project.store["folders"]]
            agreement, notes = propose(project, address, folders)
            log.info("\n".join(notes))
        asking = Asking(address, settings, project.store, agreement.parallel)
        agreement = replace(agreement, prompt=settings.prompt or agreement.prompt)
        return cls(project, agreement, asking, settings)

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

    def fingerprint(self) -> str:
        return digest_of([self.author, self.prompt.prefix().digest])

    def probe(self, stopped: Event | None = None) -> None:
        """Unless its habits are known."""
        with self._turn:
            if needs_probing(self.asking.habits, prompt := self.prompt):
                probe(self.asking, prompt, stopped or Event())

    def requests_for(self, images: Collection[Entry]) -> int:
        """How many of these images have no kept answer."""
        prompt, habits = self.prompt, self.asking.habits
        if needs_probing(habits, prompt):
            return len(images)
        with self.project.store.reading():
            return sum(
                not (one.digest and self._kept(self._key(prompt, habits, one.digest, one.context)))
                for one in images
            )

    def write(self, shown: Iterable[Shown], n: int, scores: bool) -> Iterator[tuple[int, Result]]:
        """It gives one caption, however many are asked for."""
        stopped = Event()
        result = partial(self._result, stopped)
        try:
            if self.asking.address.is_url:
                yield from as_finished(result, shown, self.asking.chat.parallel)
            else:  # torch must not be running in another thread when Ctrl-C ends the process
                yield from enumerate(map(result, shown))
        finally:
            stopped.set()

    def _result(self, stopped: Event, shown: Shown) -> Result:
        picture, context = shown
        try:
            image = image_part(picture)
            return self._captions(image, _digest(picture, image), Asked.of(context), stopped)
        except TutorError:
            raise
        except InputError as error:
            name = str(picture) if isinstance(picture, str | Path) else ""
            return error if str(error).startswith(name) else InputError(f"{name}: {error}")

    def _captions(self, image: Message, digest: str, context: Asked, stopped: Event) -> Captions:
        self.probe(stopped)
        prompt, habits = self.prompt, replace(self.asking.habits)
        if kept := self._kept(self._key(prompt, habits, digest, context)):
            return kept
        while True:
            conversation = Conversation(prompt, context, self.asking.habits)
            try:
                question = prompt.question(image, context, habits)
                found = conversation.captions(question, partial(self._ask, stopped))
                break
            except TooLargeError:
                if not habits.shown:
                    raise
                habits.shown = max(0, min(habits.shown, len(prompt.pictured)) - 1)
        self.asking.habits.shown = min(self.asking.habits.shown, habits.shown)
        self.asking.remember()
        if not found.problem:
            self._keep(self._key(prompt, habits, digest, context), found)
        return found

    def _ask(self, stopped: Event, question: Question) -> Reply:
        reply = self.asking.ask(question, stopped)
        with self._turn:  # an answer of a model that has stopped seeing must not be taken
            watch_tokens(self.asking.habits, reply)
            self.asking.remember()
            self.probe(stopped)
        return reply

    def _key(self, prompt: Prompt, habits: Habits, digest: str, context: Context) -> str:
        address, request = self.asking.address, prompt.request(context, habits.gives_json)
        return digest_of(
            [address.place, address.model, prompt.prefix(habits).digest, digest, request]
        )

    def _kept(self, key: str) -> Captions | None:
        if kept := self.project.store.value("SELECT answer FROM answers WHERE request = ?", key):
            return Captions({field: [Caption(**own)] for field, own in json.loads(kept).items()})
        return None

    def _keep(self, key: str, good: Captions) -> None:
        names = ("text", "log_probability", "confidence")
        answer = {
            field: {name: getattr(caption, name) for name in names}
            for field, (caption,) in good.fields.items()
        }
        with suppress(InputError):  # the project is read-only
            self.project.store.query("REPLACE INTO answers VALUES (?, ?)", key, json.dumps(answer))


def _digest(picture: Picture, image: Message) -> str:
    """Of a file as a project knows it, so that a plan can tell which answers are kept."""
    if isinstance(picture, str | Path):
        with suppress(OSError):
            return file_digest(Path(picture))
    return bytes_digest(picture) if isinstance(picture, bytes) else digest_of(image)

"""A tutor, as a captioner."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.threads import ahead
from fairseq_fsic.data.context import choose_columns, require_columns
from fairseq_fsic.project.captioning import BaseCaptioner, Caption, Context
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import OPEN
from fairseq_fsic.ranking.rules import Rules
from fairseq_fsic.readers.images import Picture
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.answers import UnusableError, caption_in
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import Message, TooLargeError, TutorError
from fairseq_fsic.tutor.requests import Requests, image_part

log = logging.getLogger(__name__)

EXAMPLES = "caption NOT NULL AND COALESCE(split, 'train') = 'train'"


class Tutor(BaseCaptioner):
    project: Project

    def __init__(
        self,
        project: Project,
        asking: Asking,
        without: Collection[str] = (),
        prompt: str | None = None,
        max_words: int | None = None,
        starts_with: str = "",
        avoid: str | Sequence[str] = (),
    ) -> None:
        """The images named in `without` are no examples."""
        self.project, self.path, self.asking = project, project.folder, asking
        pairs = [item for item in project.store.items(EXAMPLES) if item.name not in without]
        asked = project.store.fact("asked", {})
        entries = project.entries(pairs)
        others = project.entries(project.store.items(OPEN, order="place LIMIT 1000"))
        if asked.get("context") is not None:
            self.unread, columns = {}, require_columns(asked["context"], entries + others)
        else:
            self.unread = choose_columns(entries, others)
            columns = [column for column, why in self.unread.items() if not why]
        avoided = Rules.listed(avoid)
        wishes = [
            self.project.instructions(),
            prompt or asked.get("prompt"),
            max_words and f"Write at most {max_words} words.",
            starts_with and f"Start with {starts_with!r}.",
            avoided and f"Never write: {', '.join(avoided)}.",
        ]
        text = "\n".join(str(wish) for wish in wishes if wish)
        self.requests = Requests(
            pairs, self.project.photos, columns, text, asked.get("keep-form") != "off"
        )
        self.rules = Rules(self.requests.form, max_words, starts_with, avoided)
        self._shown: int | None = None
        self._turn = threading.Lock()

    @classmethod
    def of(
        cls, project: Project, address: Address | None, device: str | None = None, **options: Any
    ) -> "Tutor":
        """With no address, the one that the project remembers."""
        precision, steering = options.pop("precision", "auto"), {}
        for name, value in options.items():
            if name in ("prompt", "max_words", "starts_with", "avoid"):
                steering[name] = value
            elif not value if name == "rerank" else value:
                raise InputError(
                    f"{name} is for a trained model, and {project.folder} means its tutor. "
                    f"Its model is {project.folder / 'run'}"
                )
        if not (known := address or Address.of(project)):
            raise InputError(f"{project.folder}: has no tutor. Name one with --tutor")
        asking = Asking(
            known, project.store, project.store.fact("asked", {}).get("parallel"), device, precision
        )
        if address:
            asking.address.remember(project)
        return cls(project, asking, **steering)

    @property
    def author(self) -> str:
        return self.asking.address.author

    @property
    def columns(self) -> list[str]:
        return self.requests.columns

    @property
    def shown(self) -> int:
        """Examples that go with their images."""
        with self._turn:
            if self._shown is None:
                self._shown = self.asking.examples_that_fit(self.requests)
                if self._shown < len(self.requests.pictured) and not self.asking.used["warned"]:
                    self.asking.used["warned"] = 1
                    log.warning(
                        "The server keeps only so much of a request, so %d examples go with their "
                        "images, and the others as text. A larger context would let it see more.",
                        self._shown,
                    )
            return self._shown

    def fingerprint(self) -> str:
        return digest_of([self.author, self.requests.system(0), repr(self.rules)])

    def export(self, *arguments: Any, **more: Any) -> None:
        raise InputError(
            "a tutor cannot be exported. `fsic learn --student` trains a model that can"
        )

    def stream(
        self,
        images: Iterable[Picture],
        n: int = 1,
        agreement: bool = True,
        context: Iterable[Context] = (),
        unfamiliar: bool = True,
    ) -> Iterator[list[Caption] | InputError]:
        """It gives one caption, however many are asked for."""
        shown, count = (
            zip(images, chain(context, repeat({})), strict=False),
            self.asking.chat.parallel,
        )
        return ahead(self._answer, shown, 2 * count, count)

    def _answer(self, shown: tuple[Picture, Context]) -> list[Caption] | InputError:
        try:
            image, context = image_part(shown[0]), self.context_of(*shown)
            return [Caption(self._caption(image, context, self.shown), 0.0, None)]
        except TutorError:
            raise
        except InputError as error:
            name = str(shown[0]) if isinstance(shown[0], str | Path) else ""
            return error if str(error).startswith(name) else InputError(f"{name}: {error}")

    def _caption(self, image: Message, context: Context, shown: int) -> str:
        requests = self.requests
        messages, limit = requests.messages(image, context, shown), 6 * requests.longest + 100
        try:
            return self._checked(messages, limit)
        except TooLargeError:
            if not shown:
                raise
            return self._caption(image, context, shown - 1)
        except UnusableError as error:
            if not error.advice:
                raise
            messages[-1]["content"][0]["text"] += f" {error.advice}"
            return self._checked(messages, limit)

    def _checked(self, messages: list[Message], limit: int) -> str:
        reply = self.asking.ask(messages, limit)
        return caption_in(reply, self.rules, self.requests.texts, self.requests.longest)

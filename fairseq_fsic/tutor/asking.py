"""A connection to a tutor or a judge, with what it has cost and what is known of its habits."""

import json
import re
import time
from collections import Counter
from dataclasses import asdict, replace
from threading import Event, Lock

from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.project.store import Store
from fairseq_fsic.settings import Hardware
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.chat import (
    Chat,
    Habits,
    Question,
    RefusedError,
    Reply,
    TooLargeError,
    TutorError,
)
from fairseq_fsic.tutor.server import Server

PARALLEL = 8  # requests at a time
THINKING, LEAST_THINKING = 8000, 1000  # more tokens, for a model that reasons anyway
MOST_FAILURES = 10  # in a row
WARMING = 5  # seconds that the first request is ahead at most, so that its prefix gets cached
_THOUGHT_ENDS = re.compile(
    r"</(\w+:)?(think|thinking|thought|reasoning)>|\[/THINK\]|◁/think▷|<channel\|>"
)
_THOUGHT_BEGINS = re.compile(
    r"<(\w+:)?(think|thinking|thought|reasoning)>|\[THINK\]|◁think▷|<\|channel>|^Thinking Process"
)
_MARKERS = re.compile(r"<\|\w+\|>|<end_of_\w+>|</?answer>|</s>")


class Asking:
    def __init__(
        self,
        address: Address,
        hardware: Hardware,
        store: Store | None = None,
        parallel: int | None = None,
    ) -> None:
        """It sends nothing of the user's yet. Its habits are kept in `store`."""
        if address.is_url and not address.model:
            address = replace(address, model=_only_model(address))
        self.address, self.store, self.used = address, store, Counter[str]()
        self._name = f"{address.model} {address.place}"
        self._kept = store and store.value(
            "SELECT habits FROM servers WHERE address = ?", self._name
        )
        self.habits = Habits(**json.loads(self._kept or "{}"))
        self.chat: Chat
        if address.is_url:
            self.chat = Server(address, parallel or PARALLEL, self.habits)
        else:
            require_torch(f"A {address.flag[2:]} that runs in this process")
            from fairseq_fsic.tutor.local import LocalModel

            self.chat = LocalModel(address.place, hardware)
        self._failures, self._turn, self._first, self._warm = 0, Lock(), Lock(), Event()

    def ask(self, question: Question, stopped: Event | None = None) -> Reply:
        """Without any reasoning in its text."""
        stopped = stopped or Event()
        reply = self._with_room(question, self.habits.thinking, stopped)
        # Its tokens have gone somewhere else, or else nobody knows yet whether it thinks.
        may_think = len(reply.text) < question.limit or self.habits.offered is None
        if reply.end == "length" and not self.habits.thinking and may_think:
            reply = self._with_room(question, THINKING, stopped)
        self.remember()
        return reply

    def count(self, question: Question) -> Reply:
        """For its tokens alone."""
        return self._sent(question, Event())

    def remember(self) -> None:
        if self.store and (habits := json.dumps(asdict(self.habits))) != self._kept:
            self.store.query("REPLACE INTO servers VALUES (?, ?)", self._name, habits)
            self._kept = habits

    def cost(self) -> str:
        used = self.used
        return f"{used['requests']} requests, with {used['tokens_in']} tokens in and {used['tokens_out']} out"

    def _with_room(self, question: Question, thinking: int, stopped: Event) -> Reply:
        try:
            reply = self._sent(question._replace(limit=question.limit + thinking), stopped)
        except TooLargeError:  # some servers count the answer's limit against their context
            if thinking <= LEAST_THINKING:
                raise
            return self._with_room(question, thinking // 2, stopped)
        if thinking and reply.end == "stop":
            self.habits.thinking = thinking
        return reply._replace(text=without_thought(reply.text))

    def _sent(self, question: Question, stopped: Event) -> Reply:
        is_first = self._first.acquire(blocking=False)
        if not is_first:
            self._warm.wait(WARMING)
        began = time.monotonic()
        try:
            reply = self.chat.ask(question, stopped)
        except (TutorError, TooLargeError, RefusedError):
            raise
        except InputError as error:
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                raise TutorError(
                    f"{MOST_FAILURES} requests in a row failed. The last: {error}"
                ) from None
            raise
        finally:
            self._warm.set()
        with self._turn:
            if is_first or self.habits.offered is None:
                self.habits.seconds = max(
                    self.habits.seconds, round(time.monotonic() - began, 1), 0.1
                )
            self._failures = 0
            self.used.update(requests=1, tokens_in=reply.tokens_in, tokens_out=reply.tokens_out)
        return reply


def without_thought(text: str) -> str:
    """And without a model's own markers."""
    text = text[max((end.end() for end in _THOUGHT_ENDS.finditer(text)), default=0) :].strip()
    return "" if _THOUGHT_BEGINS.search(text) else _MARKERS.sub("", text).strip()


def _only_model(address: Address) -> str:
    names = Server(address, 1, Habits()).models()
    if not names:
        raise InputError(f"{address.place} has no model. With Ollama, `ollama pull` gets one")
    if names[1:]:
        listed = ", ".join(names[:30])
        raise InputError(f"choose one of the server's models with {address.flag}-model: {listed}")
    return names[0]

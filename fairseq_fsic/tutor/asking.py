"""A connection to a tutor or a judge, with what it has cost and what is known of its habits."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from threading import Event, Lock

from fairseq_fsic.common.errors import InputError, require_torch
from fairseq_fsic.project.store import Store
from fairseq_fsic.settings import Hardware
from fairseq_fsic.text.form import is_json
from fairseq_fsic.text.words import repeats
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.chat import (
    Chat,
    Habits,
    Question,
    RefusedError,
    Reply,
    SuspectError,
    TooLargeError,
    TutorError,
    control_question,
)
from fairseq_fsic.tutor.server import Server

PARALLEL = 8  # requests at a time
THINKING, LEAST_THINKING = 8000, 1000  # more tokens, for a model that reasons anyway
MOST_FAILURES = 10  # in a row, before the server is suspected
WARMING = 5  # seconds that the first request is ahead at most, so that its prefix gets cached
LOOPING = 8  # times the same three words, in an answer that more tokens would not end
_THOUGHT = r"(\w+:)?(think|thinking|thought|thoughts|reasoning|analysis)"
_THOUGHT_ENDS = re.compile(
    rf"</{_THOUGHT}>|\[/THINK\]|◁/think▷|<channel\|>|<\|end_of_thought\|>|<\|END_THINKING\|>"
    r"|<\|channel\|>final<\|message\|>"
)
_THOUGHT_BEGINS = re.compile(
    rf"<{_THOUGHT}>|\[THINK\]|◁think▷|<\|channel\|?>|<\|begin_of_thought\|>|<\|START_THINKING\|>"
    r"|^Thinking Process"
)
_MARKERS = re.compile(r"<[|｜][\w▁]+[|｜]>|<(start|end)_of_\w+>|</?answer>|</?s>|<eos>|<turn\|>")


class Asking:
    def __init__(
        self,
        address: Address,
        hardware: Hardware,
        store: Store | None = None,
        parallel: int | None = None,
    ) -> None:
        """It sends nothing of the user's yet. Its habits are kept in `store`."""
        self.address, self.store = with_model(address), store
        self.used = Counter[str]()
        self._name = _name_of(self.address.place, self.address.model)
        known = "SELECT habits FROM servers WHERE address = ?"
        self._kept = store.value(known, self._name) if store else None
        self.habits = Habits(**json.loads(self._kept or "{}"))
        self.chat: Chat
        if address.is_url:
            self.chat = Server(self.address, parallel or PARALLEL, self.habits)
        else:
            require_torch(f"A {address.flag[2:]} that runs in this process")
            from fairseq_fsic.tutor.local import LocalModel

            self.chat = LocalModel(address.place, hardware)
        self._failures = 0
        self._counting, self._controlling = Lock(), Lock()
        self._first, self._warm = Lock(), Event()

    def ask(self, question: Question, stopped: Event | None = None) -> Reply:
        """Without any reasoning in its text."""
        stopped = stopped or Event()
        reply = self.ask_once(question, stopped)
        if reply.end == "length" and not self.habits.thinking and _may_think(reply, question):
            with suppress(TooLargeError):
                reply = self._with_room(question, THINKING, stopped)
        self.remember()
        return reply

    def ask_once(self, question: Question, stopped: Event) -> Reply:
        """An answer that is cut off gets no more room."""
        return self._with_room(question, self.habits.thinking, stopped)

    def remember(self) -> None:
        if self.store and (habits := json.dumps(asdict(self.habits))) != self._kept:
            with suppress(InputError):  # the project is read-only
                self.store.query("REPLACE INTO servers VALUES (?, ?)", self._name, habits)
            self._kept = habits

    def cost(self) -> str:
        used = self.used
        tokens = f", with {used['tokens_in']} tokens in and {used['tokens_out']} out"
        return f"{used['requests']} requests{tokens if used['tokens_in'] else ''}"

    def _with_room(self, question: Question, thinking: int, stopped: Event) -> Reply:
        try:
            reply = self._checked(question._replace(limit=question.limit + thinking), stopped)
        except TooLargeError:  # some servers count the answer's limit against their context
            if thinking <= LEAST_THINKING:
                raise
            return self._with_room(question, thinking // 2, stopped)
        if thinking and reply.end == "stop":
            self.habits.thinking = thinking
        # A record has no reasoning around it, whatever its texts hold.
        if is_json(reply.text) or (reply.end == "length" and reply.text.startswith("{")):
            return reply
        return reply._replace(text=without_thought(reply.text))

    def _checked(self, question: Question, stopped: Event) -> Reply:
        """If a failure may be the server's, a question about a drawing settles that."""
        try:
            return self._sent(question, stopped)
        except (TutorError, TooLargeError, RefusedError):
            raise
        except InputError as error:
            with self._controlling:
                self._failures += 1
                if isinstance(error, SuspectError) or self._failures >= MOST_FAILURES:
                    self._control(stopped)
            raise

    def _control(self, stopped: Event) -> None:
        try:
            self._sent(control_question(), stopped)
        except SuspectError as error:
            raise TutorError(f"{error}. {error.advice}") from None
        except TutorError:
            raise
        except InputError as error:
            raise TutorError(f"every request fails. The last: {error}") from None

    def _sent(self, question: Question, stopped: Event) -> Reply:
        if not self._first.acquire(blocking=False):
            self._warm.wait(WARMING)
        try:
            reply = self.chat.ask(question, stopped)
        finally:
            self._warm.set()
        with self._counting:
            self._failures = 0
            self.used.update(requests=1, tokens_in=reply.tokens_in, tokens_out=reply.tokens_out)
        return reply


def with_model(address: Address) -> Address:
    """A server that has only one model need not be given its name."""
    if address.model or not address.is_url:
        return address
    names = Server(address, 1, Habits()).models()
    if not names:
        raise InputError(f"{address.place} has no model. With Ollama, `ollama pull` gets one")
    if len(names) > 1:
        listed = ", ".join(names[:30])
        raise InputError(f"choose one of the server's models with {address.flag}-model: {listed}")
    return replace(address, model=names[0])


def forget_habits(store: Store, place: str, model: str) -> None:
    store.query("DELETE FROM servers WHERE address = ?", _name_of(place, model))


def without_thought(text: str) -> str:
    """And without a model's own markers."""
    start = max((found.end() for found in _THOUGHT_ENDS.finditer(text)), default=0)
    answer = text[start:].strip()
    return "" if _THOUGHT_BEGINS.search(answer) else _MARKERS.sub("", answer).strip()


def _may_think(cut: Reply, question: Question) -> bool:
    """Its tokens have gone where we cannot see them, or into reasoning with no opening tag."""
    if len(cut.text) < question.limit:
        return True
    return not cut.text.startswith("{") and repeats(cut.text) < LOOPING


def _name_of(place: str, model: str) -> str:
    return f"{model} {place}"

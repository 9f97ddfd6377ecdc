"""Asking an OpenAI-compatible server, in whichever way it takes, until it answers or cannot."""

import logging
import re
import time
from collections.abc import Collection
from contextlib import suppress
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import httpx2

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.chat import (
    Habits,
    Message,
    Question,
    Reply,
    StoppedError,
    SuspectError,
    TutorError,
)
from fairseq_fsic.tutor.completions import reply_in
from fairseq_fsic.tutor.failures import (
    BadRequestError,
    PassingError,
    QuotaError,
    StalledError,
    UnreachableError,
    error_in,
    failure_of,
    status_in,
    words_of,
)

log = logging.getLogger(__name__)

LONGEST_WAIT = 600  # seconds that a server may ask for
LEAST_PATIENCE, MOST_PATIENCE = 60, 600  # seconds for an answer
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# How a complaint names each option that a server may not have.
_OPTIONS = {
    "max_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "reasoning_effort": "reasoning|think",
    "logprobs": "logprobs",
    "response_format": "response.?format|json.?(schema|mode)|structured output|guided|grammar",
    "cache_mark": "prompt_cache_breakpoint|cache_control",
}
_EXTRAS = ("logprobs", "reasoning_effort", "cache_mark", "response_format")  # least needed first
_RAN_OUT = re.compile("(?i)output limit was reached|could not finish the message")


class _OptionError(InputError):
    """The server does not have an option, which is left out from now on."""


class Server:
    def __init__(self, address: Address, parallel: int, habits: Habits) -> None:
        self.address, self.parallel, self.habits = address, parallel, habits
        self._key = address.key()
        self._answered = 0
        self._in_flight: set[object] = set()
        self._has_waited = False
        is_local = urlsplit(address.place).hostname in LOOPBACK_NAMES
        try:
            # A redirect would take the images to another host, and loopback needs no proxy.
            self._client = httpx2.Client(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                follow_redirects=False,
                trust_env=not is_local,
                limits=httpx2.Limits(max_connections=None),
            )
        except (ImportError, ValueError, httpx2.InvalidURL) as error:
            cause = "pip install socksio" if isinstance(error, ImportError) else "check its address"
            raise TutorError(f"cannot use the proxy that the environment names: {cause}") from None

    def models(self) -> list[str]:
        listed = self._call("models", None, LEAST_PATIENCE).get("data")
        if not isinstance(listed, list):  # as from an Ollama with no model
            return []
        return [str(one["id"]) for one in listed if isinstance(one, dict) and "id" in one]

    def ask(self, question: Question, stopped: Event) -> Reply:
        try:
            return self._persistently(question, (), stopped)
        except BadRequestError:
            if self._answered or self.habits.offered is not None:
                raise
            # A new server may lack an option, and not say which.
            sent = self._options(question, ())
            extras = [name for name in _EXTRAS if name in sent]
            for count in range(1, len(extras) + 1):
                with suppress(BadRequestError):
                    reply = self._persistently(question, extras[:count], stopped)
                    self.habits.refused += extras[:count]
                    return reply
            raise

    def _persistently(self, question: Question, without: Collection[str], stopped: Event) -> Reply:
        tries, answered = 0, self._answered
        while not stopped.is_set():
            try:
                return self._once(question, self._options(question, without), is_retry=tries > 0)
            except _OptionError:
                continue
            except PassingError as error:
                if isinstance(error, QuotaError) and self._answered > answered:
                    tries, answered = min(tries, 2), self._answered  # others have used it up
                stopped.wait(self._wait_after(error, tries))
                tries += 1
        raise StoppedError("the job was stopped")

    def _wait_after(self, error: PassingError, tries: int) -> float:
        """In seconds. It raises if there is no use in waiting."""
        is_spent = tries >= len(error.waits)
        if isinstance(error, UnreachableError) and (is_spent or not self._answered):
            raise TutorError(str(error)) from None
        if is_spent and isinstance(error, QuotaError):
            raise SuspectError(str(error), "Repeat the command once the quota is renewed") from None
        if is_spent:
            raise InputError(str(error)) from None
        wait = error.waits[tries] if error.asked is None else error.asked
        if wait > LONGEST_WAIT:
            raise TutorError(f"{error}. It asks to wait {in_words(wait)}") from None
        if wait > 5 and not self._has_waited:
            self._has_waited = True
            log.warning("%s. Waiting for it.", error)
        return wait

    def _options(self, question: Question, without: Collection[str]) -> dict[str, Any]:
        refused = {*self.habits.refused, *without}
        limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        options: dict[str, Any] = {
            limit: question.limit,
            "temperature": 0,
            "reasoning_effort": self.habits.effort,
            "logprobs": True,
        }
        if question.schema:
            schema = {"name": "answer", "strict": True, "schema": question.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if mark := _cache_mark(self.address.model):
            options["cache_mark"] = mark
        return {name: value for name, value in options.items() if name not in refused}

    def _once(self, question: Question, options: dict[str, Any], is_retry: bool) -> Reply:
        habits, began, ticket = self.habits, time.monotonic(), object()
        body: Message = options | {"model": self.address.model}
        mark = body.pop("cache_mark", {})
        body["messages"] = [_marked(message, mark) for message in question.messages]
        # A server may take its requests one at a time.
        ahead = len(self._in_flight)
        each = min(3 * habits.seconds or MOST_PATIENCE, MOST_PATIENCE)
        patience = max(LEAST_PATIENCE, each * (ahead + 1))
        self._in_flight.add(ticket)
        try:
            found = self._call("chat/completions", body, patience * (2 if is_retry else 1), options)
        finally:
            self._in_flight.remove(ticket)
        try:
            reply = reply_in(found)
        except InputError as error:
            raise type(error)(self._without_key(str(error))) from None
        self._answered += 1
        if not ahead:
            habits.seconds = max(habits.seconds, round(time.monotonic() - began), 1)
        return reply._replace(text=self._without_key(reply.text))

    def _call(
        self, path: str, body: Message | None, patience: float, options: Message | None = None
    ) -> dict[str, Any]:
        response = self._response(path, body, patience)
        found: Any = response.text
        with suppress(ValueError, RecursionError):
            found = response.json()
        if isinstance(found, list) and found:  # as Gemini sends an error
            found = found[0]
        status, error = response.status_code, error_in(found)
        if status == 200 and error is None:
            return found
        status = status_in(error) if status == 200 else status
        error = found if error is None else error
        details = str(error)[:5000]
        if _RAN_OUT.search(details):  # while it was thinking
            return {"choices": [{"finish_reason": "length"}]}
        said = self._without_key(f"{self.address.place} answered {status}: {words_of(error)}")
        failure = failure_of(status, said, details, response.headers, self.address.flag)
        may_be_option = status in (403, 500, 501) or isinstance(failure, BadRequestError)
        is_verdict = not isinstance(failure, BadRequestError | PassingError | SuspectError)
        if may_be_option and not is_verdict and self._drop_option(details, options or {}):
            raise _OptionError(said)
        raise failure

    def _response(self, path: str, body: Message | None, patience: float) -> httpx2.Response:
        place, timeout = self.address.place, httpx2.Timeout(patience, connect=15)
        try:
            method = "POST" if body else "GET"
            return self._client.request(method, f"{place}/{path}", json=body, timeout=timeout)
        except httpx2.ReadTimeout:
            raise StalledError(f"{place} gave no answer in {in_words(patience)}") from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            cause = self._without_key(str(error))
            raise UnreachableError(
                f"cannot reach {place}: {cause}. Is the server running?"
            ) from None
        except httpx2.HTTPError as error:
            raise PassingError(f"{place} broke off: {self._without_key(str(error))}") from None

    def _drop_option(self, complaint: str, sent: dict[str, Any]) -> bool:
        """False if it is about none that was sent."""
        named = (name for name in _OPTIONS if re.search(_OPTIONS[name], complaint, re.IGNORECASE))
        if not (name := next((name for name in named if name in sent), None)):
            return False
        efforts = [one for one in ("minimal", "low") if re.search(rf"\b{one}\b", complaint)]
        if name == "reasoning_effort" and sent[name] == "none" and efforts:
            self.habits.effort = efforts[0]
        elif name not in self.habits.refused:
            self.habits.refused.append(name)
        return True

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[the key]") if len(self._key) > 7 else text


def _cache_mark(model: str) -> dict[str, Any]:
    """These providers keep a prefix only up to a mark. Azure spells 3.5 as 35."""
    if (version := re.search(r"gpt-(\d+(\.\d+)?)", model)) and 5.6 <= float(version[1]) < 35:
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return {"cache_control": {"type": "ephemeral"}} if "claude" in model else {}


def _marked(message: Message, mark: dict[str, Any]) -> Message:
    """A part with `ends_prefix` gets the provider's mark in its place."""
    if isinstance(message["content"], str):
        return message
    parts = [dict(part) for part in message["content"]]
    for part in parts:
        if part.pop("ends_prefix", False):
            part.update(mark)
    return message | {"content": parts}

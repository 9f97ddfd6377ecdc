"""Asking an OpenAI-compatible server, in whichever way it takes, until it answers or cannot."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import in_words
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.chat import (
    Habits,
    Message,
    Question,
    RefusedError,
    Reply,
    TooLargeError,
    TutorError,
)

# Seconds between tries: after a failure of the server's, and for a quota, which a minute renews.
WAITS, QUOTA_WAITS, LONGEST_WAIT = (0.5, 1, 2, 4), (1, 2, 4, 8, 15, 20, 20), 600
LEAST_PATIENCE, MOST_PATIENCE = 60, 600  # seconds for an answer
# How a complaint names each option that a server may not have.
_OPTIONS = {
    "max_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "reasoning_effort": "reasoning|think",
    "logprobs": "logprobs",
    "response_format": "response.?format|json.?schema|structured output|guided|grammar",
    "cache_mark": "prompt_cache_breakpoint|cache_control",
}
_NO_IMAGES = "mmproj|(not support|unsupported).{0,40}(image|vision|multimodal)|image input is not"
_BAD_IMAGE = "image.{0,20}(format|type|size)"
_TOO_MUCH = r"at most \d+ image|too many images|one image|context (length|size|window)|too long"
_RAN_OUT = "output limit was reached|could not finish the message"
_FILTERED = "content.?(policy|filter|management)|safety|moderation|flagged|prohibited|recitation"
_BAD_KEY, _NO_CREDIT = r"api.?key.{0,20}(not valid|invalid|expired)", "insufficient.quota|credit"


class _Token(BaseModel):
    token: str
    logprob: float


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None


class _PassingError(InputError):
    """The same request may succeed a little later."""

    def __init__(
        self, cause: str, waits: tuple[float, ...] = WAITS, asked: float | None = None
    ) -> None:
        super().__init__(cause)
        self.waits, self.asked = waits, asked


class _UnreachableError(_PassingError):
    pass


class _OptionError(InputError):
    """The server does not have an option, which is left out from now on."""


class Server:
    def __init__(self, address: Address, parallel: int, habits: Habits) -> None:
        self.address, self.parallel, self.habits = address, parallel, habits
        self._key, self._answered = address.key(), 0
        is_local = urlsplit(address.place).hostname in ("localhost", "127.0.0.1", "::1")
        try:
            # A redirect would take the images to another host, and loopback needs no proxy.
            self._client = httpx2.Client(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                follow_redirects=False,
                trust_env=not is_local,
                limits=httpx2.Limits(max_connections=None),
            )
        except (ImportError, ValueError) as error:
            raise TutorError(f"cannot use the proxy that the environment names: {error}") from None

    def models(self) -> list[str]:
        listed = self._call("GET", "models", None).get("data") or []
        return [str(one["id"]) for one in listed if isinstance(one, dict) and "id" in one]

    def ask(self, question: Question, stopped: Event) -> Reply:
        tries, answered = 0, self._answered
        while True:
            try:
                return self._reply(self._call("POST", "chat/completions", self._body(question)))
            except _OptionError:
                continue
            except _PassingError as error:
                if error.waits is QUOTA_WAITS and self._answered > answered:  # others used it up
                    tries, answered = min(tries, 2), self._answered
                if tries >= len(error.waits):
                    is_gone = isinstance(error, _UnreachableError)
                    raise (TutorError if is_gone else InputError)(str(error)) from None
                wait = error.waits[tries] if error.asked is None else error.asked
                if wait > LONGEST_WAIT:
                    raise TutorError(f"{error}. It asks to wait {in_words(wait)}") from None
                tries += 1
                if stopped.wait(wait):
                    raise InputError("the job was stopped") from None

    def _body(self, question: Question) -> dict[str, Any]:
        refused = self.habits.refused
        options: dict[str, Any] = {
            "temperature": 0,
            "reasoning_effort": self.habits.effort,
            "logprobs": True,
        }
        options["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = (
            question.limit
        )
        if question.schema:
            schema = {"name": "answer", "strict": True, "schema": question.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        mark = {} if "cache_mark" in refused else _cache_mark(self.address.model)
        return {
            "model": self.address.model,
            "messages": [_marked(message, mark) for message in question.messages],
            **{name: value for name, value in options.items() if name not in refused},
        }

    def _call(self, method: str, path: str, body: dict[str, Any] | None) -> dict[str, Any]:
        place = self.address.place
        # A server may take its requests one at a time.
        each = min(3 * self.habits.seconds, MOST_PATIENCE) if self.habits.seconds else MOST_PATIENCE
        patience = max(LEAST_PATIENCE, each * self.parallel)
        try:
            timeout = httpx2.Timeout(patience, connect=15)
            response = self._client.request(method, f"{place}/{path}", json=body, timeout=timeout)
        except httpx2.ReadTimeout:
            raise _PassingError(f"{place} gave no answer in {in_words(patience)}", (0,)) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            cause = f"cannot reach {place}: {self._without_key(str(error))}. Is the server running?"
            raise _UnreachableError(cause, WAITS if self._answered else ()) from None
        except httpx2.HTTPError as error:
            raise _PassingError(f"{place} broke off: {self._without_key(str(error))}") from None
        found: Any = response.text
        with suppress(ValueError, RecursionError):
            found = response.json()
        if isinstance(found, list) and found:  # as Gemini sends an error
            found = found[0]
        fault = _error_in(found)
        if response.status_code == 200 and fault is None:
            return found
        status = response.status_code
        if status == 200:  # an error in the body counts as its code would
            code = str(fault.get("code")) if isinstance(fault, dict) else ""
            status = int(code) if code.isdecimal() else 502
        if re.search(_RAN_OUT, str(fault), re.I):  # while it was thinking
            return {"choices": [{"finish_reason": "length"}]}
        raise self._failure(status, found if fault is None else fault, response, body or {})

    def _failure(
        self, status: int, error: Any, response: httpx2.Response, sent: dict[str, Any]
    ) -> InputError:
        """Whose is it: this image's, a passing one, or the whole job's?"""

        def says(pattern: str) -> bool:
            return bool(re.search(pattern, str(error)[:5000], re.I))

        said = f"{self.address.place} answered {status}: {self._without_key(_words_of(error))}"
        if (
            status == 402
            or (status == 429 and says("insufficient.quota"))
            or (status == 400 and says(_NO_CREDIT))
        ):
            return TutorError(f"{said}. The account has no credit left")
        if status == 401 or says(_BAD_KEY):
            return TutorError(
                f"{said}. Name the variable with its key in {self.address.flag}-key-env"
            )
        if says(_NO_IMAGES) and not says(_BAD_IMAGE):
            return TutorError(f"{said}. It must be a model that reads images")
        if status in (404, 405) or status < 400:
            return TutorError(f"{said}. Check the model's name, and that the URL ends as /v1 does")
        if status in (408, 409, 429):
            return _PassingError(
                said, QUOTA_WAITS if status == 429 else WAITS, _retry_after(response)
            )
        if says(_FILTERED):
            return RefusedError(f"the tutor refused it: {said}")
        if status == 413 or says(_TOO_MUCH):
            return TooLargeError(said)
        if self._drop_option(str(error)[:5000], sent):
            return _OptionError(said)
        if status >= 500:
            return _PassingError(said, WAITS, _retry_after(response))
        return TutorError(said) if status == 403 and not self._answered else InputError(said)

    def _drop_option(self, complaint: str, sent: dict[str, Any]) -> bool:
        """False if it is about none that was sent."""
        messages = str([part.keys() for m in sent.get("messages", []) for part in _parts(m)])
        for name, pattern in _OPTIONS.items():
            was_sent = name in sent or (name == "cache_mark" and re.search(pattern, messages))
            if was_sent and re.search(pattern, complaint, re.I):
                offered = [
                    level for level in ("minimal", "low") if re.search(rf"\b{level}\b", complaint)
                ]
                if name == "reasoning_effort" and sent[name] == "none" and offered:
                    self.habits.effort = offered[0]
                elif name not in self.habits.refused:
                    self.habits.refused.append(name)
                return True
        return False

    def _reply(self, found: dict[str, Any]) -> Reply:
        try:
            choice = next(iter(_Completion.model_validate(found).choices or []))
        except (ValidationError, StopIteration):
            raise InputError(
                f"the server's answer is not in OpenAI's form: {_words_of(found)}"
            ) from None
        reason, message = (choice.finish_reason or "stop").lower(), choice.message or _Message()
        if message.refusal or re.search(f"{_FILTERED}|refus|block", reason):
            raise RefusedError(f"the tutor refused it: {message.refusal or choice.finish_reason}")
        is_cut = bool(re.search("length|max_tokens", reason))
        if not is_cut and not re.search("stop|eos|end|complete", reason):
            raise _PassingError(f"the server broke off its answer: {choice.finish_reason}")
        parts = _parts({"content": message.content or ""})
        text = "".join(str(part.get("text") or "") for part in parts if part.get("type") == "text")
        usage, tokens = _Usage(), list[_Token]()
        with suppress(ValidationError):
            usage = _Usage.model_validate(found.get("usage"))
        with suppress(ValidationError):
            tokens = _Logprobs.model_validate(choice.logprobs).content or []
        self._answered += 1
        return Reply(
            self._without_key(text),
            "length" if is_cut else "stop",
            usage.prompt_tokens or 0,
            usage.completion_tokens or 0,
            tuple((one.token, one.logprob) for one in tokens),
        )

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[the key]") if len(self._key) > 7 else text


def _error_in(found: Any) -> Any:
    """None for an answer that has none."""
    if not isinstance(found, dict):
        return f"no JSON: {found}"
    choices = found.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    return found.get("error") or (isinstance(choice, dict) and choice.get("error")) or None


def _words_of(error: Any) -> str:
    """The server's own. A gateway puts its provider's under `metadata`."""
    if isinstance(error, dict) and "message" in error:
        more = error.get("metadata")
        raw = more.get("raw") if isinstance(more, dict) else None
        error = f"{error['message']}: {raw}" if raw else error["message"]
    text = " ".join(str(error).split())
    return (text if len(text) < 400 else text[:400].rpartition(" ")[0]).rstrip(".")


def _retry_after(response: httpx2.Response) -> float | None:
    """In seconds."""
    with suppress(KeyError, ValueError):
        return float(response.headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(response.headers["retry-after"])
    with suppress(KeyError, ValueError):
        return max(
            0, parsedate_to_datetime(response.headers["retry-after"]).timestamp() - time.time()
        )
    return None


def _cache_mark(model: str) -> dict[str, Any]:
    """These providers keep a prefix only up to a mark."""
    if (version := re.search(r"gpt-(\d+(\.\d+)?)", model)) and 5.6 <= float(version[1]) < 35:
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return {"cache_control": {"type": "ephemeral"}} if "claude" in model else {}


def _parts(message: Message) -> list[dict[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _marked(message: Message, mark: dict[str, Any]) -> Message:
    """A part with `ends_prefix` gets the provider's mark in its place."""
    if isinstance(message["content"], str):
        return message
    parts = [
        {name: v for name, v in part.items() if name != "ends_prefix"}
        | (mark if "ends_prefix" in part else {})
        for part in message["content"]
    ]
    return message | {"content": parts}

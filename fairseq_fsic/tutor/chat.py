"""Asking an OpenAI-compatible server, in whichever way it takes."""

import re
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.tutor.address import Address

Message = dict[str, Any]
RETRIES, TIMEOUT = 4, 600  # the client backs off, and honours Retry-After; seconds
_HEADERS = re.compile(r"host|accept.*|content-.*|user-agent|connection")
_NO_IMAGES = re.compile(
    r"mmproj|(not support|unsupported).{0,40}(image|vision|multimodal)|image input is not", re.I
)
_TOO_MUCH = re.compile(
    r"at most \d+ image|too many images|one image|context (length|size|window)|too long", re.I
)


class Reply(NamedTuple):
    text: str
    end: str = "stop"  # or "length" or "refused"
    tokens_in: int = 0  # 0 if the server does not say
    tokens_out: int = 0


class TutorError(InputError):
    """No request will succeed, so the run stops."""


class TooLargeError(InputError):
    """The request has more images or tokens than the server takes."""


class Chat(Protocol):
    parallel: int  # requests at a time

    def ask(self, messages: list[Message], limit: int) -> Reply:
        """Any other `InputError` is about this request alone."""


class Server:
    def __init__(self, address: Address, parallel: int) -> None:
        import openai

        self.address, self.parallel, self._key = address, parallel, address.key()
        local = urlsplit(address.place).hostname in ("localhost", "127.0.0.1", "::1")
        # A redirect would take the images to another host, and a proxy has no business on loopback.
        http = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not local,
            event_hooks={"request": [self._own_headers]},
        )
        self.client = openai.OpenAI(
            base_url=address.place,
            api_key="unused",
            http_client=http,
            max_retries=RETRIES,
            timeout=TIMEOUT,
        )
        # Each is dropped once the server refuses it.
        self.options: dict[str, Any] = {"temperature": 0, "reasoning_effort": "none"}
        self.limit_name = "max_tokens"

    def models(self) -> list[str]:
        return [model.id for model in self._call(self.client.models.list).data]

    def ask(self, messages: list[Message], limit: int) -> Reply:
        options = self.options | {self.limit_name: limit}
        try:
            found = self._call(
                self.client.chat.completions.create,
                model=self.address.model,
                messages=messages,
                **options,
            )
        except InputError as error:
            if isinstance(error, TutorError | TooLargeError) or not self._drop(options, str(error)):
                raise
            return self.ask(messages, limit)
        if not getattr(found, "choices", None):
            raise InputError("the server's answer has no text in OpenAI's form")
        choice, usage = found.choices[0], found.usage
        refused = choice.message.refusal or choice.finish_reason == "content_filter"
        end = "refused" if refused else "length" if choice.finish_reason == "length" else "stop"
        counts = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        text = choice.message.content
        return Reply(self._without_key(text) if isinstance(text, str) else "", end, *counts)

    def _drop(self, sent: dict[str, Any], complaint: str) -> bool:
        """False if it is not about an option."""
        if "max_tokens" in sent and "max_completion_tokens" in complaint:
            self.limit_name = "max_completion_tokens"
            return True
        names = {"temperature": "temperature", "reasoning_effort": "reasoning|think"}
        refused = [
            n for n, words in names.items() if n in sent and re.search(words, complaint, re.I)
        ]
        self.options = {name: value for name, value in self.options.items() if name not in refused}
        return bool(refused)

    def _call(self, method: Any, **arguments: Any) -> Any:
        import openai

        place = self.address.place
        try:
            return method(**arguments)
        except openai.APITimeoutError:
            raise InputError(f"{place} gave no answer in {TIMEOUT} seconds") from None
        except openai.APIConnectionError as error:
            cause = self._without_key(str(error.__cause__ or error))
            raise TutorError(f"cannot reach {place}: {cause}. Is the server running?") from None
        except openai.APIStatusError as error:
            status, body = error.status_code, error.body
            text = self._without_key(
                str(body.get("message", body) if isinstance(body, dict) else body)
            )
            said = f"{place} answered {status}: {text[:300].rstrip('.')}"
        if status in (401, 402, 403):
            raise TutorError(
                f"{said}. Name the variable with its key in {self.address.flag}-key-env"
            )
        if status in (404, 405) or status < 400:
            raise TutorError(f"{said}. Check the model's name, and that the URL ends as /v1 does")
        if _NO_IMAGES.search(text):
            raise TutorError(f"{said}. It must be a model that reads images")
        raise (TooLargeError if status == 413 or _TOO_MUCH.search(text) else InputError)(said)

    def _own_headers(self, request: Any) -> None:
        """The client would add whatever the OPENAI_ variables hold, for any host."""
        for name in [name for name in request.headers if not _HEADERS.fullmatch(name.lower())]:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[the key]") if len(self._key) > 7 else text

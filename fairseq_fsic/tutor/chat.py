"""What a tutor is sent and what it answers, be it a server or a model in this process."""

from dataclasses import dataclass, field
from threading import Event
from typing import Any, Literal, NamedTuple, Protocol

from fairseq_fsic.common.errors import InputError

Message = dict[str, Any]


class Question(NamedTuple):
    messages: list[Message]
    limit: int  # tokens of the answer
    schema: dict[str, Any] | None = None


class Reply(NamedTuple):
    text: str
    end: Literal["stop", "length"] = "stop"
    tokens_in: int = 0  # 0 if the server does not say
    tokens_out: int = 0
    tokens: tuple[tuple[str, float], ...] = ()  # each with its log-probability, if it says


@dataclass
class Habits:
    """What has been found out about a tutor. A project keeps it, so that it is paid for once."""

    refused: list[str] = field(default_factory=list)  # options of a request
    effort: str = "none"  # the least reasoning that it allows
    thinking: int = 0  # more tokens, for a model that cannot be kept from reasoning
    seconds: float = 0  # of its slowest answer that waited for no other
    gives_json: bool = True
    offered: int | None = None  # examples with their images that it was tried with
    shown: int = 0  # and how many of them it takes


class TutorError(InputError):
    """No request will succeed, so the job stops."""


class RefusedError(InputError):
    """A verdict on one image, which says nothing against the server."""


class TooLargeError(InputError):
    """The request has more images or tokens than the server takes."""


class Chat(Protocol):
    parallel: int  # requests at a time

    def ask(self, question: Question, stopped: Event) -> Reply:
        """Any other `InputError` is about this request alone. Once `stopped`, it sends no more."""

"""What a tutor is sent and what it answers, be it a server or a model in this process."""

import base64
import io
from dataclasses import dataclass, field
from functools import cache
from threading import Event
from typing import Any, Literal, NamedTuple, Protocol

from PIL import Image, ImageDraw

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.readers.images import Picture, as_jpeg

Message = dict[str, Any]  # in OpenAI's form, as is a part of one
SIDE = 1024  # pixels of an image that is sent, at most
DRAWN_NUMBER = "472"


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
    least_tokens: int = 0  # that it has counted in a request for a caption
    strays: int = 0  # answers in a row that should have been JSON
    sees: bool = False  # that has been checked

    @property
    def is_cramped(self) -> bool:
        return self.shown < (self.offered or 0)


class TutorError(InputError):
    """No request will succeed, so the job stops."""


class RefusedError(InputError):
    """A verdict on one image, which says nothing against the server."""


class TooLargeError(InputError):
    """The request has more images or tokens than the server takes."""


class SuspectError(InputError):
    """It may be one image's failure or the server's. `advice` is for the second case."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


class StoppedError(TutorError):
    """Nobody waits for the answer any more."""


class Chat(Protocol):
    parallel: int  # requests at a time

    def ask(self, question: Question, stopped: Event) -> Reply:
        """Any other `InputError` is about this request alone. Once `stopped`, it sends no more."""


def text_part(text: str) -> Message:
    return {"type": "text", "text": text}


def image_part(picture: Picture, side: int = SIDE) -> Message:
    """Upright, scaled down and without its metadata."""
    content = base64.b64encode(as_jpeg(picture, side)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{content}"}}


def image_in(part: Message) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))


def parts_of(message: Message) -> list[Message]:
    content = message["content"]
    return [text_part(content)] if isinstance(content, str) else content


@cache
def drawing() -> Message:
    """An image that is not the user's, and that no filter objects to."""
    image = Image.new("RGB", (512, 384), "white")
    ImageDraw.Draw(image).text((256, 192), DRAWN_NUMBER, "black", anchor="mm", font_size=200)
    return image_part(image)


def control_question() -> Question:
    """Any tutor that works can answer it."""
    content = [text_part("Which number does the image show? Give the number alone."), drawing()]
    return Question([{"role": "user", "content": content}], 32)

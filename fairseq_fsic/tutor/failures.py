"""Whose failure is a server's error: one image's, a passing one, or the whole job's?"""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.tutor.chat import RefusedError, SuspectError, TooLargeError, TutorError

FILTERED = "content.?(policy|filter|management)|safety|moderation|flagged|prohibited|recitation"
_NO_IMAGES = "mmproj|(not support|unsupported).{0,40}(image|vision|multimodal)|image input is not"
_TOO_MUCH = r"at most \d+ image|too many images|one image|context (length|size|window)|too long"
_BAD_KEY = r"api.?key.{0,20}(not valid|invalid|expired)|(invalid|incorrect|valid) api.?key"
_NO_CREDIT = "insufficient.(quota|credit|balance|funds)|credit balance"
LONGEST_MESSAGE = 400  # characters


class PassingError(InputError):
    """The same request may succeed a little later, after `asked` seconds if the server says so."""

    waits: tuple[float, ...] = (0.5, 1, 2, 4)  # seconds between tries

    def __init__(self, cause: str, asked: float | None = None) -> None:
        super().__init__(cause)
        self.asked = asked


class QuotaError(PassingError):
    waits = (1, 2, 4, 8, 15, 20, 20)  # more than the minute that renews most quotas


class StalledError(PassingError):
    waits = (0,)


class UnreachableError(PassingError):
    pass


class BadRequestError(InputError):
    """The server does not take the request, perhaps for one of its options."""


def failure_of(
    status: int, said: str, details: str, headers: Mapping[str, str], flag: str
) -> InputError:
    """`said` is for the user, and `details` is the whole error. `flag` has named the server."""

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, details, re.IGNORECASE))

    if status == 402 or says(_NO_CREDIT):
        return TutorError(f"{said}. The account has no credit left")
    if status == 401 or says(_BAD_KEY):
        return TutorError(f"{said}. Name the variable with its key in {flag}-key-env")
    if status == 429:
        return QuotaError(said, _retry_after(headers))
    if says(_NO_IMAGES):
        return SuspectError(said, "It must be a model that reads images")
    if status in (404, 405) or status < 400:
        return TutorError(f"{said}. Check the model's name, and that the URL ends as /v1 does")
    if says(FILTERED):
        return RefusedError(f"the tutor refused it: {said}")
    if status == 413 or says(_TOO_MUCH):
        return TooLargeError(said)
    if status in (408, 409) or status >= 500:
        return PassingError(said, _retry_after(headers))
    if status == 403:
        return SuspectError(said, f"Check that the key of {flag}-key-env may use this model")
    return BadRequestError(said)


def error_in(body: Any) -> Any:
    """None for a body that has none."""
    if not isinstance(body, dict):
        return f"no JSON: {body}"
    choices = body.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return body.get("error") or choices[0].get("error") or None
    return body.get("error") or None


def status_in(error: Any) -> int:
    """An error that comes with status 200 counts as its code would."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return 429 if re.search("rate.?limit", str(error)[:1000], re.IGNORECASE) else 502


def words_of(error: Any) -> str:
    """The server's own. A gateway puts its provider's under `metadata`."""
    if isinstance(error, dict) and "message" in error:
        more = error.get("metadata")
        raw = more.get("raw") if isinstance(more, dict) else None
        error = f"{error['message']}: {raw}" if raw else error["message"]
    text = " ".join(str(error).split())
    if len(text) > LONGEST_MESSAGE:  # at a space, so that no half of a key is left
        text = text[:LONGEST_MESSAGE].rpartition(" ")[0]
    return text.rstrip(".")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds."""
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait := float(headers[name]) * seconds) < math.inf:
                return wait
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None

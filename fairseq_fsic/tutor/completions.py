"""Reading a chat completion, in the forms that servers give it."""

import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.tutor.chat import RefusedError, Reply, parts_of
from fairseq_fsic.tutor.failures import FILTERED, PassingError, words_of

# Reasons for which an answer has ended. After any other, it may be half a sentence.
_FINISHED = re.compile(r"(stop|eos|end)(_\w+)?|completed?|finish(ed)?|normal|success")
_CUT = re.compile("length|max.?(output.)?tokens")
_REFUSED = re.compile(f"{FILTERED}|refus|block|spii|sensitive|guardrail")


class _Token(BaseModel):
    token: str
    logprob: FiniteFloat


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


def reply_in(completion: dict[str, Any]) -> Reply:
    """Counts and probabilities that cannot be read are left out."""
    try:
        choice = _Choice.model_validate(completion["choices"][0])
    except (ValidationError, LookupError, TypeError):
        said = words_of(completion)
        raise InputError(f"the server's answer is not in OpenAI's form: {said}") from None
    message, reason = choice.message or _Message(), (choice.finish_reason or "stop").lower()
    if message.refusal or _REFUSED.search(reason):
        why = words_of(message.refusal or choice.finish_reason)
        raise RefusedError(f"the tutor refused it: {why}")
    if not (_CUT.search(reason) or _FINISHED.fullmatch(reason)):
        raise PassingError(f"the server broke off its answer: {words_of(choice.finish_reason)}")
    parts = parts_of({"content": message.content or ""})
    texts = [part.get("text") for part in parts if part.get("type") in ("text", "output_text")]
    usage, tokens = _Usage(), list[_Token]()
    with suppress(ValidationError):
        usage = _Usage.model_validate(completion.get("usage"))
    with suppress(ValidationError):
        tokens = _Logprobs.model_validate(choice.logprobs).content or []
    return Reply(
        "".join(text for text in texts if isinstance(text, str)),
        "length" if _CUT.search(reason) else "stop",
        usage.prompt_tokens or 0,
        usage.completion_tokens or 0,
        tuple((one.token, min(0, one.logprob)) for one in tokens),
    )

"""A captioner behind OpenAI's protocol for chat completions."""

import base64
import binascii
import json
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, Field, ValidationError

from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.entries import Asked
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.serving import guard
from fairseq_fsic.serving.batching import Batcher

log = logging.getLogger(__name__)

MOST_BYTES, MOST_CHOICES, MOST_PROMPT = 32 * 2**20, 32, 4000
Json = dict[str, Any]


class _Url(BaseModel):
    url: str


class _Part(BaseModel):
    type: str
    text: str = ""
    image_url: _Url | str | None = None


class _Message(BaseModel):
    role: str
    content: list[_Part] | str | None = None


class _StreamOptions(BaseModel):
    include_usage: bool = False


class _Completion(BaseModel):
    """Other fields, such as `temperature`, are accepted and have no effect."""

    messages: list[_Message]
    n: int | None = Field(None, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    context: dict[str, str | int | float | None] | None = None


def chat_app(
    captioner: Captioner, host: str, token: str | None, queue: int, client_prompts: bool
) -> FastAPI:
    def authorised(request: Request) -> bool:
        given = request.headers.get("authorization", "").partition(" ")[2]
        return not token or request.scope["path"] == "/health" or guard.same_token(given, token)

    app, batcher, busy = guard.guarded_app(host, authorised, MOST_BYTES), Batcher(captioner), 0
    name = (captioner.path or Path("fsic")).resolve().name
    listed = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "fsic"}
    if captioner.raw_images.needs_features:
        captioner.encoder  # noqa: B018 (a model that cannot read images must fail now)

    @app.get("/health")
    async def health() -> Json:
        return {"status": "ok", "waiting": busy}

    @app.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [listed]}

    @app.get("/v1/models/{asked}")
    async def one_model(asked: str) -> Json:
        return listed

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        nonlocal busy
        if busy >= queue:  # before the body is read, so that it bounds the memory too
            raise HTTPException(429, f"{queue} requests are waiting already. Try again soon")
        busy += 1
        try:
            asked = _parsed(await request.body())
            image, text = _last_image(asked.messages)
            context = Asked(asked.context or {}, text if client_prompts else "")
            if len(context.prompt) > MOST_PROMPT:
                raise InputError(f"the prompt has more than {MOST_PROMPT} characters")
            answer = await batcher.caption(image, context, asked.n or 1)
        finally:
            busy -= 1
        limit, vocabulary = (
            asked.max_completion_tokens or asked.max_tokens,
            captioner.model.vocabulary,
        )
        # A sure model may have fewer different captions than were asked for.
        texts = [answer.captions[i % len(answer.captions)].text for i in range(asked.n or 1)]
        choices = [_within(text, limit, vocabulary) for text in texts]
        written = sum(tokens for *_, tokens in choices)
        usage = {"prompt_tokens": answer.tokens_read, "completion_tokens": written}
        usage["total_tokens"] = answer.tokens_read + written
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": name,
        }
        if asked.stream:
            wanted = asked.stream_options and asked.stream_options.include_usage
            events = _events(head, choices, usage if wanted else None)
            return StreamingResponse(events, media_type="text/event-stream")
        whole = [
            {"index": i, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
            for i, (text, reason, _) in enumerate(choices)
        ]
        return JSONResponse(head | {"object": "chat.completion", "choices": whole, "usage": usage})

    return app


def _parsed(body: bytes) -> _Completion:
    try:
        return _Completion.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None


def _last_image(messages: list[_Message]) -> tuple[bytes, str]:
    """With the text of its message. Its stated type is ignored, as clients mislabel it."""
    for parts in (one.content for one in reversed(messages) if isinstance(one.content, list)):
        if not (images := [part.image_url for part in parts if part.image_url]):
            continue
        if images[1:]:
            raise InputError("a message may have one image, as each gets its own caption")
        kind, _, content = (images[0] if isinstance(images[0], str) else images[0].url).partition(
            ","
        )
        if not (kind.startswith("data:") and kind.endswith(";base64")):
            raise InputError(
                "send the image as data:image/jpeg;base64,... No URL or path is opened"
            )
        try:
            return base64.b64decode(content), "\n".join(part.text for part in parts if part.text)
        except (binascii.Error, ValueError):
            raise InputError("the image is not valid base64") from None
    raise InputError("this model only captions images, and the messages have none")


def _within(text: str, limit: int | None, vocabulary: Vocabulary) -> tuple[str, str, int]:
    """The text, why it ends, and its number of tokens."""
    ids = vocabulary.encode(text)
    if limit and len(ids) > limit:
        return vocabulary.decode(ids[:limit]), "length", limit
    return text, "stop", len(ids)


async def _events(
    head: Json, choices: list[tuple[str, str, int]], usage: Json | None
) -> AsyncIterator[str]:
    """A caption is chosen among finished ones, so all its words come at once."""

    def chunks() -> Iterator[Json]:
        for i, (text, reason, _) in enumerate(choices):
            deltas = [{"role": "assistant"}, *({"content": w} for w in re.findall(r"\s*\S+", text))]
            for delta in (*deltas, {}):
                ends = None if delta else reason
                yield {"choices": [{"index": i, "delta": delta, "finish_reason": ends}]}
        if usage:
            yield {"choices": [], "usage": usage}

    for chunk in chunks():
        yield f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
    yield "data: [DONE]\n\n"

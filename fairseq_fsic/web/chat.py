"""A captioner behind OpenAI's protocol for chat completions."""

import asyncio
import base64
import binascii
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, Field, ValidationError

from fairseq_fsic.captioners.base import Caption, Captioner, Captions
from fairseq_fsic.common.entries import Asked
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.settings import ServeSettings
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.web import guard
from fairseq_fsic.web.batching import Batcher, Waiting

MOST_BYTES, MOST_CHOICES, MOST_PROMPT = 32 * 2**20, 32, 4000
MOST_CONTEXT = 100_000  # characters
MOST_ON_DISK = 2**31  # bytes, of all the bodies that are arriving or waiting
SILENCE, UPLOAD = 10, 120  # seconds that a body may pause, and may take
NO_IMAGE = "This model writes captions. Send it an image."  # for health checks and chats' titles
Json = dict[str, Any]


class _Url(BaseModel):
    url: str


class _Part(BaseModel):
    type: str
    text: str | None = None
    image_url: _Url | str | None = None


class _Message(BaseModel):
    role: str
    content: list[_Part] | str | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Completion(BaseModel):
    """Other fields, such as `temperature`, are accepted and have no effect."""

    messages: list[_Message]
    n: int | None = Field(None, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = None  # below 1, there is no limit
    max_completion_tokens: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    context: dict[str, str | int | float | None] | None = None


def chat_app(captioner: Captioner, settings: ServeSettings) -> FastAPI:
    token, queue, origins = settings.token, settings.queue, settings.allow_origin

    def authorised(request: Request) -> bool:
        given = request.headers.get("authorization", "").partition(" ")[2]
        return not token or request.scope["path"] == "/health" or guard.same_token(given, token)

    # A page of another site cannot know the token, so with one its origin does not matter.
    app = guard.guarded_app(settings.host, authorised, MOST_BYTES, ["*"] if token else origins)
    if origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    batcher, parsing, busy, on_disk = Batcher(captioner), asyncio.Lock(), 0, 0
    place = captioner.project.folder if captioner.project else captioner.path
    name = Path(os.path.abspath(place or "fsic")).name
    listed = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "fsic"}

    async def receive(request: Request, file: IO[bytes]) -> None:
        """Onto the disk, so that a slow client holds neither memory nor a place in the queue."""
        nonlocal on_disk
        parts, deadline = request.stream(), time.monotonic() + UPLOAD
        try:
            while part := await asyncio.wait_for(
                anext(parts, b""), min(SILENCE, deadline - time.monotonic())
            ):
                on_disk += file.write(part)
                if on_disk > MOST_ON_DISK:
                    raise HTTPException(429, "too much is waiting already. Try again soon")
        except TimeoutError:
            raise HTTPException(408, "the request's body came too slowly") from None

    async def answer(request: Request, body: IO[bytes]) -> tuple[_Completion, Captions]:
        async def check() -> None:
            if app.state.stopping:
                raise HTTPException(503, "the server is stopping")
            if await request.is_disconnected():
                raise HTTPException(400, "the client has gone")

        with TemporaryFile() as image:
            async with parsing:  # one body at a time is in memory
                asked, text = await asyncio.to_thread(_parsed, body, image)
            if text is None:
                return asked, Captions({ONLY: [Caption(NO_IMAGE)]})
            context = Asked(asked.context or {}, text if settings.client_prompts else "")
            if len(context.prompt) > MOST_PROMPT:
                raise InputError(f"the prompt has more than {MOST_PROMPT} characters")
            return asked, await batcher.answer(Waiting(image, context, asked.n or 1, check))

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
        nonlocal busy, on_disk
        with TemporaryFile() as body:
            try:
                await receive(request, body)
                if busy >= queue:
                    raise HTTPException(429, f"{queue} requests wait already. Try again soon")
                busy += 1
                try:
                    asked, found = await answer(request, body)
                finally:
                    busy -= 1
            finally:
                on_disk -= body.seek(0, os.SEEK_END)
        limit = max(0, asked.max_completion_tokens or asked.max_tokens or 0) or None
        texts = _contents(found)
        cut = [captioner.first_tokens(text, limit) for text in texts]
        choices = [
            (kept, "stop" if kept == text else "length", count)
            for text, (kept, count) in zip(texts, cut, strict=True)
        ]
        written = sum(tokens for *_, tokens in choices)
        usage = {"prompt_tokens": found.tokens_read, "completion_tokens": written}
        usage["total_tokens"] = found.tokens_read + written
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


def _contents(found: Captions) -> list[str]:
    """A sure model has fewer different ones than were asked for.

    Fields are a JSON object, with null for one that the model could not write.
    """
    if list(found.fields) == [ONLY]:
        return [one.text for one in found]
    ranks, empty = range(max(map(len, found.fields.values()))), dict.fromkeys(found.fields)
    return [json.dumps(empty | found.texts(rank), ensure_ascii=False) for rank in ranks]


def _parsed(body: IO[bytes], image: IO[bytes]) -> tuple[_Completion, str | None]:
    """It writes the last image to a file, and gives its message's text, or None with no image."""
    body.seek(0)
    try:
        asked = _Completion.model_validate_json(body.read())
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None
    messages, asked.messages = asked.messages, []
    if len(json.dumps(asked.context)) > MOST_CONTEXT:
        raise InputError(f"the context has more than {MOST_CONTEXT:,} characters")
    for parts in (one.content for one in reversed(messages) if isinstance(one.content, list)):
        if urls := [part.image_url for part in parts if part.image_url]:
            if urls[1:]:
                raise InputError("a message may have one image, as each gets its own caption")
            image.write(_decoded(urls[0] if isinstance(urls[0], str) else urls[0].url))
            return asked, "\n".join(part.text for part in parts if part.text)[: MOST_PROMPT + 1]
    return asked, None


def _decoded(url: str) -> bytes:
    """Its stated type is ignored, as clients mislabel it. They also use either alphabet."""
    kind, _, content = url.partition(",")
    if not (kind.startswith("data:") and kind.endswith(";base64")):
        raise InputError("send the image as data:image/jpeg;base64,... No URL or path is opened")
    try:
        return base64.b64decode(f"{content}==", altchars="-_")
    except (binascii.Error, ValueError):
        raise InputError("the image is not valid base64") from None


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

"""Requests that wait at the same time go through the model together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_fsic.captioner import Caption, Captioner
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.decoders.traits import Context

MOST_TOGETHER = 8  # more would only make the first of them wait longer


class Answer(NamedTuple):
    captions: list[Caption]
    tokens_read: int


@dataclass(eq=False)
class _Waiting:
    image: bytes
    context: Context
    beam: int
    answer: "asyncio.Future[Answer | InputError]"


class Batcher:
    def __init__(self, captioner: Captioner) -> None:
        self.captioner, self._waiting = captioner, list[_Waiting]()
        self._turn, self._thread = asyncio.Lock(), ThreadPoolExecutor(1)

    async def caption(self, image: bytes, context: Context, n: int) -> Answer:
        loop = asyncio.get_running_loop()
        own = _Waiting(image, context, max(n, self.captioner.search.beam), loop.create_future())
        self._waiting.append(own)
        async with self._turn:
            if not own.answer.done():  # or it went with an earlier request's batch
                # Only with the same search is an answer the one that it would be alone.
                batch = [one for one in self._waiting if one.beam == own.beam]
                batch = [own, *(one for one in batch if one is not own)][:MOST_TOGETHER]
                self._waiting = [one for one in self._waiting if one not in batch]
                work = loop.run_in_executor(self._thread, self._answers, batch)
                for one, answer in zip(batch, await work, strict=True):
                    one.answer.set_result(answer)
        if isinstance(answer := own.answer.result(), InputError):
            raise InputError(f"the image: {str(answer).removeprefix('bytes: ')}")
        return answer._replace(captions=answer.captions[:n])

    def _answers(self, batch: list[_Waiting]) -> list[Answer | InputError]:
        captioner, pictures = self.captioner, [one.image for one in batch]
        ((errors, images),) = captioner.raw_images.batches(
            pictures, len(batch), [captioner.context_of(one.image, one.context) for one in batch]
        )
        captions = captioner.decode(images, batch[0].beam, False) if images else []
        found = map(Answer, captions, captioner.model.traits.tokens_read(images) if images else [])
        return [error or next(found) for error in errors]

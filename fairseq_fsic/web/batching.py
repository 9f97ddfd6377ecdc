"""Requests that wait at the same time go through the model together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from fastapi import HTTPException

from fairseq_fsic.captioners.base import Captioner, Captions, Result
from fairseq_fsic.common.entries import Context
from fairseq_fsic.common.errors import InputError

log = logging.getLogger(__name__)

MOST_TOGETHER = 8  # more would only make the first of them wait longer


@dataclass(eq=False)
class Waiting:
    image: IO[bytes]  # on the disk, so that a long queue takes no memory
    context: Context
    n: int
    check: Callable[[], Awaitable[None]]  # raises if the answer is no longer wanted
    answer: Captions | Exception | None = None


class Batcher:
    def __init__(self, captioner: Captioner) -> None:
        self.captioner, self._waiting = captioner, list[Waiting]()
        self._turn, self._thread = asyncio.Lock(), ThreadPoolExecutor(1)

    async def answer(self, own: Waiting) -> Captions:
        self._waiting.append(own)
        try:
            async with self._turn:
                if own.answer is None:  # or it went with an earlier request's batch
                    await own.check()
                    batch = [own, *await self._companions(own)]
                    await asyncio.get_running_loop().run_in_executor(
                        self._thread, self._fill, batch
                    )
        finally:
            self._waiting.remove(own)
        if isinstance(own.answer, Exception):
            raise own.answer
        assert own.answer is not None
        return own.answer

    async def _companions(self, own: Waiting) -> list[Waiting]:
        """Only with the same search is an answer the one that it would be alone."""
        found: list[Waiting] = []
        for one in [one for one in self._waiting if one is not own and one.answer is None]:
            if one.n == own.n and len(found) < MOST_TOGETHER - 1:
                try:
                    await one.check()
                    found.append(one)
                except HTTPException as error:
                    one.answer = error
        return found

    def _fill(self, batch: list[Waiting]) -> None:
        try:
            images = [one.image.read() for one in batch if not one.image.seek(0)]
            contexts = [one.context for one in batch]
            found = list(self.captioner.stream(images, batch[0].n, False, contexts))
        except Exception as error:  # one request's failure must stay its own
            if batch[1:]:
                for one in batch:
                    self._fill([one])
            else:
                log.error("A request failed: %r", error)
                cause = error if isinstance(error, InputError) else "Its terminal has the cause"
                batch[0].answer = HTTPException(500, f"the server could not caption it. {cause}")
            return
        for one, answer in zip(batch, found, strict=True):
            one.answer = _as_answer(answer)


def _as_answer(result: Result) -> Captions | Exception:
    if isinstance(result, InputError):
        return InputError(f"the image: {str(result).removeprefix('bytes: ')}")
    if result.problem:
        log.warning("An answer lacks a field: %s", result.problem)
    return result

"""Work that threads do ahead of whoever reads its results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


def ahead(
    work: Callable[[Any], T], items: Iterable[Any], count: int, threads: int = 0
) -> Iterator[T]:
    """`map`, with threads that stay up to `count` items ahead."""
    pool = ThreadPoolExecutor(threads or min(8, os.cpu_count() or 1))
    begun: deque[Future[T]] = deque()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > count:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def as_finished(
    work: Callable[[Any], T], items: Iterable[Any], count: int
) -> Iterator[tuple[int, T]]:
    """Each item's number with its result, `count` at a time. Ctrl-C waits for none of them."""
    finished, running = SimpleQueue[tuple[int, Future[T]]](), 0

    def run(number: int, item: Any) -> None:
        outcome = Future[T]()
        try:
            outcome.set_result(work(item))
        except Exception as error:
            outcome.set_exception(error)
        finished.put((number, outcome))

    def take() -> tuple[int, T]:
        while True:
            with suppress(Empty):  # on Windows, Ctrl-C cannot end a wait that has no limit
                number, outcome = finished.get(timeout=0.5)
                return number, outcome.result()

    for number, item in enumerate(items):
        Thread(target=run, args=(number, item), daemon=True).start()
        if (running := running + 1) == count:
            yield take()
            running -= 1
    for _ in range(running):
        yield take()

"""Work that threads do ahead of whoever reads its results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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

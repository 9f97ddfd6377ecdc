"""How far the slow work has come: a bar on the terminal, or calls of the user's own function."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from typing import NamedTuple, TypeVar

from tqdm import tqdm

T = TypeVar("T")
DELAY, TICK = 2, 3  # seconds: quicker work gets no bar, and a bar's clock moves so often


class Progress(NamedTuple):
    job: str  # such as "Training"
    done: int
    total: int | None
    unit: str


Listener = Callable[[Progress], None]
_LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    """Within the block, and in this thread, `listener` takes the place of the bars."""
    token = _LISTENER.set(listener or _LISTENER.get())
    try:
        yield
    finally:
        _LISTENER.reset(token)


class Bar:
    def __init__(self, job: str, total: int | None, unit: str, done: int = 0) -> None:
        self.state, self.listener = Progress(job, done, total, unit), _LISTENER.get()
        hidden = self.listener is not None
        self._shown = tqdm(
            desc=job,
            total=total,
            unit=unit,
            initial=done,
            delay=DELAY,
            mininterval=1,
            miniters=0,
            smoothing=0,
            disable=hidden,
            leave=bool(total),
            bar_format=None if total else "{desc}: {elapsed}",
        )
        self._closed = Event()
        Thread(target=self._tick, daemon=True).start()
        if self.listener:
            self.listener(self.state)

    def _tick(self) -> None:
        """tqdm draws only when it is told something, and a step can be long."""
        while not self._closed.wait(TICK):
            self._shown.update(0)

    def reach(self, done: int) -> None:
        self._shown.update(done - self.state.done)
        self.state = self.state._replace(done=done)
        if self.listener:
            self.listener(self.state)

    def close(self) -> None:
        self._closed.set()
        self._shown.close()


def tracked(items: Iterable[T], job: str, total: int, unit: str, done: int = 0) -> Iterator[T]:
    bar = Bar(job, total, unit, done)
    try:
        for count, item in enumerate(items, done + 1):
            bar.reach(count)
            yield item
    finally:
        bar.close()


def in_words(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{max(2, seconds):.0f} seconds"

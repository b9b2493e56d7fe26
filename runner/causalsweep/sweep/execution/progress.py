"""A run's event loop, what it tells whoever watches it, and how they can stop it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from causalsweep.core.events import STOPPED, Tally
from causalsweep.core.files import open_standard_streams
from causalsweep.store.run_rows import ModelActivity

T = TypeVar("T")

_RATE_OVER_S = 60
_STUCK_AFTER_S = 3  # an error that the next attempt mends is no news


@dataclass(slots=True)
class ModelProgress:
    label: str
    planned: int
    done_before: int
    done: int = 0
    """Since this start, as are the next two."""
    failed: int = 0
    handed_out: int = 0
    skipped: int = 0
    """Trials that an early stop has made needless, as far as the run has come."""
    tally: Tally = field(default_factory=Tally)
    _history: deque[tuple[float, int, int]] = field(default_factory=deque)

    @property
    def wanted(self) -> int:
        return self.planned - self.skipped

    @property
    def begun(self) -> int:
        return self.done_before + self.handed_out + self.skipped

    @property
    def finished(self) -> int:
        return self.done_before + self.done + self.failed

    def activity(self) -> ModelActivity:
        """Its rate is over the last minute, or since its last reply if calls take longer."""
        history, tally = self._history, self.tally
        now, trials, left = time.monotonic(), self.done + self.failed, self.wanted - self.finished
        if not history or (trials, tally.calls) != history[-1][1:]:
            history.append((now, trials, tally.calls))
        while len(history) > 20 and now - history[0][0] > _RATE_OVER_S:
            history.popleft()
        then, trials_then, calls_then = history[0]
        is_stuck = left > 0 and now - history[-1][0] > _STUCK_AFTER_S
        trouble = tally.trouble if is_stuck or tally.state == STOPPED else ""
        seconds, ended = max(now - then, 1e-9), 0 if trouble else trials - trials_then
        return ModelActivity(
            calls_per_minute=60 * (tally.calls - calls_then) / seconds,
            seconds_left=left and (left * seconds / ended if ended else None),
            in_flight=tally.in_flight,
            retries=tally.retries,
            throttled=tally.throttled,
            state=tally.state,
            trouble=trouble,
        )


@dataclass(frozen=True, slots=True)
class Progress:
    models: Sequence[ModelProgress]
    used_usd: float
    """Over all starts, with what may have been billed."""
    budget_usd: float | None
    slowed_by_budget: bool = False


class Observer:
    """Shows nothing. The displays are its subclasses."""

    def tell(self, line: str) -> None:
        pass

    def update(self, progress: Progress, *, final: bool = False) -> None:
        pass


class Interrupts:
    """Safe to use from a signal handler or another thread. The first drains; the second aborts."""

    def __init__(self) -> None:
        self.count = 0
        self.on_interrupt: Callable[[], None] | None = None
        self._wake: Callable[[], object] | None = None

    @property
    def heard(self) -> bool:
        """False until calls can be under way: before that, there is nothing to drain."""
        return self._wake is not None

    def interrupt(self) -> None:
        self.count += 1
        if self._wake:
            with suppress(RuntimeError):  # the loop has just closed
                self._wake()
        if self.on_interrupt:
            self.on_interrupt()

    def notify(self, wake: Callable[[], None]) -> None:
        """Have `wake` called on this event loop at each interrupt, and soon if one has come."""
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, wake)
        if self.count:
            self._wake()


def on_new_loop(work: Coroutine[Any, Any, T]) -> T:
    open_standard_streams()  # uvloop aborts if it is given one of their numbers
    try:
        from uvloop import new_event_loop
    except ImportError:
        return asyncio.run(work)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)

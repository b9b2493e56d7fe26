"""What a run tells whoever watches it, and how they can stop it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from causalsweep.core.events import STOPPED, Tally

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

    @property
    def wanted(self) -> int:
        return self.planned - self.skipped

    @property
    def begun(self) -> int:
        return self.done_before + self.handed_out + self.skipped

    @property
    def finished(self) -> int:
        return self.done_before + self.done + self.failed


@dataclass(frozen=True, slots=True)
class Progress:
    models: Sequence[ModelProgress]
    used_usd: float
    """Over all starts, with what may have been billed."""
    budget_usd: float | None
    slowed_by_budget: bool = False


class Speed:
    """Each model's rate over the last minute, or since its last reply if calls take longer."""

    def __init__(self) -> None:
        self._history: dict[str, deque[tuple[float, int, int]]] = {}

    def of(self, model: ModelProgress) -> tuple[float, float | None]:
        """The calls per second, and the seconds left if they can be estimated."""
        now, trials, calls = time.monotonic(), model.done + model.failed, model.tally.calls
        history = self._history.setdefault(model.label, deque([(now, trials, calls)]))
        if (trials, calls) != history[-1][1:]:
            history.append((now, trials, calls))
        while len(history) > 20 and now - history[0][0] > _RATE_OVER_S:
            history.popleft()
        then, trials_then, calls_then = history[0]
        seconds, left = max(now - then, 1e-9), model.wanted - model.done_before - trials
        per_second = (calls - calls_then) / seconds
        if not left:
            return per_second, 0
        if trials == trials_then or self.trouble(model):
            return per_second, None
        return per_second, left * seconds / (trials - trials_then)

    def trouble(self, model: ModelProgress) -> str:
        """Why the model is stuck or stopped, if it is. Call `of` first."""
        is_stuck = time.monotonic() - self._history[model.label][-1][0] > _STUCK_AFTER_S
        has_work = model.finished < model.wanted
        return (
            model.tally.trouble if model.tally.state == STOPPED or (is_stuck and has_work) else ""
        )


class Observer:
    """Shows nothing. The displays are its subclasses."""

    def tell(self, line: str) -> None:
        pass

    def update(self, progress: Progress) -> None:
        pass

    def finish(self, progress: Progress) -> None:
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

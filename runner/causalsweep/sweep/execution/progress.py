"""What a run tells whoever watches it, and how they can stop it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from causalsweep.core.events import Tally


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


class Observer(Protocol):
    def tell(self, line: str) -> None: ...

    def update(self, progress: Progress) -> None: ...

    def finish(self, progress: Progress) -> None: ...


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

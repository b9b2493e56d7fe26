"""Times an attempt on a clock that stands still while the process does."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

from causalsweep.manifest.models import ProviderSettings

_TICK_S = 0.1
_SHORTEST_PAUSE_S = 1.0


class AwakeClock:
    """Leaves out the time in which the machine slept or the process was stopped.

    It is read ten times a second, so a longer gap between two readings is such a pause.
    """

    def __init__(self) -> None:
        self._read_at = time.perf_counter()
        self._paused_s = self._due_at = 0.0
        self.lag_s = 0.0
        """How late the latest readings were. A reply waits about as long before it is timed."""
        self._tick()

    def now(self) -> float:
        moment = time.perf_counter()
        if moment - self._read_at > _SHORTEST_PAUSE_S:
            self._paused_s += moment - self._read_at
        self._read_at = moment
        return moment - self._paused_s

    def close(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        moment = self.now()
        if self._due_at:
            late_s = max(moment - self._due_at, 0.0)
            self.lag_s = round(self.lag_s + (late_s - self.lag_s) / 3, 4)
        self._due_at = moment + _TICK_S
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)


class Deadline:
    """Enforces `timeout_s` and `idle_timeout_s` on one attempt.

    An unstreamed reply `is_silent` until it is whole, so by default that is not idleness.
    """

    def __init__(self, clock: AwakeClock, settings: ProviderSettings, *, is_silent: bool) -> None:
        self.interrupt: Callable[[], None] | None = None
        """Called when the time is up, in place of cancelling the attempt."""
        self._clock = clock
        self._settings = settings
        self._started = self._heard_at = clock.now()
        if is_silent and "idle_timeout_s" not in settings.model_fields_set:
            self._heard_at = math.inf
        self._timeout = asyncio.Timeout(None)

    @property
    def elapsed_s(self) -> float:
        return round(self._clock.now() - self._started, 6)  # further digits would only take disk

    def heard(self) -> None:
        """The server has sent something."""
        self._heard_at = self._clock.now()

    def nearest(self) -> tuple[float, str]:
        """When the attempt runs out of time, and under which setting."""
        return min(
            (self._started + self._settings.timeout_s, "timeout_s"),
            (self._heard_at + self._settings.idle_timeout_s, "idle_timeout_s"),
        )

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._check(min(self._settings.timeout_s, self._settings.idle_timeout_s))

    async def __aexit__(self, *ending: Any) -> None:
        """Raises `TimeoutError` if the time is up."""
        self._timer.cancel()
        await self._timeout.__aexit__(*ending)

    def _check(self, left: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        if (left := left or self.nearest()[0] - self._clock.now()) > 0:
            self._timer = loop.call_later(min(left, self._settings.idle_timeout_s), self._check)
        elif self.interrupt:
            self.interrupt()
        else:
            self._timeout.reschedule(loop.time())

"""How work waits: for room to start, for a change, or until its model is stopped."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

MAX_STARTS_PER_TICK = 16


class Halted(BaseException):
    """No more calls go to this model. Not an `Exception`, so that no strategy swallows it."""


class CallFailed(Exception):
    """The provider never answered this call. The trial is `failed`, and a rerun tries it again."""


def now() -> float:
    return asyncio.get_running_loop().time()


class Stop:
    """One model's stop switch."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._waiting: set[asyncio.Task[Any]] = set()

    def trip(self, reason: str) -> None:
        if self.reason is None:
            self.reason = reason
            for task in self._waiting - {asyncio.current_task()}:
                task.cancel()

    def check(self) -> None:
        if self.reason is not None:
            raise Halted(self.reason)

    async def unless_tripped(self, waiting: Awaitable[T]) -> T:
        """Await something that is safe to abandon. Call `check` before making it."""
        task = asyncio.current_task()
        assert task is not None
        self._waiting.add(task)
        try:
            return await waiting
        except asyncio.CancelledError:
            if self.reason is not None and task.uncancel() == 0:
                raise Halted(self.reason) from None
            raise
        finally:
            self._waiting.discard(task)

    async def sleep(self, seconds: float) -> None:
        self.check()
        await self.unless_tripped(asyncio.sleep(seconds))


class Pulse:
    """Wakes whoever waits for some state to change. They look at the state again themselves."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def fire(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = None if timeout is None else loop.call_later(timeout, self.fire)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()


class Demand:
    """How many calls one model has been asked for, against how many it can take."""

    def __init__(self, capacity: Callable[[], int], changed: Pulse) -> None:
        self.calls = 0
        self.capacity = capacity
        self.changed = changed


class Pool:
    """`slack` is how many calls may queue. A pool with more of it gets served first."""

    def __init__(self, demand: Demand, slack: int, burst: int = 1) -> None:
        self.error: BaseException | None = None
        """The first exception raised by any work. What is already running still finishes."""
        self._demand = demand
        self._slack = slack
        self._running: set[asyncio.Task[None]] = set()
        self._burst = self._starts_left = self._least_burst = burst

    async def room(self) -> None:
        """Wait until one more piece of work may start."""
        if self._starts_left <= 0:
            # Let what was started reach the engine and count, and let replies be timed.
            await asyncio.sleep(0)
            self._burst = self._starts_left = min(self._burst + 1, MAX_STARTS_PER_TICK)
        demand = self._demand
        while max(demand.calls, len(self._running)) >= demand.capacity() + self._slack:
            if demand.calls > 2 * len(self._running):  # each makes many calls, so start few at once
                self._burst = self._starts_left = self._least_burst
            await demand.changed.wait()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._starts_left -= 1
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    async def __aenter__(self) -> "Pool":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if self._running and not isinstance(error, asyncio.CancelledError):
                await asyncio.wait(self._running)
        finally:
            if self._running:
                for task in self._running:
                    task.cancel()
                await asyncio.wait(self._running)
        if self.error and not error:
            raise self.error

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        self.error = self.error or error
        self._demand.changed.fire()

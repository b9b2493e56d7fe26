"""What runs on a worker: its tasks share one engine, on the worker's own event loop."""

import asyncio
import logging
import os
import pickle
import tempfile
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from distributed import Reschedule, secede

from causalsweep.engine.calls.call_store import Loss, Reservation
from causalsweep.store.replies import CacheRow, StoredReply, unpack
from causalsweep.store.run_store import CaseRow, TrialRow
from causalsweep.sweep.cluster.connection import SILENCE_S, Orders, Report, Values
from causalsweep.sweep.execution.keys import Keys
from causalsweep.sweep.execution.recorder import LocalExecutor
from causalsweep.sweep.grid import Grid, Trial

_GATHER_S = 0.02  # an exchange costs the driver as much as dozens of calls
_IDLE_S = 0.25
_PATIENCE_S = 1.5
"""How long a task keeps its thread with no word from the driver."""

_runs: dict[str, "_WorkerRun"] = {}


class RemoteCallStore:
    def __init__(self, invocation: str, *, capped: bool) -> None:
        self.invocation = invocation
        self.report = Report()
        self.urgent = asyncio.Event()
        """Set when a call or a task is waiting for the driver."""
        self.capped = capped
        self._lookups: dict[bytes, asyncio.Future[Values | None]] = {}
        self._buying: dict[bytes, asyncio.Task[Any] | None] = {}
        self._grants: dict[int, tuple[asyncio.Future[None], Reservation]] = {}
        self._numbers = count()
        self._stored = asyncio.Event()
        self._stored_once_answered = asyncio.Event()
        self._stored_first: dict[bytes, Values] = {}
        self._cases: set[int] = set()

    @property
    def awaits_driver(self) -> bool:
        return bool(self._lookups or self._grants)

    def receive(self, orders: Orders) -> None:
        self._stored_first |= orders.stored_first
        self._stored_once_answered.set()
        for key, row in orders.found.items():
            lookup = self._lookups.pop(key, None)
            if lookup and not lookup.done():
                lookup.set_result(row)
            elif row is None:
                self.report.given_up.append(key)
        for number in orders.granted:
            grant, call = self._grants.pop(number)
            if grant.done():
                self.release(call, None)
            else:
                grant.set_result(None)

    def take_report(self) -> Report:
        report, self.report = self.report, Report()
        for key, task in list(self._buying.items()):
            if task is None or task.done():
                report.given_up.append(key)
                del self._buying[key]
        self._stored_once_answered, self._stored = self._stored, asyncio.Event()
        self.urgent.clear()
        return report

    def claim(self, key: bytes) -> bool:
        return True

    def unclaim(self, key: bytes) -> None:
        """The driver claims each reply that it tells a worker to buy."""

    async def find(self, key: bytes) -> StoredReply | None:
        lookup = self._lookups[key] = asyncio.get_running_loop().create_future()
        self.report.lookups.append(key)
        self.urgent.set()
        if row := await lookup:
            return unpack(CacheRow(*row))
        self._buying[key] = asyncio.current_task()
        return None

    async def reserve(self, call: Reservation) -> None:
        if self.capped and call.usd:
            number, grant = next(self._numbers), asyncio.get_running_loop().create_future()
            self._grants[number] = grant, call
            self.report.reservations.append((number, call))
            self.urgent.set()
            await grant

    def release(self, call: Reservation, loss: Loss | None) -> None:
        self.report.releases.append((call, loss))

    def count_unreserved(self, call: Reservation) -> None:
        self.release(call, "worst")

    async def keep(self, row: CacheRow, call: Reservation) -> StoredReply | None:
        self._buying.pop(row.key, None)
        self.report.replies.append((tuple(row), call))
        self.urgent.set()
        await self._stored.wait()
        theirs = self._stored_first.pop(row.key, None)
        return unpack(CacheRow(*theirs)) if theirs else None

    def has_case(self, number: int) -> bool:
        return number in self._cases

    def add_case(self, row: CaseRow) -> None:
        self._cases.add(row.number)
        self.report.cases.append(tuple(row))

    def add_trial(self, row: TrialRow) -> None:
        self.report.trials.append(tuple(row))
        self.urgent.set()

    def log(self, line: str) -> None:
        self.report.lines.append((line, False))

    def tell(self, line: str) -> None:
        self.report.lines.append((line, True))


def run_task(run: str, number: int) -> None:
    """A Dask task, in its thread. It lasts until the driver has the trials that it was given."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (current := _runs.get(run)):
        if time.monotonic() > deadline:
            raise Reschedule
        time.sleep(_GATHER_S)
    end = asyncio.run_coroutine_threadsafe(current.wait_for_trials(number), current.loop).result()
    if end is None:
        raise Reschedule
    secede()  # the next task may start, so that a chunk's slowest call holds nothing up
    if not end.result():
        raise Reschedule


async def begin(run: str, grid: bytes, folder: Path, invocation: str, capped: bool) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_not_about_an_exchange)
    if run in _runs:  # the driver had taken this worker for lost
        _runs[run].abandon()
    store = RemoteCallStore(invocation, capped=capped)
    _runs[run] = _WorkerRun(run, pickle.loads(grid), folder, store)


async def exchange(run: str, orders: bytes) -> bytes:
    # Pickled by us: Dask would walk through every row, looking for arrays.
    return pickle.dumps(await _runs[run].exchange(pickle.loads(orders)))


def _is_not_about_an_exchange(record: logging.LogRecord) -> bool:
    return record.args != (exchange.__name__,)


class _WorkerRun:
    """This worker's part in one start of one run."""

    def __init__(self, run: str, grid: Grid, folder: Path, store: RemoteCallStore) -> None:
        self.loop = asyncio.get_running_loop()
        self._run = run
        self._store = store
        log = Path(tempfile.gettempdir()) / f"causalsweep-{run}-{os.getpid()}.log"
        keys = Keys(grid.all_targets, Path.cwd())
        self._executor = LocalExecutor(grid, store, store, keys, folder, log)
        self._chunks: list[asyncio.Queue[list[Values]]] = [asyncio.Queue() for _ in grid.targets]
        self._waiting: dict[int, asyncio.Future[Future[bool] | None]] = {}
        self._running: dict[int, Future[bool]] = {}
        self._work = asyncio.create_task(self._run_lanes())
        self._watchdog = self.loop.call_later(_PATIENCE_S, self._miss_driver)
        self._hears_driver = True

    async def wait_for_trials(self, number: int) -> Future[bool] | None:
        """Gives the task's end, which is true if its trials are back. None if it gets no trials."""
        if not self._hears_driver:
            await asyncio.sleep(_PATIENCE_S)
            return None
        self._waiting[number] = self.loop.create_future()
        self._store.urgent.set()
        return await self._waiting[number]

    async def exchange(self, orders: Orders) -> Report:
        store, engine = self._store, self._executor.engine
        self._watchdog.cancel()
        self._watchdog = self.loop.call_later(_PATIENCE_S, self._miss_driver)
        self._hears_driver = True
        engine.take_share(orders.share)
        store.receive(orders)
        for number in orders.finished:
            if number in self._running:
                self._running.pop(number).set_result(True)
            elif number in self._waiting:
                self._waiting.pop(number).set_result(None)
        if orders.started in self._waiting:
            end = self._running[orders.started] = Future()
            self._waiting.pop(orders.started).set_result(end)
        for model, trials in orders.chunk.items():
            self._chunks[model].put_nowait(trials)
        if orders.halt:
            engine.halt(None)
        for client, chunks in zip(engine.clients, self._chunks, strict=False):
            if client.context.stop.reason and chunks.empty():
                chunks.put_nowait([])  # wakes a lane that waits for trials
        if not (orders.halt or orders.finished or store.awaits_driver):
            with suppress(TimeoutError):
                await asyncio.wait_for(store.urgent.wait(), _IDLE_S)
        await asyncio.sleep(_GATHER_S)
        report = store.take_report()
        report.waiting = list(self._waiting)
        report.error, report.last = self._executor.error, self._work.done()
        report.tallies = list(self._executor.tallies)
        if report.last:
            self.abandon()
            self._work.result()
        return report

    def abandon(self) -> None:
        self._free_threads()
        self._watchdog.cancel()
        self._work.cancel()
        while self._running:
            self._running.popitem()[1].set_result(False)
        if _runs.get(self._run) is self:
            del _runs[self._run]

    def _miss_driver(self) -> None:
        """A killed driver's tasks must not keep the next command's from starting."""
        self._free_threads()
        self._watchdog = self.loop.call_later(SILENCE_S - _PATIENCE_S, self.abandon)

    def _free_threads(self) -> None:
        self._hears_driver = False
        while self._waiting:
            self._waiting.popitem()[1].set_result(None)

    async def _run_lanes(self) -> None:
        async with self._executor.engine, asyncio.TaskGroup() as lanes:
            for model in range(len(self._chunks)):
                lanes.create_task(self._lane(model))

    async def _lane(self, model: int) -> None:
        await self._executor.lane(model, self._feed(model), self._store)
        self._store.report.ended[model] = self._executor.engine.clients[model].context.stop.reason

    async def _feed(self, model: int) -> AsyncIterator[Trial]:
        chunk: list[Values] = []
        while True:
            self._store.report.wanted.append(model)  # the next one travels while this one runs
            self._store.urgent.set()
            for values in chunk:
                yield Trial(*values)
            if not (chunk := await self._chunks[model].get()):
                return

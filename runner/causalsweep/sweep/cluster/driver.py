"""Keeps Dask's queue filled, gives each task that starts its trials, and stores what comes back."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import count
from typing import Any

import cloudpickle
from distributed import KilledWorker, Reschedule

from causalsweep.core.errors import InputError
from causalsweep.core.events import STOPPED, Events, Tally
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.store.database import StoreError
from causalsweep.store.run_store import CaseRow, TrialRow
from causalsweep.sweep.cluster import worker
from causalsweep.sweep.cluster.connection import Cluster, Link, Orders, Report
from causalsweep.sweep.execution.recorder import Recorder
from causalsweep.sweep.grid import Trial
from causalsweep.sweep.prepare import Sweep

_LOOK_FOR_WORKERS_S = 1.0
_LARGEST_CHUNK = 128
_MOST_REJOINS = 3
_QUEUED_PER_THREAD = 3  # Dask sends up to two to a thread
_MOST_QUEUED_AHEAD = 256
_CARRY_ON = "The same command carries on, with or without a cluster."


class ChunkTasks:
    """A run's Dask tasks, each of which runs one chunk of trials.

    A task is given its trials when Dask starts it. Only then is it known which models have room on
    that worker, what the budget allows and which arms have stopped.
    """

    def __init__(self, client: Any) -> None:
        self.run = uuid.uuid4().hex
        self._client = client
        self._function = _task_function()
        self._numbers = count()
        self._preferred: Sequence[str] | None = None
        self._queued: dict[int, Any] = {}
        self._started: dict[int, Any] = {}
        self.without_progress: set[int] = set()
        """Tasks since whose first start nothing has been stored."""

    def __contains__(self, number: int) -> bool:
        return number in self._queued or number in self._started

    def keep_queued(self, wanted: int, preferred: Sequence[str] | None = None) -> None:
        """Submit or cancel tasks until this many are yet to start, for these workers or any."""
        while len(self._queued) > (wanted if preferred == self._preferred else 0):
            self._queued.popitem()[1].release()
        self._preferred = preferred
        while len(self._queued) < wanted:
            number = next(self._numbers)
            self._queued[number] = self._client.submit(
                self._function,
                self.run,
                number,
                key=(f"causalsweep-{self.run}", number),
                workers=preferred,
                allow_other_workers=bool(preferred),
                fifo_timeout="0s",  # so that a lost worker's tasks are the first to run again
            )

    def note_start(self, number: int) -> None:
        if number in self._queued:
            self._started[number] = self._queued.pop(number)
            self.without_progress.add(number)

    async def forget_finished(self) -> str | None:
        """Gives a reason to stop the run, if Dask has given up on a task and another won't do."""
        done = {
            number: futures.pop(number)
            for futures in (self._queued, self._started)
            for number in list(futures)
            if futures[number].done()
        }
        for number, future in done.items():
            if future.status != "error":
                continue
            if not isinstance(error := await future.exception(), KilledWorker):
                return f"A task failed on the cluster ({error!r}). See the workers' logs."
            if number in self.without_progress:  # each new worker would buy the same calls again
                return (
                    "Workers keep dying with no reply stored in between. See their logs and their "
                    "memory limit."
                )
        return None


def _task_function() -> Callable[[str, int], None]:
    """A nested function is pickled whole, so the scheduler needs no causalsweep to load it."""

    def trials(run: str, number: int) -> None:
        try:
            from causalsweep.sweep.cluster.worker import run_task
        except ImportError:  # the driver names this worker, and leaves it out
            time.sleep(1)
            raise Reschedule from None
        run_task(run, number)

    return trials


def _take(recorder: Recorder, model: int, workers: int) -> list[Trial]:
    """One model's part of a chunk, as whole cases, whose trials share work."""
    progress, chunk = recorder.models[model], list[Trial]()
    # Chunks shrink towards the end, so that no worker is left with a long tail.
    size = min((progress.planned - progress.begun) // (8 * workers) + 1, _LARGEST_CHUNK)
    while (trial := recorder.peek(model)) and (
        len(chunk) < size or trial.case_number == chunk[-1].case_number
    ):
        if not recorder.take(model):
            break
        chunk.append(trial)
    return chunk


class Driver:
    def __init__(
        self, cluster: Cluster, sweep: Sweep, store: LocalCallStore, events: Events
    ) -> None:
        self.stopped: list[str] = []
        self._cluster = cluster
        self._sweep = sweep
        self._store = store
        self._events = events
        self._tasks = ChunkTasks(cluster.client)
        self._grid = cloudpickle.dumps(sweep.grid)
        self._halt: str | None = None
        self._links: dict[str, Link] = {}
        self._buyers: dict[bytes, Link] = {}
        self._recorder: Recorder
        self._tallies: dict[Link, list[Tally]] = {}
        self._rejoins_left: dict[str, int] = {}
        self._threads: dict[str, int] = {}
        self._had_workers = True
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        # Every worker needs at least one call's worth of every bound on concurrency.
        shared = [target for target in sweep.grid.all_targets if target.endpoint.preset != "local"]
        self._most_workers = min((target.concurrency or 2**31 for target in shared), default=2**31)

    @property
    def tallies(self) -> Sequence[Tally]:
        totals, links = [], self._links.values()
        for model in range(len(self._sweep.grid.all_targets)):
            total = _total([tallies[model] for tallies in self._tallies.values()])
            if total.state == STOPPED and any(model not in link.ended for link in links):
                total.state = ""  # other workers go on with it
            if not (self._halt or any(link.running or link.waiting for link in links)):
                total.show("waiting for workers")
            totals.append(total)
        return totals

    def halt(self, reason: str) -> None:
        if self._halt is None:
            self._halt = reason
            self.stopped.append(reason)
            self._events.tell(reason)
            self._changed.set()

    async def run(self, recorder: Recorder) -> None:
        self._recorder = recorder
        async with asyncio.TaskGroup() as group:
            while not self._halt and not self._is_done():
                for address in await self._new_workers():
                    self._links[address] = Link(self._store, self._buyers, self.halt)
                    group.create_task(self._serve(address))
                self._changed.clear()
                if failure := await self._tasks.forget_finished():
                    self.halt(f"{failure} {_CARRY_ON}")
                self._fill_queue()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _LOOK_FOR_WORKERS_S)
            self._halt = self._halt or "The run is over."
            self._fill_queue()
        if self._error:
            raise self._error

    def _fill_queue(self) -> None:
        """Let Dask see the work that is left, since an adaptive cluster is sized by it."""
        models = enumerate(self._recorder.models)
        left = [m.planned - m.begun for model, m in models if self._recorder.has_more(model)]
        if self._halt or not left:
            self._tasks.keep_queued(0)
        elif len(self._links) == self._most_workers:  # more workers would be of no use
            threads = sum(self._threads.get(address, 0) for address in self._links)
            self._tasks.keep_queued(_QUEUED_PER_THREAD * threads, sorted(self._links))
        else:
            ahead = min(max(left) // _LARGEST_CHUNK + 1, _MOST_QUEUED_AHEAD)
            self._tasks.keep_queued(_QUEUED_PER_THREAD * sum(self._threads.values()) + ahead)

    def _is_done(self) -> bool:
        """Whether each model has no trial left, or has been stopped on every worker."""
        links = self._links.values()
        if any(link.trials for link in links):
            return False
        return all(
            not self._recorder.has_more(model)
            or (links and all(model in link.ended for link in links))
            for model in range(len(self._recorder.models))
        )

    async def _new_workers(self) -> list[str]:
        try:
            present = self._threads = await self._cluster.workers()
        except Exception as error:  # Dask has no one class for a lost connection
            self.halt(f"The scheduler at {self._cluster.address} is gone ({error!r}). {_CARRY_ON}")
            return []
        if self._had_workers and not present:
            self._events.tell(
                f"The scheduler at {self._cluster.address} has no workers. The run waits, without "
                "a time limit, until one joins. Interrupt it to stop."
            )
        self._had_workers = bool(present)
        free = [a for a in present if a not in self._links and self._rejoins_left.get(a, 1) > 0]
        if present and not free and not self._links:
            self.halt("No worker of the cluster can go on with this run; the log says why.")
        return free[: self._most_workers - len(self._links)]

    async def _serve(self, address: str) -> None:
        link, run, lost = self._links[address], self._tasks.run, True
        store, cluster = self._store, self._cluster
        try:
            await cluster.check(address)
            terms = (self._sweep.file.folder, store.invocation, store.capped)
            await cluster.call(address, worker.begin, run, self._grid, *terms)
            self._events.tell(f"Worker {address} joins.")
            while lost:
                orders = self._orders_for(link)
                answer = await cluster.call(address, worker.exchange, run, pickle.dumps(orders))
                report: Report = pickle.loads(answer)
                link.share, self._tallies[link] = orders.share, report.tallies
                self._record(address, link, report)
                await link.serve(report)
                lost = not report.last
            self._rejoins_left[address] = 0
        except StoreError as error:
            self.halt(str(error))
        except InputError as error:
            self._rejoins_left[address] = 0
            self._events.tell(f"A worker is left out: {error}")
        except Exception as error:  # whatever Dask or the worker raised, the others carry on
            self._rejoins_left[address] = self._rejoins_left.get(address, _MOST_REJOINS) - 1
            self._events.log(f"{address}: {error!r}")
            fate = "is lost. Its trials go to the others" if link.trials else "leaves"
            self._events.tell(f"Worker {address} {fate}.")
        finally:
            del self._links[address]
            link.close(lost=lost)
            for trial in link.trials.values():
                self._recorder.give_back(trial)
            for tally in self._tallies.get(link, ()):
                tally.in_flight, tally.state = 0, ""

    def _orders_for(self, link: Link) -> Orders:
        orders, link.orders = link.orders, Orders()
        orders.share, orders.halt = 1 / len(self._links), self._halt
        orders.finished = [task for task in link.waiting if task not in self._tasks]
        for task, numbers in list(link.running.items()):
            if link.trials.keys().isdisjoint(numbers):
                orders.finished.append(task)
                del link.running[task]
        ready = [task for task in link.waiting if task not in orders.finished]
        # A newcomer starts only when the others have made room for it within the limits.
        others = (other.share for other in self._links.values() if other is not link)
        if ready and not self._halt and max(others, default=0) <= orders.share:
            for model in sorted(link.wanted - link.ended.keys()):
                if trials := _take(self._recorder, model, len(self._links)):
                    link.wanted.discard(model)
                    link.trials.update((trial.number, trial) for trial in trials)
                    link.running.setdefault(ready[0], []).extend(trial.number for trial in trials)
                    orders.chunk[model] = list(map(tuple, trials))
        if orders.chunk:
            orders.started = ready[0]
            self._tasks.note_start(ready[0])
            self._fill_queue()
        return orders

    def _record(self, address: str, link: Link, report: Report) -> None:
        for line, for_user in report.lines:
            (self._events.tell if for_user else self._events.log)(f"{address}: {line}")
        if report.error:
            self._error = self._error or report.error
            self._halt = self._halt or "The run is over."
        if report.replies or report.trials:
            self._tasks.without_progress.clear()
        for case in report.cases:
            self._recorder.add_case(CaseRow(*case))
        for row in report.trials:
            del link.trials[row[0]]
            self._recorder.add_trial(TrialRow(*row))
        link.waiting = report.waiting
        link.wanted.update(report.wanted)
        link.ended |= report.ended
        for model, reason in report.ended.items():
            if reason and not self._halt:
                self.stopped.append(reason)
            for number in [n for n, trial in link.trials.items() if trial.model == model]:
                self._recorder.give_back(link.trials.pop(number))
        if not link.trials and self._is_done():
            self._changed.set()


def _total(tallies: Sequence[Tally]) -> Tally:
    total = Tally()
    for name in (field.name for field in fields(Tally)):
        values = [getattr(tally, name) for tally in tallies]
        is_text = isinstance(getattr(total, name), str)
        setattr(total, name, next(filter(None, values), "") if is_text else sum(values))
    return total

"""The work of a profile, which is the same at every concurrency, and the timing of its calls."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import ceil
from random import Random
from time import perf_counter
from typing import NamedTuple

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.client import Client
from causalsweep.engine.waiting import CallFailed, Demand, Halted, Pool, Pulse
from causalsweep.providers.types import Question
from causalsweep.report.latency_profile import Level, TimedCall
from causalsweep.store.replies import StoredReply
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.planning.dry_run import StandIn, first_trials
from causalsweep.sweep.trial import run_trial
from causalsweep.task_api.task import prepare_case

_LONGEST_TRIAL = 4
"""As a multiple of the calls wanted. Of a longer trial, only some calls are made."""
_WAVES = 5
_MOST_KEPT = 2048

_has_waited: ContextVar[bool] = ContextVar("has_waited")

_SPARE_JOBS = 4


class Job(NamedTuple):
    trial: Trial
    """Its `repeat` is unique, so that no two jobs share a reply."""
    question: Question | None = None
    """One call to make in place of the whole trial."""


@dataclass(slots=True)
class _Cell:
    trial: Trial
    calls: int = 0
    worst_usd: float = 0.0
    openers: list[Question] = field(default_factory=list)
    """The calls that wait for no reply."""
    is_whole: bool = True


class ProfileSample:
    """A round is a job or a few from each cell. Every round takes new cases while there are any."""

    def __init__(self, grid: Grid, cells: list[_Cell], calls: int) -> None:
        self._repeats_prompts = False
        self._grid = grid
        self._cells = cells
        self._calls = calls
        self._rounds = self._jobs = 0

    @classmethod
    async def draw(cls, grid: Grid, target: Target, calls: int) -> "ProfileSample":
        """Cells in a seeded order, until a round has this many calls."""
        cells: list[_Cell] = []
        random = Random(0)
        for trial in sorted(first_trials(grid, 0), key=lambda _: random.random()):
            if sum(cell.calls for cell in cells) >= calls:
                break
            cells.append(await _dry_run(grid, trial, target, calls))
        return cls(grid, [cell for cell in cells if cell.calls], calls)

    def notices(self) -> Iterator[str]:
        trials = (cell.trial for cell in self._cells if not cell.is_whole)
        if cut := sorted({self._grid.blocks[t.block].arms[t.arm].label for t in trials}):
            yield (
                f"Trials of over {_LONGEST_TRIAL * self._calls:,} calls ({', '.join(cut)}) were "
                "timed in part, and are left out of the right answers. Raise --calls to score them."
            )
        if self._repeats_prompts:
            yield (
                "The manifest has too few cases, so some prompts were sent more than once. A "
                "server that caches prompts answers those sooner."
            )

    def size(self, concurrency: int) -> tuple[int, float]:
        """The calls at this concurrency by the dry run, and the sum of their worst cases."""
        cells = self._cells * self._rounds_at(concurrency)
        return sum(cell.calls for cell in cells), sum(cell.worst_usd for cell in cells)

    def jobs(self, concurrency: int) -> Iterator[Job]:
        for _ in range(self._rounds_at(concurrency)):
            for cell in self._cells:
                yield from self._jobs_of(cell, self._rounds)
            self._rounds += 1

    def _rounds_at(self, concurrency: int) -> int:
        """Enough calls for several waves, and enough chains to keep every slot busy."""
        if not self._cells:
            return 0
        calls = sum(cell.calls for cell in self._cells)
        at_once = sum(min(len(cell.openers), cell.calls) for cell in self._cells)
        return ceil(max(max(self._calls, _WAVES * concurrency) / calls, 2 * concurrency / at_once))

    def _jobs_of(self, cell: _Cell, number: int) -> Iterator[Job]:
        size = 1 if cell.is_whole else cell.calls
        known = len(self._grid.blocks[cell.trial.block].series if cell.is_whole else cell.openers)
        for index in range(number * size, (number + 1) * size):
            self._repeats_prompts |= index >= known
            self._jobs += 1
            trial = cell.trial._replace(repeat=self._jobs)
            if cell.is_whole:
                yield Job(trial._replace(case=index % known))
            else:
                yield Job(trial, cell.openers[index % known])


async def _dry_run(grid: Grid, trial: Trial, target: Target, wanted: int) -> _Cell:
    cell, longest = _Cell(trial), _LONGEST_TRIAL * wanted

    def watch(called: Target, call: Call, _: object) -> None:
        if called is not target:
            raise InputError("it calls another model")
        if cell.calls > max(longest, _MOST_KEPT):
            raise Halted("enough is known")
        cell.calls += 1
        cell.worst_usd += target.worst_case(call.question)
        if not _has_waited.get():
            cell.openers.append(call.question)
        _has_waited.set(True)

    _has_waited.set(False)
    placeholder = grid.blocks[trial.block].task.placeholder
    with suppress(Halted, BaseExceptionGroup):
        await run_trial(grid, trial, StandIn(target, None, placeholder, watch), judged=False)
    if cell.calls <= longest:
        return cell
    part = ceil(wanted / _LONGEST_TRIAL)
    return _Cell(trial, part, cell.worst_usd * part / cell.calls, cell.openers, is_whole=False)


@dataclass(slots=True)
class _Timer:
    """Answers one job. A slot is held through waits and retries, which count in throughput."""

    client: Client
    target: Target
    level: Level
    demand: Demand
    slots: asyncio.Queue[None]
    """It has an item for each slot that is held."""
    task: str
    strategy: str

    async def reply(self, call: Call) -> StoredReply:
        if call.target is not self.target:
            raise CallFailed(f"{self.strategy} calls another model, and a profile times only one")
        self.demand.calls += 1
        try:
            await self.slots.put(None)
            held, began = self.slots.qsize(), perf_counter()
            try:
                reply = await self.client.reply(call)
            finally:
                self.slots.get_nowait()
        finally:
            self.demand.calls -= 1
            self.demand.changed.fire()
        timed = TimedCall.of(reply, self.task, self.strategy, held, began, perf_counter())
        self.level.calls.setdefault(call.key, timed)
        return reply


async def measure(grid: Grid, jobs: Iterable[Job], client: Client, concurrency: int) -> Level:
    """If the model is stopped, this gives what was measured until then."""
    level = Level(client.target.model.label, concurrency)
    demand, slots = Demand(lambda: concurrency, Pulse()), asyncio.Queue[None](concurrency)
    process = SecondProcess()

    async def work(job: Job) -> None:
        block = grid.blocks[job.trial.block]
        task, label = block.task, block.arms[job.trial.arm].label
        replier = _Timer(client, client.target, level, demand, slots, task.name, label)
        try:
            if job.question:
                await replier.reply(client.target.call(job.question, job.trial.repeat, 0))
                return
            await prepare_case(block.series, job.trial.case, "prompts", process)
            trial = await run_trial(grid, job.trial, replier, judged=False)
        except CallFailed as error:
            level.errors.append(str(error))
        except (Halted, Closed, BaseExceptionGroup):  # a strategy's task group wraps `Halted`
            pass
        else:
            row = orjson.loads(trial.columns)
            if trial.status == "failed":
                level.errors.append(row["error"])
            elif task.counted_correct and not task.judge and row.get(task.scored_if) is not False:
                level.right += sum(row.get(column) or 0 for column in task.counted_correct)
                level.scored_calls += trial.calls.count(b"\n")

    async with process, Pool(demand, _SPARE_JOBS) as pool:
        for job in jobs:
            await pool.room()
            if client.context.stop.reason or pool.error:
                break
            pool.start(work(job))
    level.throttled = client.context.tally.throttled
    return level

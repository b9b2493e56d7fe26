"""Measures latency and throughput at several concurrencies, with the real prompts.

It keeps no reply, and its spending counts against the budget.
"""

import asyncio
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from pathlib import Path
from random import Random
from time import perf_counter
from typing import NamedTuple

import orjson

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.core.text import count, dollars
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.client import Client
from causalsweep.engine.limits.gate import DEFAULT_CEILING
from causalsweep.engine.waiting import CallFailed, Demand, Halted, Pool, Pulse
from causalsweep.local.models import MOST_SLOTS
from causalsweep.providers.types import Question
from causalsweep.report.latency_profile import Level, TimedCall
from causalsweep.report.run_status import open_batches_usd
from causalsweep.report.trials import cache_of
from causalsweep.store.cache import Cache
from causalsweep.store.replies import StoredReply
from causalsweep.store.run_store import RunStore, running
from causalsweep.sweep.execution.progress import Interrupts, Observer
from causalsweep.sweep.execution.recorder import LocalExecutor
from causalsweep.sweep.execution.starting import PROFILE, RunLog
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.planning.dry_run import StandIn, first_trials
from causalsweep.sweep.planning.plan import spending_cap
from causalsweep.sweep.running import Ready
from causalsweep.sweep.trial import run_trial
from causalsweep.task_api.task import prepare_case

_LONGEST_TRIAL = 4
"""As a multiple of the calls wanted. Of a longer trial, only some calls are made."""
_WAVES = 5
_MOST_KEPT = 2048
_SPARE_JOBS = 4

_has_waited: ContextVar[bool] = ContextVar("has_waited")

_LADDER = (1, 4, 16, 64)
_LOCAL_LADDER = (1, 2, 4)
_INTERRUPTED = "Interrupted. The concurrencies that were finished are kept."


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


@dataclass(slots=True)
class ProfileSample:
    """A round is a job or a few from each cell. Every round takes new cases while there are any."""

    grid: Grid
    cells: list[_Cell]
    calls: int
    rounds: int = 0
    last_repeat: int = 0
    repeats_prompts: bool = False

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
        trials = (cell.trial for cell in self.cells if not cell.is_whole)
        if cut := sorted({self.grid.blocks[t.block].arms[t.arm].label for t in trials}):
            yield (
                f"Trials of over {_LONGEST_TRIAL * self.calls:,} calls ({', '.join(cut)}) were "
                "timed in part, and are left out of the right answers. Raise --calls to score them."
            )
        if self.repeats_prompts:
            yield (
                "The manifest has too few cases, so some prompts were sent more than once. A "
                "server that caches prompts answers those sooner."
            )

    def size(self, concurrency: int) -> tuple[int, float]:
        """The calls at this concurrency by the dry run, and the sum of their worst cases."""
        cells = self.cells * self._rounds_at(concurrency)
        return sum(cell.calls for cell in cells), sum(cell.worst_usd for cell in cells)

    def jobs(self, concurrency: int) -> Iterator[Job]:
        for _ in range(self._rounds_at(concurrency)):
            for cell in self.cells:
                series = self.grid.blocks[cell.trial.block].series
                size, known = (1, len(series)) if cell.is_whole else (cell.calls, len(cell.openers))
                for index in range(self.rounds * size, (self.rounds + 1) * size):
                    self.repeats_prompts |= index >= known
                    self.last_repeat += 1
                    trial = cell.trial._replace(repeat=self.last_repeat)
                    if cell.is_whole:
                        yield Job(trial._replace(case=index % known))
                    else:
                        yield Job(trial, cell.openers[index % known])
            self.rounds += 1

    def _rounds_at(self, concurrency: int) -> int:
        """Enough calls for several waves, and enough chains to keep every slot busy."""
        if not self.cells:
            return 0
        calls = sum(cell.calls for cell in self.cells)
        at_once = sum(min(len(cell.openers), cell.calls) for cell in self.cells)
        return ceil(max(max(self.calls, _WAVES * concurrency) / calls, 2 * concurrency / at_once))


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


@dataclass(slots=True)
class Profile:
    folder: Path
    levels: list[Level] = field(default_factory=list)
    """Those that ran to their end."""
    notices: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    spent_usd: float | None = None


async def run_profile(
    ready: Ready,
    models: Sequence[str],
    ladder: Sequence[int],
    calls: int,
    observer: Observer,
    interrupts: Interrupts,
) -> Profile:
    """One model and one concurrency at a time, so that none slows another."""
    known = {target.model.label: target for target in ready.sweep.grid.targets}
    for label in models:
        if label not in known:
            hint = did_you_mean(label, known)
            raise InputError(f"{ready.sweep.file.name} has no model {label!r}. {hint}")
    targets = [known[label] for label in dict.fromkeys(models or known)]
    if max(ladder, default=0) > MOST_SLOTS and any(t.endpoint.preset == "local" for t in targets):
        raise InputError(f"--concurrency: a local model takes at most {MOST_SLOTS} calls at once.")
    found = Profile(ready.folder / PROFILE)

    async def time_model(target: Target, steps: Sequence[int]) -> None:
        label, grid = target.model.label, ready.sweep.grid
        sample = await ProfileSample.draw(grid, _at(target, 1), calls)
        planned, worst = map(sum, zip(*map(sample.size, steps), strict=True))
        risk = f" Their worst cases add up to {dollars(worst)}." if worst else ""
        listed = ", ".join(map(str, steps))
        log.tell(f"{label}: about {planned:,} calls, with {listed} at once.{risk}")
        for at_once in steps:
            own = replace(grid, targets=(_at(target, at_once),))
            paths = ready.sweep.file.folder, found.folder / "local-server.log"
            async with LocalExecutor(own, store, log, ready.keys, *paths).engine as engine:
                interrupts.notify(partial(engine.halt, _INTERRUPTED))
                level = await measure(own, sample.jobs(at_once), engine.clients[0], at_once)
            found.stopped += engine.stopped
            if engine.stopped:
                break
            log.tell(f"{label}: {count(len(level.calls), 'call')} with {at_once} at once.")
            if level.errors:
                failed = f"{count(len(level.errors), 'trial')} failed with {at_once} at once"
                found.stopped.append(f"{label}: {failed}. The first: {level.errors[0]}")
            if len(level.calls) <= at_once:
                break
            found.levels.append(level)
        found.notices += sample.notices()

    with (
        running(ready.folder),
        RunStore(found.folder, write=True) as ledger,  # it lasts, beside the run's
        tempfile.TemporaryDirectory(prefix="causalsweep-") as scratch,
        Cache(Path(scratch), write=True) as cache,
        closing(RunLog(found.folder, observer.tell)) as log,
    ):
        with RunStore(ready.folder) as run:
            held = open_batches_usd(run, cache_of(run)) if run.fact("cache") else 0
            used = run.used_usd() + held + ledger.used_usd()
        start = ledger.begin()  # without facts, nothing takes it for a run
        store = LocalCallStore(cache, ledger, start, spending_cap(ready.sweep, used), used)
        try:
            for target in targets:
                if not interrupts.count:
                    await time_model(target, ladder or _ladder(target))
        finally:
            await store.writer.close()
            ledger.end(start, [])
    found.spent_usd = None if store.budget.unpriced else store.budget.spent
    if store.budget.has_slowed:
        found.notices.append("The budget held calls back. Raise budget_usd, or lower max_tokens.")
    return found


def _ladder(target: Target) -> list[int]:
    """The usual steps, within the manifest's bound or else the preset's."""
    given = target.concurrency
    if target.endpoint.preset == "local":
        return sorted({*_LOCAL_LADDER, given or 1})
    most = given or target.endpoint.quirks.ceiling or DEFAULT_CEILING
    return sorted({min(step, most) for step in _LADDER})


def _at(target: Target, concurrency: int) -> Target:
    """With live calls, streamed for their first token unless the manifest says not to."""
    model, endpoint = target.model, target.endpoint
    stream = endpoint.settings.stream is not False if model.stream is None else model.stream
    settings = endpoint.settings.model_copy(update={"concurrency": None})
    return replace(
        target,
        model=model.model_copy(update={"concurrency": concurrency, "stream": stream}),
        endpoint=replace(endpoint, settings=settings),
        batch=False,
    )

"""Runs a profile's jobs with a fixed number of calls in flight, and times them."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from time import perf_counter

import orjson

from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.client import Client
from causalsweep.engine.waiting import CallFailed, Demand, Halted, Pool, Pulse
from causalsweep.report.latency_profile import Level, TimedCall
from causalsweep.store.replies import StoredReply
from causalsweep.sweep.grid import Grid
from causalsweep.sweep.profiling.sample import Job
from causalsweep.sweep.trial import run_trial
from causalsweep.task_api.task import prepare_case

_SPARE_JOBS = 4


class _Slots:
    """A slot is held also through waits and retries, so its time sets the throughput."""

    def __init__(self, client: Client, level: Level) -> None:
        self.client = client
        self.level = level
        self.demand = Demand(lambda: level.concurrency, Pulse())
        self._free = asyncio.Semaphore(level.concurrency)
        self._held = 0

    async def reply(self, call: Call, task: str, strategy: str) -> StoredReply:
        self.demand.calls += 1
        try:
            async with self._free:
                self._held += 1
                held, began = self._held, perf_counter()
                try:
                    reply = await self.client.reply(call)
                finally:
                    self._held -= 1
        finally:
            self.demand.calls -= 1
            self.demand.changed.fire()
        self.level.calls.setdefault(
            call.key, TimedCall.of(reply, task, strategy, held, began, perf_counter())
        )
        return reply


@dataclass(slots=True)
class _JobReplier:
    target: Target
    demand: Demand
    slots: _Slots
    task: str
    strategy: str

    async def reply(self, call: Call) -> StoredReply:
        return await self.slots.reply(call, self.task, self.strategy)

    def other(self, target: Target) -> "_JobReplier":
        raise CallFailed(f"{self.strategy} calls another model, and a profile times only one")


async def measure(grid: Grid, jobs: Iterable[Job], client: Client, concurrency: int) -> Level:
    """If the model is stopped, this gives what was measured until then."""
    level = Level(client.target.model.label, concurrency)
    slots, process = _Slots(client, level), SecondProcess()

    async def work(job: Job) -> None:
        block = grid.blocks[job.trial.block]
        task, label = block.task, block.arms[job.trial.arm].label
        replier = _JobReplier(client.target, slots.demand, slots, task.name, label)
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
            elif task.judge:
                return
            elif task.counted_correct and row.get(task.scored_if or "") is not False:
                level.right += sum(row.get(column) or 0 for column in task.counted_correct)
                level.scored_calls += trial.calls.count(b"\n")

    async with process, Pool(slots.demand, _SPARE_JOBS) as pool:
        for job in jobs:
            await pool.room()
            if client.context.stop.reason or pool.error:
                break
            pool.start(work(job))
    level.throttled = client.context.tally.throttled
    return level

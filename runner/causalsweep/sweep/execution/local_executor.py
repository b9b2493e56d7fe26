"""Runs trials on this machine: a lane for each model, so that none waits for another."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from causalsweep.core.events import Events
from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.engine.calls.call_store import CallStore
from causalsweep.engine.calls.target import Target
from causalsweep.engine.calls.trial_ask import TRIAL_SLACK
from causalsweep.engine.client import Engine
from causalsweep.engine.waiting import Halted, Pool
from causalsweep.local.models import DEFAULT_SLOTS, serve
from causalsweep.store.run_store import CaseRow, TrialRow
from causalsweep.sweep.execution.keys import Keys
from causalsweep.sweep.execution.recorder import Recorder
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.trial import case_row, run_trial
from causalsweep.task_api.task import Stage, prepare_case

_POLL_S = 0.1


class Sink(Protocol):
    def has_case(self, number: int) -> bool: ...

    def add_case(self, row: CaseRow) -> None: ...

    def add_trial(self, row: TrialRow) -> None: ...


class LocalExecutor:
    """`home` is the manifest's folder, and `log` is for the servers of local models."""

    def __init__(
        self, grid: Grid, store: CallStore, events: Events, keys: Keys | None, home: Path, log: Path
    ) -> None:
        def launch(target: Target) -> AbstractAsyncContextManager[str]:
            name, slots = target.model.id, target.model.concurrency or DEFAULT_SLOTS
            return serve(name, home, log_path=log, notify=events.tell, slots=slots)

        self._grid = grid
        self._process = SecondProcess()
        self.engine = Engine(grid.all_targets, store, events, keys, launch)
        self.tallies = [client.context.tally for client in self.engine.clients]
        self.stopped = self.engine.stopped
        self.error: Exception | None = None
        """What ended the run early, such as a series that has run out of cases."""

    def halt(self, reason: str) -> None:
        self.engine.halt(reason)
        self._process.close()

    async def run(self, recorder: Recorder) -> None:
        async def all_pending(model: int) -> AsyncIterator[Trial]:
            stop = self.engine.clients[model].context.stop
            while recorder.has_more(model) and not stop.reason:
                if trial := recorder.take(model):
                    yield trial
                else:
                    await recorder.trial_ended.wait(_POLL_S)

        async with self.engine, asyncio.TaskGroup() as lanes:
            for model in range(len(self._grid.targets)):
                lanes.create_task(self.lane(model, all_pending(model), recorder))
        if self.error:
            raise self.error

    async def lane(self, model: int, trials: AsyncIterable[Trial], sink: Sink) -> None:
        """Run one model's trials until there are no more, or the model is stopped."""
        client = self.engine.clients[model]

        async def work(trial: Trial) -> None:
            if self.error:
                return
            try:
                await self._prepare(trial, "prompts")
                row = await run_trial(self._grid, trial, client, process=self._process)
                if not sink.has_case(trial.case_number):
                    await self._prepare(trial, "baselines")
                if not sink.has_case(trial.case_number):  # another trial may have come first
                    sink.add_case(case_row(self._grid, trial))
                sink.add_trial(row)
            except (Halted, Closed, BaseExceptionGroup):  # a strategy's task group wraps `Halted`
                pass
            except Exception as error:  # raised now, it would cancel calls that are paid for
                self.error = self.error or error
                self.engine.halt(None)
                self._process.close()

        async with self._process, Pool(client.demand, TRIAL_SLACK) as pool:
            async for trial in trials:
                await pool.room()
                if client.context.stop.reason:
                    return
                pool.start(work(trial))

    async def _prepare(self, trial: Trial, stage: Stage) -> None:
        await prepare_case(self._grid.blocks[trial.block].series, trial.case, stage, self._process)

"""Hands out the trials that are left, as far as the budget goes, and runs and stores them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import orjson

from causalsweep.core.events import STOPPED, Events
from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.engine.calls.call_store import Budget, CallStore, LocalCallStore
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.calls.trial_ask import TRIAL_SLACK
from causalsweep.engine.client import Engine
from causalsweep.engine.waiting import Halted, Pool, Pulse
from causalsweep.local.models import DEFAULT_SLOTS, serve
from causalsweep.store.run_grid import DONE, Cells, GridWriter, trial_states
from causalsweep.store.run_store import CaseRow, RunStore, TrialRow
from causalsweep.sweep.execution.keys import Keys
from causalsweep.sweep.execution.progress import ModelProgress
from causalsweep.sweep.grid import Grid, Trial, Verdict
from causalsweep.sweep.planning.dry_run import StandIn, first_trials
from causalsweep.sweep.trial import case_row, run_trial
from causalsweep.task_api.task import prepare_case

if TYPE_CHECKING:
    from causalsweep.sweep.execution.early_stopping import EarlyStopping
    from causalsweep.sweep.execution.search import Search

_MARGIN = 1.25
_STORED_TRIALS_READ = 500
_FAILURES_TOLD = 5

_POLL_S = 0.1


@dataclass(slots=True)
class _Estimate:
    """What a trial will cost: a dry run's worst case, until a trial has finished."""

    worst: float = 0.0
    total: float = 0.0
    trials: int = 0

    @property
    def usd(self) -> float:
        return _MARGIN * self.total / self.trials if self.trials else self.worst

    def add(self, cost: float) -> None:
        self.total += cost
        self.trials += 1


class TrialFunds:
    def __init__(self, grid: Grid, budget: Budget, models: Sequence[ModelProgress]) -> None:
        self._grid = grid
        self._budget = budget
        self._models = models
        self._by_cell: dict[tuple[int, int, int], _Estimate] = {}
        self._by_model = [_Estimate() for _ in models]
        self._open: dict[int, tuple[Trial, float]] = {}
        self._promised = [0.0] * len(models)

    async def estimate_costs(self, run: RunStore, limit: int | None) -> None:
        """Dry-run each cell, and read what stored trials cost. Until then, none is held back."""
        for model, overall in enumerate(self._by_model):
            firsts = first_trials(self._grid, model, limit)
            worst = {trial.cell: await self._worst_case(trial) for trial in firsts}
            self._by_cell |= {cell: _Estimate(usd) for cell, usd in worst.items()}
            overall.worst = sum(worst.values()) / max(len(worst), 1)
            for trial in islice(self._grid.trials(model, limit), _STORED_TRIALS_READ):
                if row := run.trial(trial.number):
                    self._learn(trial, row)

    def begin(self, trial: Trial) -> bool:
        """Count the trial as begun, unless those under way and slower models need the money.

        With no trial under way, the model that is furthest behind always begins one.
        """
        estimate, cap = self._by_cell.get(trial.cell), self._budget.cap
        if cap is None or not (estimate and estimate.usd):
            return True
        reached, needed = self._models[trial.model].begun, 0.0
        for other, promised, each in zip(self._models, self._promised, self._by_model, strict=True):
            if other.tally.state != STOPPED:
                needed += promised + max(min(reached, other.planned) - other.begun, 0) * each.usd
        if round(needed, 9) and needed + estimate.usd > cap - self._budget.used:
            return False
        self._open[trial.number] = trial, estimate.usd
        self._promised[trial.model] += estimate.usd
        return True

    def end(self, number: int, row: TrialRow | None) -> None:
        """Free a trial's money. With no `row`, the trial was given back unfinished."""
        if number in self._open:
            trial, promised = self._open.pop(number)
            self._promised[trial.model] -= promised
            if not self._open:
                self._promised = [0.0] * len(self._models)  # drops rounding errors
            if row:
                self._learn(trial, row)

    def _learn(self, trial: Trial, row: TrialRow) -> None:
        costs = [orjson.loads(line)["cost_usd"] for line in row.calls.splitlines()]
        if row.status != "failed" and None not in costs:
            self._by_cell[trial.cell].add(sum(costs))
            self._by_model[trial.model].add(sum(costs))

    async def _worst_case(self, trial: Trial) -> float:
        own, usd = self._grid.targets[trial.model], 0.0

        def add(target: Target, call: Call, _: object) -> None:
            nonlocal usd
            # Batches that wait for a first trial to finish would lose a day for each of its steps.
            rounds = 0 if target.batch else call.question.rounds_left
            usd += target.worst_case(call.question) * (1 + rounds)
            if usd > (self._budget.cap or 0):
                raise Halted  # a strategy may ask for ever, given a placeholder

        if any(target.is_paid for target in self._grid.all_targets):
            placeholder = self._grid.blocks[trial.block].task.placeholder
            with suppress(Halted, BaseExceptionGroup):
                await run_trial(self._grid, trial, StandIn(own, None, placeholder, add))
        return usd


class Recorder:
    def __init__(
        self,
        grid: Grid,
        cells: Cells,
        store: LocalCallStore,
        events: Events,
        limit: int | None,
        *,
        ask_again: bool,
    ) -> None:
        self._grid = grid
        self._events = events
        self._limit = limit
        self._states = trial_states(store.run, store.cache if ask_again else None)
        self._rows = GridWriter(store.run, store.writer, cells)
        self.has_case, self.add_case = self._rows.has_case, self._rows.add_case
        self._open: dict[int, Trial] = {}
        self._told: set[str] = set()
        wanted, models = min(limit or grid.size, grid.size), len(grid.targets)
        self.models = [
            ModelProgress(
                target.model.label,
                planned=len(range(model, wanted if limit else grid.planned, models)),
                done_before=self._states[model:wanted:models].count(DONE),
            )
            for model, target in enumerate(grid.targets)
        ]
        self.all_models = self.models + [ModelProgress(t.model.label, 0, 0) for t in grid.unswept]
        self.trial_ended = Pulse()
        self.funds = TrialFunds(grid, store.budget, self.models)
        self._upcoming = [
            (trial for trial in grid.trials(model, limit) if not self._is_done(trial.number))
            for model in range(models)
        ]
        self._next = [deque[Trial]() for _ in range(models)]
        self._stopping: EarlyStopping | None = None
        self._search: Search | None = None
        self._searched = {one.task.name for one in grid.blocks if one.settings.size_ladder}
        if self._searched:
            from causalsweep.sweep.execution import search

            self._search = search.Search(grid, cells, store.run, self._is_done, store.note)
        if any(block.settings.stop for block in grid.blocks):
            from causalsweep.sweep.execution import early_stopping  # loads scipy

            self._stopping = early_stopping.EarlyStopping(grid, store, self._is_done, events)
        for position, block in enumerate(() if self.all_answered else grid.blocks):
            if hasattr(block.series, "recall"):
                block.series.recall(self._rows.case_records(position))

    @property
    def all_answered(self) -> bool:
        models = enumerate(self.models)
        return all(not self.peek(i) and m.done_before + m.done == m.wanted for i, m in models)

    def peek(self, model: int) -> Trial | None:
        """The model's next trial, if it has one left."""
        waiting = self._next[model]
        while True:
            waiting.extend(() if waiting else islice(self._upcoming[model], 1))
            if not waiting or self._verdict(waiting[0]) != "skip":
                return waiting[0] if waiting else None
            if (trial := waiting.popleft()).number < len(self._states):
                self._rows.delete_trial(trial.number)  # if outdated or failed, nothing replaces it
            if self._limit or self._staging(trial) is not self._search:  # else it wasn't planned
                self.models[model].skipped += 1

    def has_more(self, model: int) -> bool:
        """Whether a trial is left that waits, if at all, only for models that are still going."""
        trial = self.peek(model)
        if trial is None or (staging := self._staging(trial)) is None:
            return trial is not None
        stopped = {other.label for other in self.models if other.tally.state == STOPPED}
        return not staging.awaits(trial, stopped)

    def take(self, model: int) -> Trial | None:
        """Hand out the model's next trial, unless it has to wait for the budget or a decision."""
        trial = self.peek(model)
        if trial is None or self._verdict(trial) == "wait" or not self.funds.begin(trial):
            return None
        self.models[model].handed_out += 1
        self._open[trial.number] = trial
        return self._next[model].popleft()

    def give_back(self, trial: Trial) -> None:
        self._next[trial.model].appendleft(trial)  # it may be half paid for
        self.funds.end(trial.number, None)
        del self._open[trial.number]
        self.models[trial.model].handed_out -= 1

    def add_trial(self, row: TrialRow) -> None:
        trial = self._open.pop(row.number)
        self._rows.add_trial(trial.cell, trial.repeat, row)
        self.funds.end(row.number, row)
        if staging := self._staging(trial):
            staging.add(row)
        self.trial_ended.fire()
        progress = self.models[trial.model]
        if row.status != "failed":
            progress.done += 1
            return
        progress.failed += 1
        error = orjson.loads(row.outcome)["error"]
        is_news = error not in self._told and len(self._told) < _FAILURES_TOLD
        if is_news:
            self._told.add(error)
        say = self._events.tell if is_news else self._events.log
        say(f"Trial {row.number} ({row.model}) failed: {error}")

    def _staging(self, trial: Trial) -> "EarlyStopping | Search | None":
        is_searched = self._grid.blocks[trial.block].task.name in self._searched
        return self._search if is_searched else self._stopping

    def _verdict(self, trial: Trial) -> Verdict:
        return staging.verdict(trial) if (staging := self._staging(trial)) else "go"

    def _is_done(self, number: int) -> bool:
        return number < len(self._states) and self._states[number] == DONE


class Sink(Protocol):
    def has_case(self, number: int) -> bool: ...

    def add_case(self, row: CaseRow) -> None: ...

    def add_trial(self, row: TrialRow) -> None: ...


class LocalExecutor:
    """Runs trials on this machine: a lane for each model, so that none waits for another.

    `home` is the manifest's folder, and `log` is for the servers of local models.
    """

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
                series = self._grid.blocks[trial.block].series
                await prepare_case(series, trial.case, "prompts", self._process)
                row = await run_trial(self._grid, trial, client, process=self._process)
                if not sink.has_case(trial.case_number):
                    await prepare_case(series, trial.case, "baselines", self._process)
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

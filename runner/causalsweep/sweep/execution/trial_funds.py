"""Begins a trial only if the budget is likely to finish it, and shares the money between models."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import orjson

from causalsweep.core.events import STOPPED
from causalsweep.engine.calls.budget import Budget
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.waiting import Halted
from causalsweep.store.run_store import RunStore, TrialRow
from causalsweep.sweep.execution.progress import ModelProgress
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.planning.dry_run import StandIn, first_trials
from causalsweep.sweep.trial import run_trial

_MARGIN = 1.25
_STORED_TRIALS_READ = 500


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
        """Dry-run one trial of each cell, and read what the first stored trials cost."""
        for model, overall in enumerate(self._by_model):
            firsts = first_trials(self._grid, model, limit)
            worst = {_cell(trial): await self._worst_case(trial) for trial in firsts}
            self._by_cell |= {cell: _Estimate(usd) for cell, usd in worst.items()}
            overall.worst = sum(worst.values()) / max(len(worst), 1)
            for trial in islice(self._grid.trials(model, limit), _STORED_TRIALS_READ):
                if row := run.trial(trial.number):
                    self._learn(trial, row)

    def begin(self, trial: Trial) -> bool:
        """Count the trial as begun, unless those under way and slower models need the money.

        With no trial under way, the model that is furthest behind always begins one.
        """
        estimate, cap = self._by_cell.get(_cell(trial)), self._budget.cap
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
            self._by_cell[_cell(trial)].add(sum(costs))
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


def _cell(trial: Trial) -> tuple[int, int, int]:
    return trial.model, trial.block, trial.arm

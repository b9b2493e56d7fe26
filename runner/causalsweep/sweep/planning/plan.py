"""What a sweep would cost, from a dry run of all its trials, and what it may spend."""

import heapq
import math
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.limits.gate import DEFAULT_CEILING
from causalsweep.providers.types import Usage
from causalsweep.providers.wire import prefix_id
from causalsweep.store.cache import Cache
from causalsweep.store.replies import StoredReply
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.planning.dry_run import StandIn, missed, missed_by_limit
from causalsweep.sweep.planning.usage import Cell, Measured, Work, total
from causalsweep.sweep.prepare import Sweep
from causalsweep.sweep.targets import with_earlier_caps
from causalsweep.sweep.trial import ask_for, attempt, case_of, run_trial

if TYPE_CHECKING:
    from causalsweep.sweep.execution.search import Search

Range = tuple[float, float]

_CONCURRENCY = (DEFAULT_CEILING, 16)
_BATCH_HOURS = (0.1, 24.0)

_first_guess: ContextVar[bytes | None] = ContextVar("first_guess")
"""The first call that the placeholder answered, among those that the current step waited for."""

WITHOUT_A_BUDGET_USD = 5.0


@dataclass(frozen=True, slots=True)
class ModelPlan:
    """Tokens, dollars and hours are for the calls that are not cached, as (low, high)."""

    model: str
    trials: int
    calls: int
    most_calls: int
    """If every reply that is not cached is cut off until the last of `max_tokens`, and every
    round of tools and follow-up that is allowed is used."""
    cached: int
    input_tokens: Range
    output_tokens: Range
    usd: Range | None
    least_reserved_usd: float | None
    """The smallest worst case of a call that is still to be paid for."""
    hours: Range
    batch: bool
    """If so, `hours` is for each wave of batches."""
    measured: bool
    """Whether stored replies, such as a pilot's, back the estimate."""
    errors: list[str]


async def plan_models(
    grid: Grid, cache: Cache, limit: int | None, search: "Search | None" = None
) -> tuple[list[ModelPlan], str | None]:
    """Each model's plan, and a sentence on what the planned or the stored pilot leaves out."""
    grid, seen = with_earlier_caps(grid, cache), set[int]()
    peers: dict[str, _DryRun] = {}
    peers |= {t.model.label: _DryRun(grid, t, cache, seen, peers) for t in grid.all_targets}
    dry_runs = list(peers.values())
    cases = [block.costliest for block in grid.blocks]
    # In the order of a run, so that the models share each case while it is at hand.
    for trial in heapq.merge(*(grid.trials(model, limit) for model in range(len(grid.targets)))):
        is_searched = grid.blocks[trial.block].settings.size_ladder
        verdict = search.verdict(trial) if search and is_searched else "wait"
        if verdict == "go" or (verdict == "wait" and trial.case < cases[trial.block]):
            await dry_runs[trial.model].add(trial)
        if search and verdict == "go":  # stored replies lead it where they would lead a run
            row = await run_trial(grid, trial, StandIn(grid.targets[trial.model], cache))
            if row.status != "failed":
                search.add(row)
    plans = [dry_run.plan() for dry_run in dry_runs]
    if limit is not None:
        return plans, missed_by_limit(grid, limit)
    if not any(plan.cached for plan in plans):
        return plans, None
    return plans, missed(grid, lambda trial: dry_runs[trial.model].has_tried(trial))


@dataclass
class _DryRun:
    """One model's calls. One that is in `seen` is made by some other trial, and so is free."""

    grid: Grid
    target: Target
    cache: Cache
    seen: set[int]
    peers: dict[str, "_DryRun"]
    prefixes: set[int] = field(default_factory=set)
    trials: int = 0
    least_reserved: float | None = None
    cells: dict[tuple[str, str], list[Cell]] = field(default_factory=dict)
    cell_at: dict[tuple[int, int], Cell] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    async def add(self, trial: Trial) -> None:
        block = self.grid.blocks[trial.block]
        arm, case = block.arms[trial.arm], case_of(block, trial.case)
        self.trials += 1
        _first_guess.set(None)
        stand_in = StandIn(self.target, self.cache, block.task.placeholder)
        ask = await ask_for(self.grid, trial, case, stand_in)
        spare = getattr(case, "spare_turns", lambda _: 0)
        stand_in.watch = lambda *call: self._watch(trial, spare(ask.last_step or ""), *call)
        self._cell(trial)
        try:
            await attempt(block, arm, case, ask)
        except (Exception, SystemExit) as error:  # the user's own strategy may raise anything
            problem = f"{arm.label} failed in the dry run, so it may make more calls"
            self.errors.setdefault(arm.label, f"{problem}: {type(error).__name__}: {error}")

    def has_tried(self, trial: Trial) -> bool:
        """Whether the trial's series and strategy have stored replies, or need none."""
        cell = self.cell_at[trial.block, trial.arm]
        return bool(cell.cached or not cell.new)

    def _cell(self, trial: Trial) -> Cell:
        place = trial.block, trial.arm
        if place not in self.cell_at:
            block = self.grid.blocks[trial.block]
            reasks = block.settings.reask or block.task.judge == self.target.model.label
            follow_up = case_of(block, trial.case).render("reask") if reasks else None
            self.cell_at[place] = cell = Cell(self.target.model.max_tokens, follow_up)
            self.cells.setdefault((block.task.name, block.arms[trial.arm].label), []).append(cell)
        return self.cell_at[place]

    def _watch(
        self, trial: Trial, spare: int, target: Target, call: Call, stored: StoredReply | None
    ) -> None:
        if stored and stored.completion.is_provisional:
            stored = None  # a run asks again
        guess = _first_guess.get()
        if guess is None and stored is None:
            _first_guess.set(call.key)
        # Prompts of unrelated trials may be equal only because both were built on the placeholder.
        # Another model, such as a judge, is shown a different reply by each trial of a case.
        related = (guess, trial.case_number) if target is self.target else (guess,)
        marks = [hash((call.key, scope)) for scope in (related if guess else (None,))]
        if self.seen.isdisjoint(marks):
            self.seen.update(marks)
            self.peers[target.model.label].count(trial, call, None if guess else stored, spare)

    def count(self, trial: Trial, call: Call, stored: StoredReply | None, spare: int) -> None:
        """A call that this model gets, from its own trial or another model's."""
        cell, question = self._cell(trial), call.question
        if stored:
            cell.add_stored(question, stored)
            return
        quoted = question.text.count(self.grid.blocks[trial.block].task.placeholder)
        cell.add_new(question, quoted, spare)
        if self.target.caches_prefix(question):
            prefix = prefix_id(question)
            cell.add_prefix(question, is_repeated=prefix in self.prefixes)
            self.prefixes.add(prefix)
        if worst_case := self.target.worst_case(question):
            self.least_reserved = min(worst_case, self.least_reserved or worst_case)

    def plan(self) -> ModelPlan:
        target, cells = self.target, []
        for of_strategy in self.cells.values():
            pooled = Measured.pooled(cell.measured for cell in of_strategy)
            cells += [(cell, pooled) for cell in of_strategy]
        new, cached = sum(cell.new for cell, _ in cells), sum(cell.cached for cell, _ in cells)
        most_new = new + sum(cell.climbs for cell, _ in cells)
        low, high = (
            [(cell.new, cell.estimate(pooled, high=end)) for cell, pooled in cells if cell.new]
            for end in (False, True)
        )
        least, most = (total(work for _, work in parts) for parts in (low, high))
        low_usd, high_usd = _usd(target, low), _usd(target, high)
        return ModelPlan(
            target.model.label,
            self.trials,
            new + cached,
            most_new + cached,
            cached,
            (round(least.input_tokens), round(most.input_tokens)),
            (round(least.output_tokens), round(most.output_tokens)),
            None if low_usd is None or high_usd is None else (low_usd, high_usd),
            self.least_reserved,
            (_hours(target, new, least, high=False), _hours(target, most_new, most, high=True)),
            target.batch,
            all(pooled.questions or not cell.new for cell, pooled in cells),
            list(self.errors.values()),
        )


def _usd(target: Target, parts: list[tuple[int, Work]]) -> float | None:
    """Priced by each part's mean call, since a rate may depend on the prompt's size."""
    dollars = 0.0
    for calls, work in parts:
        usage = Usage(
            round(work.input_tokens / calls),
            round(work.output_tokens / calls),
            cached_input_tokens=round(work.discounted_tokens / calls),
            cache_write_tokens=round(work.written_tokens / calls),
        )
        if not target.pricing or (each := target.pricing.cost(usage)) is None:
            return None
        dollars += each * calls
    return dollars


def _hours(target: Target, calls: int, work: Work, *, high: bool) -> float:
    if not calls:
        return 0.0
    if target.batch:
        return _BATCH_HOURS[high]
    usual = min(_CONCURRENCY[high], target.endpoint.quirks.ceiling or DEFAULT_CEILING)
    minutes = [work.seconds / min(target.concurrency or usual, calls) / 60]
    for bound in (target.model, target.endpoint.settings):
        if bound.requests_per_minute:
            minutes.append(calls / bound.requests_per_minute)
        if bound.tokens_per_minute:
            minutes.append((work.input_tokens + work.output_tokens) / bound.tokens_per_minute)
    return max(minutes) / 60


def spending_cap(sweep: Sweep, used: float) -> float | None:
    """The cap over all invocations, of which earlier ones have `used` this much."""
    budget = sweep.file.manifest.budget_usd
    if budget is None:  # the estimate that let it start may have been too low
        is_paid = any(target.is_paid for target in sweep.grid.all_targets)
        return used + WITHOUT_A_BUDGET_USD if is_paid else None
    return budget if math.isfinite(budget) else None


async def check_affordable(sweep: Sweep, cache: Path, limit: int | None) -> None:
    if sweep.file.manifest.budget_usd is not None or spending_cap(sweep, 0) is None:
        return
    with Cache(cache) as replies:
        models, _ = await plan_models(sweep.grid, replies, limit)
    low, high = (sum(model.usd[end] for model in models if model.usd) for end in (0, 1))
    if high > WITHOUT_A_BUDGET_USD:
        raise InputError(
            f"{sweep.file.name} has no budget, and may cost from {dollars(low)} to "
            f"{dollars(high)}. Add this line at its top, with the most that you want to spend "
            f"(inf means no cap):\n  budget_usd = {math.ceil(high)}"
        )

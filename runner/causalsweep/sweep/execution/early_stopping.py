"""Holds trials back until the cases before them are scored, and drops those of stopped arms.

A task with `stop` runs in stages. Decisions rest on whole stages alone, so neither timing nor a
kill nor the number of workers can change them. A stop stands in later starts, whatever is added to
the grid, unless its rule or the scores that it rests on have changed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from math import fsum, log
from typing import Any

import numpy as np
import orjson

from causalsweep.core.events import Events
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.manifest.base import StopSettings
from causalsweep.stats.intervals import ALPHA, MIN_CASES, Bets, of_differences
from causalsweep.store.run_format import StoppedArm
from causalsweep.store.run_store import RunStore, TrialRow
from causalsweep.sweep.grid import Block, Grid, Trial, Verdict
from causalsweep.sweep.prepare import stop_metric
from causalsweep.task_api.layout import Metric

Arm = tuple[str, str]
"""A model and a strategy."""

_STEP = 12  # a multiple of the built-in tasks' rounds of strata
_GROWTH = 1.25
_WHY = {"best": "is the best", "precise": "is known precisely enough"}

Score = tuple[object, Arm, float]
_GROUNDS = "stop_grounds"
"""The fact with the rule and the total scores that each stop rests on."""


def next_look(cases: int) -> int:
    """The number of cases at the look after this one. Fewer looks mean fewer waits."""
    return _STEP * max(cases // _STEP + 1, int(cases * _GROWTH / _STEP))


class Evidence:
    """The scores of one group of arms, with a cluster of cases as one observation."""

    def __init__(
        self, stop: StopSettings, metric: Metric, arms: Sequence[Arm], groups: int
    ) -> None:
        self._stop = stop
        self._metric = metric
        self._scores: dict[Arm, list[float]] = {arm: [] for arm in arms}
        self._seen: set[object] = set()
        self._comparisons = groups * len(arms) * (len(arms) - 1)

    def add(self, scores: Sequence[Score]) -> None:
        """Takes all scores since the last look, each with its cluster and its arm.

        A cluster that an earlier look has seen is no new observation, and is left out.
        """
        by_cluster: dict[object, dict[Arm, list[float]]] = defaultdict(lambda: defaultdict(list))
        for cluster, arm, score in scores:
            if cluster not in self._seen:
                by_cluster[cluster][arm].append(score)
        self._seen.update(by_cluster)
        for arm, means in self._scores.items():
            means += (
                sum(s[arm]) / len(s[arm]) if arm in s else np.nan for s in by_cluster.values()
            )

    def total(self, arm: Arm) -> float:
        """The sum of the arm's scores so far, which shows whether they have changed."""
        return round(fsum(score for score in self._scores[arm] if not np.isnan(score)), 9)

    def stops(self, running: Sequence[Arm]) -> Mapping[Arm, tuple[str, Arm | None]]:
        """The arms that stop here, each with the reason and the arm, if any, that beat it."""
        if self._stop.half_width is not None:
            return {arm: ("precise", None) for arm in running if self._is_precise(arm)}
        beaten = {loser: winner for _, winner, loser in sorted(self._wins(running))}
        left = [arm for arm in running if arm not in beaten]
        if not left:  # a circle of wins, which uneven failures could make, settles nothing
            return {}
        found: dict[Arm, tuple[str, Arm | None]] = {a: ("beaten", by) for a, by in beaten.items()}
        return found | ({left[0]: ("best", None)} if len(left) == 1 else {})

    def _wins(self, running: Sequence[Arm]) -> Iterator[tuple[float, Arm, Arm]]:
        scores = {arm: np.array(self._scores[arm]) * self._metric.sign for arm in running}
        for winner, loser in permutations(running, 2):
            gaps = scores[winner] - scores[loser]
            if len(gaps := gaps[~np.isnan(gaps)]) and gaps.mean() > 0:
                sample = of_differences(gaps, self._metric.span)
                evidence = sample.log_evidence(0.5, above=True).item()
                if evidence >= log(self._comparisons / ALPHA):
                    yield round(evidence, 9), winner, loser

    def _is_precise(self, arm: Arm) -> bool:
        scores = np.array(self._scores[arm])
        if len(scores := scores[~np.isnan(scores)]) < MIN_CASES:
            return False
        least, span = self._metric.bounds[0] or 0, self._metric.span
        low, high = Bets((scores - least) / span).interval(ALPHA)
        return bool((high - low).item() * span / 2 <= (self._stop.half_width or 0))


@dataclass(eq=False)
class _Group:
    """Arms that are decided on together, and the stage that they are in."""

    task: str
    rule: str
    evidence: Evidence
    arms: list[Arm]
    running: list[Arm]
    lengths: list[int]
    repeats: int
    start: int = 0
    end: int = next_look(0)
    finished: Counter[tuple[int, Arm]] = field(default_factory=Counter)
    """Trials by the end of their stage, and their arm."""
    scores: dict[int, list[Score]] = field(default_factory=lambda: defaultdict(list))
    reached: Counter[Arm] = field(default_factory=Counter)
    """The end of the last stage that earlier starts began for each arm."""
    stale: set[Arm] = field(default_factory=set)
    stops: dict[Arm, StoppedArm] = field(default_factory=dict)
    """With those of earlier starts, which take effect once their stage is over."""

    def trials_of_one_arm(self, start: int, end: int) -> int:
        return sum(max(min(length, end) - start, 0) for length in self.lengths) * self.repeats

    def stopped_at(self, arm: Arm, cases: int) -> bool:
        return arm in self.stops and self.stops[arm]["cases"] == cases

    @property
    def stage_is_over(self) -> bool:
        """A stage that an arm has passed stays passed, whatever becomes of its failed trials."""
        expected = self.trials_of_one_arm(self.start, self.end)
        return (
            bool(self.running)
            and self.end < max(self.lengths)
            and all(
                self.finished[self.end, arm] >= expected
                or self.reached[arm] > self.end
                or (self.stopped_at(arm, self.end) and self.reached[arm] and arm not in self.stale)
                for arm in self.running
            )
        )

    def involved(self, arm: Arm) -> list[Arm]:
        """The stopped arm, and the one that beat it if that is still in the grid."""
        by = self.stops[arm]["beaten_by"]
        return [arm, *(one for one in self.arms if one in ((arm[0], by), (by, arm[1])))]


class EarlyStopping:
    def __init__(
        self, grid: Grid, store: LocalCallStore, is_done: Callable[[int], bool], events: Events
    ) -> None:
        self._grid = grid
        self._store = store
        self._events = events
        self._groups: dict[tuple[str, Arm], _Group] = {}
        self._columns: dict[str, tuple[str, str]] = {}
        self._grounds: dict[str, list[Any]] = store.run.fact(_GROUNDS, {})
        for task in grid.tasks:
            blocks = [block for block in grid.blocks if block.task is task]
            if blocks[0].settings.stop:
                self._add_task(blocks)
                self._resume(task.name, store.run, is_done)
        for group in dict.fromkeys(self._groups.values()):
            self._decide(group)
        self._save()

    def _save(self) -> None:
        stopped: dict[str, list[StoppedArm]] = {task: [] for task in self._columns}
        for (task, arm), group in self._groups.items():
            stopped[task] += [group.stops[arm]] if arm in group.stops else []
        for stops in stopped.values():
            stops.sort(key=lambda stop: (stop["cases"], stop["reason"] == "best"))
        self._store.note("stopped_early", stopped)
        self._store.note(_GROUNDS, self._grounds)

    def verdict(self, trial: Trial) -> Verdict:
        task, arm = self._key(trial)
        if not (group := self._groups.get((task, arm))):
            return "go"
        if arm not in group.running:
            return "skip" if trial.case >= group.stops[arm]["cases"] else "go"
        return "wait" if trial.case >= group.end else "go"

    def awaits(self, trial: Trial, models: Collection[str]) -> bool:
        """Whether the trial waits for trials of any of these models."""
        rivals = self._groups[self._key(trial)].running if self.verdict(trial) == "wait" else ()
        return any(model in models for model, _ in rivals)

    def add(self, row: TrialRow) -> None:
        if row.task in self._columns:
            group, arm, end, score = self._read(row)
            if end > group.start:  # else its stage was decided without it
                group.finished[end, arm] += 1
                group.scores[end] += score
                self._decide(group)

    def _add_task(self, blocks: list[Block]) -> None:
        task, stop = blocks[0].task, blocks[0].settings.stop
        assert stop is not None
        metric = stop_metric(stop, task)
        models = [target.model.label for target in self._grid.targets]
        sets = [[(model, arm.label) for arm in blocks[0].arms] for model in models]
        if stop.when == "best_model":
            sets = [list(arms) for arms in zip(*sets, strict=True)]
        self._columns[task.name] = metric.column, task.cluster
        rule = f"{stop.when} {metric.column} {stop.half_width}"
        shape = [len(block.series) for block in blocks], self._grid.repeats
        for arms in sets:
            evidence = Evidence(stop, metric, arms, len(sets))
            group = _Group(task.name, rule, evidence, arms, [*arms], *shape)
            self._groups |= {(task.name, arm): group for arm in arms}

    def _resume(self, task: str, store: RunStore, is_done: Callable[[int], bool]) -> None:
        for arm in store.changed_arms(task):
            if own := self._groups.get((task, arm)):
                own.stale.add(arm)
        for row in (row for row in store.trials(task) if not row.stale):
            group, arm, end, score = self._read(row)
            group.reached[arm] = max(group.reached[arm], end)
            if is_done(row.number):
                group.finished[end, arm] += 1
                group.scores[end] += score
        for stop in store.facts()["stopped_early"].get(task, []):
            arm = stop["model"], stop["strategy"]
            if (own := self._groups.get((task, arm))) and stop["cases"] < max(own.lengths):
                stop["trials_saved"] = own.trials_of_one_arm(stop["cases"], max(own.lengths))
                own.stops[arm] = stop

    def _decide(self, group: _Group) -> None:
        while group.stage_is_over:
            group.evidence.add(group.scores.pop(group.end, []))
            group.start, group.end = group.end, next_look(group.end)
            earlier = {a: group.stops[a] for a in group.running if group.stopped_at(a, group.start)}
            for arm in earlier:
                if self._stands(group, arm):
                    group.running.remove(arm)
                else:
                    del group.stops[arm]
            found = group.evidence.stops(group.running)
            # An arm that has trials beyond this stage goes on, and so does the one that leads it.
            gone_on = [arm for arm in found if group.reached[arm] > group.start]
            for arm, (reason, by) in found.items():
                goes_on = arm in gone_on or (gone_on and reason == "best")
                if not goes_on and (stop := self._stop(group, arm, reason, by)) != earlier.get(arm):
                    said = _WHY.get(reason, f"is beaten by {stop['beaten_by']}")
                    cases = f"and stops after {stop['cases']:,} cases"
                    self._events.tell(f"{group.task}: {' with '.join(arm)} {said}, {cases}.")
            self._save()

    def _stands(self, group: _Group, arm: Arm) -> bool:
        """The best arm is found anew, since it must meet any rival that has been added."""
        stop, involved = group.stops[arm], group.involved(arm)
        rule, totals = self._grounds.get(repr((group.task, *arm)), (None, None))
        if rule != group.rule or stop["reason"] == "best":
            return False
        if stop["beaten_by"] and len(involved) == 1:
            return False
        return group.stale.isdisjoint(involved) or totals == [*map(group.evidence.total, involved)]

    def _stop(self, group: _Group, arm: Arm, reason: str, by: Arm | None) -> StoppedArm:
        group.running.remove(arm)
        group.stops[arm] = StoppedArm(
            model=arm[0],
            strategy=arm[1],
            cases=group.start,
            reason=reason,
            beaten_by=by and (by[1] if by[0] == arm[0] else by[0]),
            trials_saved=group.trials_of_one_arm(group.start, max(group.lengths)),
        )
        totals = [*map(group.evidence.total, group.involved(arm))]
        self._grounds[repr((group.task, *arm))] = [group.rule, totals]
        return group.stops[arm]

    def _key(self, trial: Trial) -> tuple[str, Arm]:
        block, model = self._grid.blocks[trial.block], self._grid.targets[trial.model].model
        return block.task.name, (model.label, block.arms[trial.arm].label)

    def _read(self, row: TrialRow) -> tuple[_Group, Arm, int, list[Score]]:
        """The trial's group and arm, the end of its stage, and its score if it has one."""
        columns, (metric, cluster) = orjson.loads(row.columns), self._columns[row.task]
        arm, score, end = (row.model, columns["strategy"]), columns.get(metric), next_look(0)
        while end <= columns["case"]:
            end = next_look(end)
        owner = columns["case_id"] if columns.get(cluster) is None else columns[cluster]
        scores = [] if score is None else [(owner, arm, float(score))]
        return self._groups[row.task, arm], arm, end, scores

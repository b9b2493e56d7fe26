"""Puts each arm's next cases at the sizes nearest to its estimated breakdown size.

A search runs in the stages of early stopping. The grid holds every size, and an arm skips those
that it has not chosen for a stage. A choice rests on whole stages alone, and stands in later starts
until the arm's trials are outdated.
"""

from array import array
from collections.abc import Callable, Collection, MutableSequence, Sequence
from dataclasses import dataclass, field
from math import fsum

import numpy as np
import orjson

from causalsweep.manifest.base import OPENING, SIZES_IN_A_STAGE
from causalsweep.stats.breakdown import Curves, level_of, scaled
from causalsweep.store.run_grid import Cells
from causalsweep.store.run_store import RunStore, TrialRow
from causalsweep.sweep.execution.early_stopping import next_look
from causalsweep.sweep.grid import Block, Grid, Trial, Verdict

_STAGES, _KEYS = "search_stages", "search_keys"
"""The facts with the sizes of each arm's stages, and with the key of the trials that they rest on.

A bundle has only the first, since keys change with paths and versions.
"""
Note = Callable[[str, object], None]
"""Stores a fact about the run."""


def stage_of(case: int) -> int:
    stage, end = 0, OPENING
    while end <= case:
        stage, end = stage + 1, next_look(end)
    return stage


@dataclass
class Path:
    """One arm's way along the ladder."""

    ladder: Sequence[int]
    curves: Curves
    length: int
    stages: list[list[int]]
    scores: dict[int, MutableSequence[float]] = field(default_factory=dict)

    def window(self, stage: int) -> list[int]:
        """The cases of a stage, at each of its sizes."""
        return [case for case in range(self.length) if stage_of(case) == stage]

    @property
    def is_at_end(self) -> bool:
        return len(self.stages) > stage_of(self.length - 1)

    def choose(self) -> None:
        scores = [self.scores.get(size, []) for size in self.ladder]
        totals, counts = np.array([(fsum(own), len(own)) for own in scores]).T
        distances = abs(self.curves.sizes - self.curves.size(totals, counts)).round(4)
        nearest = np.argsort(distances, kind="stable")[:SIZES_IN_A_STAGE]
        self.stages.append(sorted(self.ladder[at] for at in nearest))


@dataclass
class _Arm:
    name: str
    key: str
    blocks: list[Block]
    path: Path
    awaited: int = 0
    """Trials of its stages that have not finished."""
    latest: int = 0
    failed: int = 0
    """The trials of its latest stage, and those of them that failed."""

    @property
    def is_stuck(self) -> bool:
        """Whether too few trials have a score to choose by. The next start tries them again."""
        return not self.awaited and 2 * self.failed > self.latest

    def expect(self, stage: int, repeats: int) -> None:
        sizes, cases = self.path.stages[stage], self.path.window(stage)
        lengths = [len(one.series) for one in self.blocks if one.series.labels["size"] in sizes]
        self.latest = repeats * sum(case < length for case in cases for length in lengths)
        self.awaited, self.failed = self.awaited + self.latest, 0


class Search:
    def __init__(
        self, grid: Grid, cells: Cells, run: RunStore, is_done: Callable[[int], bool], note: Note
    ) -> None:
        self._grid, self._note = grid, note
        self._arms: dict[tuple[str, int, int], _Arm] = {}
        earlier, keys, curves = run.fact(_STAGES, {}), run.fact(_KEYS, {}), {}
        for (position, arm, model), cell in cells.items():
            block = grid.blocks[position]
            if (ladder := block.settings.size_ladder) and (cell.task, arm, model) not in self._arms:
                if cell.task not in curves:
                    level = level_of(block.task.headline, block.settings.level)
                    curves[cell.task] = Curves(np.log(ladder.sizes), level)
                name = repr((cell.task, cell.model, cell.strategy))
                stand = earlier.get(name) if keys.get(name, cell.key) == cell.key else None
                stages = (stand or [ladder.sizes])[: stage_of(block.reach - 1) + 1]
                path = Path(ladder.sizes, curves[cell.task], block.reach, stages)
                blocks = [one for one in grid.blocks if one.task is block.task]
                own = self._arms[cell.task, arm, model] = _Arm(name, cell.key, blocks, path)
                for stage in range(len(stages)):
                    own.expect(stage, grid.repeats)
        for row in (row for task in curves for row in run.trials(task) if is_done(row.number)):
            self._take(row)
        self._save()

    def _save(self) -> None:
        self._note(_STAGES, {arm.name: arm.path.stages for arm in self._arms.values()})
        self._note(_KEYS, {arm.name: arm.key for arm in self._arms.values()})

    def verdict(self, trial: Trial) -> Verdict:
        arm, size = self._arm(trial), self._grid.blocks[trial.block].series.labels["size"]
        if trial.case >= arm.path.length:
            return "skip"
        if (stage := stage_of(trial.case)) >= len(arm.path.stages):
            return "skip" if arm.is_stuck else "wait"
        return "go" if size in arm.path.stages[stage] else "skip"

    def awaits(self, trial: Trial, models: Collection[str]) -> bool:
        """Whether the trial waits for trials of any of these models."""
        own = self._grid.targets[trial.model].model.label
        return own in models and self.verdict(trial) == "wait"

    def add(self, row: TrialRow) -> None:
        if self._take(row):
            self._save()

    def _take(self, row: TrialRow) -> bool:
        """Counts a finished trial, and says whether that led to a choice."""
        trial = self._grid.trial(row.number)
        if self.verdict(trial) != "go":
            return False
        arm, columns = self._arm(trial), orjson.loads(row.columns)
        path, metric = arm.path, arm.blocks[0].task.headline
        arm.awaited -= 1
        arm.failed += row.status == "failed" and stage_of(trial.case) == len(path.stages) - 1
        if (score := columns.get(metric.column)) is not None:
            path.scores.setdefault(columns["size"], array("d")).append(scaled(metric, score))
        if arm.awaited or arm.is_stuck or path.is_at_end:
            return False
        path.choose()
        arm.expect(len(path.stages) - 1, self._grid.repeats)
        return True

    def _arm(self, trial: Trial) -> _Arm:
        return self._arms[self._grid.blocks[trial.block].task.name, trial.arm, trial.model]

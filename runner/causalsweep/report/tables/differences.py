"""Paired differences between strategies, models and paired axes, and from the baselines."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from causalsweep.stats.paired import MOST_IN_PAIRS, Arms, Labels, between, line_up, with_tests
from causalsweep.task_api.exhibits import ARM, Rescored, Table
from causalsweep.task_api.layout import BASELINE, Layout, Metric
from causalsweep.task_api.task_results import TaskResults

TESTS = (
    "Brackets hold 95% intervals, which go with p. The adjusted p allows for the other tests of "
    "its family, so judge by that one."
)
PAIRED = f"A difference is the row's score less the other's, on the cases that both met. {TESTS}"
_MANY = f" Among over {MOST_IN_PAIRS}, each is compared only with the first."


def trials_for(task: TaskResults, factor: str) -> tuple[pl.DataFrame, str]:
    """The trials with the scores that a factor's levels are compared on, and a note on those."""
    for rescored in task.own(Rescored):
        if rescored.axis == factor:
            return rescored.frame, f" {rescored.note}"
    if factor != "strategy" or "tool_calls" not in task.frame.columns:
        return task.frame, ""
    calls = pl.col("tool_calls")
    is_idle = ((calls.count() > 0) & (calls.sum() == 0)).over(ARM)
    scores = (pl.when(~is_idle).then(name) for name in task.layout.scores)
    return task.frame.with_columns(scores), " An arm that called none of its tools is left out."


def lined_up(layout: Layout, trials: pl.DataFrame, axes: Sequence[str] = ()) -> Arms:
    """An arm for each model, strategy and value of these paired axes."""
    matched = [name for name in layout.conditions if name not in axes]
    return line_up(trials, [*ARM, *axes], matched, layout.compared, layout.spans)


def difference_tables(task: TaskResults) -> Iterator[Table]:
    layout, arms = task.layout, lined_up(task.layout, task.frame)

    def table(
        name: str, title: str, contrasts: Iterable[Labels], family: Sequence[str], more: str = ""
    ) -> Table:
        note = f"{PAIRED} A family is the rows of one {' and '.join(family)}.{more}"
        return task.table(name, title, with_tests(contrasts, layout.unit, family), note)

    plurals = {"strategy": "strategies", "model": "models"}
    plurals |= {axis.column: f"{axis.name}s" for axis in layout.axes if axis.paired}
    for factor, plural in plurals.items():
        trials, more = trials_for(task, factor)
        if trials[factor].n_unique() > 1:
            paired = lined_up(layout, trials, [] if factor in ARM else [factor])
            title, held = f"differences between {plural}", [name for name in ARM if name != factor]
            more += _MANY * (trials[factor].n_unique() > MOST_IN_PAIRS)
            yield table(f"{factor}_differences", title, between(paired, factor), held, more)
    title = "against the best baseline"
    yield table("vs_baseline", title, _against_baselines(layout, arms, {}), ["model"])
    cells = (
        contrast
        for cell, part in (arms.split(layout.cell) if layout.cell else ())
        for contrast in _against_baselines(layout, part, cell)
    )
    yield table("vs_baseline_by_cell", f"{title}, in each cell of the grid", cells, ARM)


def _best_baseline(arms: Arms, metric: Metric) -> int | None:
    means = arms.means(metric.column) * metric.sign
    baselines = [
        arm
        for arm, labels in enumerate(arms.labels)
        if labels["model"] == BASELINE and not np.isnan(means[arm])
    ]
    return max(baselines, key=lambda arm: means[arm], default=None)


def _against_baselines(layout: Layout, arms: Arms, cell: Labels) -> Iterator[Labels]:
    models = [arm for arm, labels in enumerate(arms.labels) if labels["model"] != BASELINE]
    by_metric = [
        [
            {"versus": arms.labels[best]["strategy"]} | contrast
            for contrast in arms.contrasts(metric, [(arm, best) for arm in models])
        ]
        for metric in arms.scores
        if (best := _best_baseline(arms, layout.metric(metric))) is not None
    ]
    for arm, *found in zip(models, *by_metric, strict=True):
        yield from (arms.labels[arm] | cell | contrast for contrast in found)

"""Paired differences between strategies, models and axes, from baselines, and at equal spend."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import polars as pl

from causalsweep.stats.intervals import Floats
from causalsweep.stats.paired import MOST_IN_PAIRS, Arms, Labels, between, line_up, with_tests
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Rescored, Table, percent, tidy
from causalsweep.task_api.layout import BASELINE, Layout, Metric
from causalsweep.task_api.task_results import TaskResults

TESTS = (
    "Brackets hold 95% intervals, which go with p. The adjusted p allows for the other tests of "
    "its family, so judge by that one."
)
PAIRED = f"A difference is the row's score less the other's, on the cases that both met. {TESTS}"
_MANY = f" Among over {MOST_IN_PAIRS}, each is compared only with the first."

Mix = dict[int, float]

_EQUAL_SPEND = (
    "Tokens are input plus output. A score per 1000 tokens is what the same spend buys of each "
    "strategy. Versus is the best that the model does without the strategy on as many tokens per "
    "trial or fewer: another strategy, or a random split of the cases between two. The cheapest "
    f"has no such rival. Differences are paired by case, and a family is one model's rows. {TESTS}"
)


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
            axes = [] if factor in ARM else [factor]
            paired = lined_up(layout, trials, axes) if axes or trials is not task.frame else arms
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


def equal_spend(task: TaskResults, costs: pl.DataFrame) -> Table:
    """Spend is matched by sharing out the cases, so nothing is extrapolated.

    To give a random 30% to one strategy and the rest to another costs, and scores, just that mix.
    """
    layout, metric = task.layout, task.layout.headline
    trials = trials_for(task, "strategy")[0].filter(IS_MODEL).drop_nulls(metric.column)
    arms = lined_up(layout, trials)
    known = costs.join(tidy(trials.select(ARM).unique()), ARM, "semi", maintain_order="left")
    known = known.filter(pl.col("tokens_per_trial") > 0).filter(pl.len().over("model") > 1)
    spends = known.select(*ARM, "tokens_per_trial")
    frame = with_tests(_contrasts(arms, metric, spends), layout.unit, ["model"])
    if not frame.is_empty():
        score = pl.Series(metric.column, arms.means(metric.column))
        rate = 1000 * pl.col(metric.column) / pl.col("tokens_per_trial")
        is_a_gain = metric.worst == 0 and metric.sign > 0
        frame = (
            spends.join(pl.DataFrame(arms.labels).with_columns(score), ARM, maintain_order="left")
            .with_columns([rate.alias(f"{metric.column}_per_1000_tokens")] * is_a_gain)
            .join(frame, ARM, "left", maintain_order="left")
            .select(pl.exclude("metric", "score", "^cases_(needed|for_.*)$"))
        )
    return task.table("equal_spend", "strategies at equal token spend", frame, _EQUAL_SPEND)


def _contrasts(arms: Arms, metric: Metric, spends: pl.DataFrame) -> Iterator[Labels]:
    means = arms.means(metric.column) * metric.sign
    position = {(labels["model"], labels["strategy"]): i for i, labels in enumerate(arms.labels)}
    for model in spends.partition_by("model"):
        tokens = {position[name, strategy]: spend for name, strategy, spend in model.rows()}
        for arm, budget in tokens.items():
            rivals = {other: spend for other, spend in tokens.items() if other != arm}
            if mix := _best_mix(rivals, means, budget):
                yield {
                    **arms.labels[arm],
                    "versus": _describe(arms, mix),
                    "versus_tokens": sum(rivals[other] * share for other, share in mix.items()),
                    **arms.contrast(metric.column, arm, mix),
                }


def _best_mix(spends: Mapping[int, float], means: Floats, budget: float) -> Mix:
    """With one limit to keep, the best mix never needs more than two strategies."""
    within = [arm for arm in spends if spends[arm] <= budget]
    beyond = [arm for arm in spends if spends[arm] > budget]
    mixes = [{arm: 1.0} for arm in within]
    for cheap, costly in product(within, beyond):
        share = (budget - spends[cheap]) / (spends[costly] - spends[cheap])
        mixes.append({costly: share, cheap: 1 - share})
    return max(
        mixes,
        key=lambda mix: round(sum(means[arm] * share for arm, share in mix.items()), 10),
        default={},
    )


def _describe(arms: Arms, mix: Mix) -> str:
    names = {arm: str(arms.labels[arm]["strategy"]) for arm in mix}
    if len(mix) == 1:
        return next(iter(names.values()))
    return " + ".join(f"{percent(share)} {names[arm]}" for arm, share in mix.items())

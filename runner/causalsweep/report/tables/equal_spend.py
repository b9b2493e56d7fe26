"""A model's strategies set against each other at the same number of tokens per trial.

Spend is matched by sharing out the cases: to give a random 30% of them to one strategy and the
rest to another costs, and scores, just that mix of the two. Nothing is extrapolated.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import polars as pl

from causalsweep.report.tables.differences import TESTS, lined_up, trials_for
from causalsweep.stats.intervals import Floats
from causalsweep.stats.paired import Arms, Labels, with_tests
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, percent, tidy
from causalsweep.task_api.layout import Metric
from causalsweep.task_api.task_results import TaskResults

Mix = dict[int, float]

_NOTE = (
    "Tokens are input plus output. A score per 1000 tokens is what the same spend buys of each "
    "strategy. Versus is the best that the model does without the strategy on as many tokens per "
    "trial or fewer: another strategy, or a random split of the cases between two. The cheapest "
    f"has no such rival. Differences are paired by case, and a family is one model's rows. {TESTS}"
)


def equal_spend(task: TaskResults, costs: pl.DataFrame) -> Table:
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
    return task.table("equal_spend", "strategies at equal token spend", frame, _NOTE)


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

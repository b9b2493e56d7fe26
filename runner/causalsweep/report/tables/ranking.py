"""Who is best: a task's arms in order, the lead of the first, and the best across the tasks."""

from collections.abc import Iterator, Sequence

import polars as pl

from causalsweep.stats.paired import lead, line_up
from causalsweep.stats.scores import on_shared_cases
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, arm_name, stacked, with_interval
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task_results import TaskResults, best_first, rank_keys

SPENDS = {"usd_per_trial": "costs least", "tokens_per_trial": "uses the fewest tokens"}

_LEAD = (
    "The best arm against the best of any other model, against its own model's next strategy, and "
    "against the best baseline, on the cases that all arms have. Brackets hold 95% intervals. "
    "p adjusted allows for the choice: it is the largest p against any such rival, times the "
    "number of choices that the best arm was picked from."
)
_STOPPING = (
    "An arm got the first cases of each series, up to the number given. What was saved is the "
    "trials that it did not need, at the mean of those that it had."
)
_PROFILE = (
    "Each task's headline metric, with its 95% interval, for the model's best strategy and for the "
    "best baseline. Tasks differ in their metrics and in how hard they are, so set a score against "
    "its own baseline rather than against another task."
)


def ranked_arms(task: TaskResults) -> list[Row]:
    """The arms from the best down. Of tied ones the cheapest is first, and beaten ones are last.

    Each also has `usd_per_trial` and `tokens_per_trial`, if those are known for every arm.
    """
    rows = task.ranking()
    if rows.is_empty():
        return []
    costs = task.tables["cost"].frame.select(*ARM, *SPENDS)
    stops = [arm_name(dict(stop)) for stop in task.stops or () if stop["reason"] == "beaten"]
    is_beaten = pl.format("{} with {}", *ARM).is_in(stops)
    return (
        rows.join(costs, ARM, "left", maintain_order="left")
        .with_columns(pl.when(~pl.col(spend).has_nulls()).then(spend) for spend in SPENDS)
        .sort(is_beaten, *rank_keys(task.layout), *SPENDS, maintain_order=True)
        .to_dicts()
    )


def lead_table(task: TaskResults) -> Table:
    layout, frames = task.layout, {}
    if ranked := ranked_arms(task):
        shared = on_shared_cases(layout, task.frame)
        arms = line_up(shared, ARM, layout.conditions, layout.compared, layout.spans)
        best, *rest = ranked
        own = [row for row in rest if row["model"] == best["model"]]
        strategies = [
            row for row in own if 0 not in (row.get("tool_calls"), best.get("tool_calls"))
        ]
        baseline = best_first(task["overall"].filter(~IS_MODEL), layout).head(1).to_dicts()
        place = {(labels["model"], labels["strategy"]): i for i, labels in enumerate(arms.labels)}
        for against, rivals, choices in (
            ("model", [row for row in rest if row["model"] != best["model"]], 1 + len(own)),
            ("strategy", strategies, 1),
            ("baseline", baseline, len(ranked)),
        ):
            first, *others = (place[row["model"], row["strategy"]] for row in (best, *rivals))
            if others and (found := lead(arms, first, others, choices, layout.unit)).height:
                named = {name: pl.lit(best[name]) for name in ARM}
                named |= {"versus": pl.lit(rivals[0]["model"])}
                named |= {"versus_strategy": pl.lit(rivals[0]["strategy"])}
                frames[against] = found.select(*(v.alias(k) for k, v in named.items()), pl.all())
    return task.table("lead", "the lead of the best arm", stacked(frames, "against", []), _LEAD)


def stopping_table(task: TaskResults, costs: pl.DataFrame) -> Table:
    frame, saved = pl.DataFrame(), pl.col("trials_saved")
    if task.stops:
        frame = (
            pl.DataFrame(task.stops, schema_overrides={"beaten_by": pl.String})
            .join(costs, ARM, "left", maintain_order="left")
            .select(
                *task.stops[0],
                calls_saved=(saved * pl.col("calls_per_trial")).round().cast(pl.Int64),
                usd_saved=saved * pl.col("usd_per_trial"),
            )
        )
    return task.table("stopping", "arms that stopped early", frame, _STOPPING, leading=True)


def profile(tasks: Sequence[TaskResults]) -> Iterator[Table]:
    """The table `profile`, if models have scores in more than one task."""
    if len(parts := [_best_of_each_model(task) for task in tasks if task.has_scores]) > 1:
        frame = pl.concat(parts, how="vertical_relaxed")
        yield Table("profile", "Profile across the tasks", frame, _PROFILE, leading=True)


def _best_of_each_model(task: TaskResults) -> pl.DataFrame:
    layout, metric = task.layout, task.layout.headline
    baseline = best_first(task["overall"].filter(~IS_MODEL), layout).head(1)
    ends = zip(with_interval(metric.column), with_interval("score"), strict=True)
    best = task.ranking().unique("model", keep="first", maintain_order=True)
    return best.select(
        pl.lit(layout.name).alias("task"),
        pl.col("model", "strategy").cast(pl.String),
        pl.lit(metric.name).alias("metric"),
        "n",
        *(pl.col(column).alias(name) for column, name in ends),
        baseline=pl.lit(baseline["strategy"].first(), pl.String),
        baseline_score=pl.lit(baseline[metric.column].first(), pl.Float64),
    )

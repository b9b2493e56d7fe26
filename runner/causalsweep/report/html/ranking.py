"""The table that a task opens with: its arms from the best down, with cost beside score."""

from collections.abc import Collection, Mapping

import polars as pl

from causalsweep.report.html.clipping import Json
from causalsweep.report.html.grids import RANK, grid
from causalsweep.report.tables.ranking import SPENDS, ranked_arms
from causalsweep.report.tables.scores import notable
from causalsweep.stats.scores import is_uneven
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, with_interval
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import UNSCORED, TaskResults, shown_baselines

_NOTE = "Brackets hold 95% intervals. Equal scores share a rank. A score leads to its trials."


def ranking(task: TaskResults, models: Collection[str]) -> Json:
    layout, overall = task.layout, task["overall"]
    order = pl.DataFrame(ranked_arms(task), schema=overall.schema)
    costs = _costs(task.tables["cost"].frame.with_columns(task=None)).drop("task")
    scores = pl.concat([order, shown_baselines(overall, layout, 1)])
    frame = scores.join(costs, ARM, "left", maintain_order="left").select(
        *ARM,
        *with_interval(layout.headline.column),
        *costs.columns[2:],
        *notable(layout, overall),
        "n",
    )
    shared = " Scores are on the cases that all arms have." * is_uneven(layout, overall)
    return ranked(layout, frame, models, _NOTE + shared)


def across_tasks(tables: Mapping[str, Table], models: Collection[str]) -> Json:
    """The profile with cost beside score, and each task's best marked."""
    profile, costs = tables["profile"], _costs(tables["cost"].frame)
    frame = profile.frame.select("task", *ARM, "metric", *with_interval("score")).join(
        costs.select(costs.columns[:4]), ["task", *ARM], "left", maintain_order="left"
    )
    note = "Each model with its best strategy. Scores of different tasks can't be compared."
    shown = grid(Table("best", "Each model's best", frame, note), models)
    is_first = frame.select(pl.col("score") == pl.col("score").first().over("task")).to_series()
    for row, first in zip(shown["rows"], is_first, strict=False):
        row["first"], row["best"] = first, []
    return shown


def _costs(costs: pl.DataFrame) -> pl.DataFrame:
    return costs.select("task", *ARM, *(x for x in SPENDS if costs[x].is_not_null().any()))


def ranked(layout: Layout, frame: pl.DataFrame, models: Collection[str], note: str) -> Json:
    """`frame` is in order. Each row gets a rank and, if the score has bounds, a bar."""
    metric = layout.headline
    tie = pl.struct(name for name in (UNSCORED, metric.column) if name in frame).rle_id()
    place = tie.rank("min")
    frame = frame.select(pl.when(IS_MODEL).then(place).alias(RANK), pl.all())
    shown = grid(Table(f"{layout.name}_ranking", "Ranking", frame, note, layout), models)
    for row, (rank, value) in zip(
        shown["rows"], frame.select(RANK, metric.column).iter_rows(), strict=False
    ):
        row["first"], row["best"] = rank == 1, []
        if metric.bounds[0] is not None and metric.bounds[1] is not None:
            row["bar"] = (value - metric.bounds[0]) / metric.span
    return shown

"""Every chart of a run, in reading order. docs/results.md lists them."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.report.exported import Export
from causalsweep.report.figures.cost import cost_charts, timeline_chart
from causalsweep.report.tables.build import Tables, tasks_in
from causalsweep.report.tables.table import words_of
from causalsweep.task_api.exhibits import (
    BARS,
    IS_MODEL,
    MODELS,
    Chart,
    PlotAxis,
    by_axis,
    distinct,
    metric_axis,
    with_interval,
)
from causalsweep.task_api.layout import BASELINE
from causalsweep.task_api.task_results import TaskResults

MOST_MODELS = 24
"""More would make a figure longer than two pages."""

_MOST_VALUES = 30


def build_charts(results: Export, tables: Tables) -> list[Chart]:
    """A chart that would show no model is left out."""
    charts = []
    order = {model["name"]: i for i, model in enumerate(results.provenance["models"])}
    place = pl.col("model").replace_strict(order, default=len(order), return_dtype=pl.Int64)
    for chart in _charts(tables):
        data = chart.data.drop_nulls([chart.x.column, chart.y.column])
        data = data.sort(place, maintain_order=True)
        models = distinct(data.filter(IS_MODEL)["model"])
        notes = [] if results.complete else ["partial run"]
        if not data.filter(~IS_MODEL).is_empty():
            notes.append("baselines in grey")
        if len(models) > MOST_MODELS:
            notes.append(f"the first {MOST_MODELS} of {len(models)}")
            data = data.filter(~pl.col("model").is_in(models[MOST_MODELS:]))
        if chart.overlaid or chart.kind == "frontier":  # so that a model keeps its colour
            labels = dict.fromkeys([*order, *models, BASELINE])
            data = data.cast({"model": pl.Enum(list(labels))})
        if models:
            charts.append(replace(chart, data=data, footnote="; ".join(notes)))
    return charts


def _charts(tables: Tables) -> Iterator[Chart]:
    yield from _profile(tables)
    for task in tables.tasks:
        charts = task.own(Chart)
        if task.has_scores:
            charts = [*_scores(task), *_effects(task), *charts, *cost_charts(task)]
        for chart in charts:
            yield replace(chart, task=task.layout.name, words=words_of([task.layout]))
    if "timeline" in tables:
        yield timeline_chart(tables["timeline"].frame)


def _scores(task: TaskResults) -> Iterator[Chart]:
    metric = task.layout.headline
    scores = task.rows("overall", "n", *with_interval(metric.column)).filter(IS_MODEL)
    baseline = task.best_baselines(1)
    grey = "The grey line is the best baseline. " * baseline.height
    grey = "Grey lines are baselines. " if baseline.height > 1 else grey
    yield Chart(
        task.name(metric.column),
        f"{capitalised(metric.name)} by model and strategy",
        f"Over all cases. {grey}{BARS}",
        "ranking",
        pl.concat([scores, baseline], how="diagonal"),
        metric_axis(metric),
        MODELS,
    )
    for axis in task.layout.axes:
        if axis.report == "figure" and by_axis(axis) in task:
            values = task[by_axis(axis)][axis.column].n_unique()
            if axis.across or 1 < values <= _MOST_VALUES:
                yield task.score_chart(metric, axis)


def _effects(task: TaskResults) -> Iterator[Chart]:
    if "effects" not in task:
        return
    headline = task.layout.headline
    names = {m.column: m.name for m in task.layout.leading if m.bounds == headline.bounds}
    others = pl.col("interacts_with").str.split(", ").explode().drop_nulls()
    named = others.unique(maintain_order=True).str.join(", ").over("factor", "level")
    flag = pl.when(named != "").then(pl.format(" (depends on {})", named)).otherwise(pl.lit(""))
    label = pl.format("{}: {} vs {}{}", "factor", "level", "versus", flag)
    rows = task["effects"].filter(pl.col("metric").is_in(list(names)))
    yield Chart(
        task.name("effects"),
        "The effect of each factor",
        "The paired difference between two levels of a factor, averaged over the other factors. "
        + BARS,
        "ranking",
        # A ranking has a row for each value of `model`.
        rows.select(
            label.alias("model"), pl.col("metric").replace(names), *with_interval("difference")
        ),
        PlotAxis("difference", "Difference in score", "difference"),
        MODELS,
        series="metric",
    )


def _profile(tables: Tables) -> Iterator[Chart]:
    """Only tasks whose headline runs from 0 up to a best of 1 can share an axis."""
    if "profile" not in tables:
        return
    labels = {
        task.name: f"{task.title} ({task.headline.name})"
        for task in tasks_in(tables)
        if (task.headline.worst, task.headline.best) == (0, 1)
    }
    rows = tables["profile"].frame.filter(pl.col("task").is_in(list(labels)))
    if rows["task"].n_unique() < 2:
        return
    # A ranking has a row for each value of `model`.
    row = pl.col("task").replace(labels).alias("model")
    models = rows.select(row, *with_interval("score"), answered_by="model")
    baselines = rows.unique("task", maintain_order=True).select(
        row, score="baseline_score", answered_by=pl.lit("(best baseline)")
    )
    yield Chart(
        "profile",
        "Profile across the tasks",
        "Each model's headline score with its best strategy, beside that of the best baseline, "
        f"which uses no model. {BARS}",
        "ranking",
        pl.concat([models, baselines], how="diagonal"),
        PlotAxis("score", "Score"),
        MODELS,
        series="answered_by",
        leading=True,
    )

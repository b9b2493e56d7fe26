"""The charts of a run. A task shows a few, chosen by what the run varied; the rest have names."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.report.exported import Export
from causalsweep.report.tables.breakdown import RANKED_BY
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.effects import varied_levels
from causalsweep.stats.scores import estimate, on_shared_cases
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    IS_MODEL,
    MODELS,
    Chart,
    PlotAxis,
    by_axis,
    distinct,
    listed,
    metric_axis,
    plot_axis,
    with_interval,
)
from causalsweep.task_api.layout import Axis
from causalsweep.task_api.task_results import TaskResults, series_of

MOST_SHOWN = 4
MOST_MODELS = 24
"""More would make a figure longer than two pages."""

_MOST_VALUES = 12
_SPENDS = {
    "cost": ("cost", "usd_per_trial", 1000, "US dollars per 1,000 trials"),
    "tokens": ("token", "tokens_per_trial", 1, "Tokens per trial"),
    "latency": ("latency", "latency_p50_s", 1, "Median seconds per trial"),
}
_USAGE = {
    "latency": ("latency_mean_s", "Mean seconds"),
    "output_tokens": ("output_tokens", "Completion tokens"),
}


def build_charts(results: Export, tables: Tables) -> list[Chart]:
    """Those that are still `leading` are shown. A chart that would have no model is left out."""
    names = [model["name"] for model in results.provenance["models"]]
    names += [model.get("base", model["name"]) for model in results.provenance["models"]]
    charts = []
    for task in tables.tasks:
        wanted, ranked = task.own(Chart), []
        if task.has_scores:
            ranked = distinct(task.ranking()["model"])
            wanted = [_ranking(task), *wanted, *_by_factor(task), *_by_axis_and_spend(task)]
        models, shown = list(dict.fromkeys([*names, *ranked])), list[object]()
        for chart in filter(None, (_fitted(c, models, ranked, results.complete) for c in wanted)):
            view = chart.y.column if chart.x.column == "size" else chart.name  # fitted, or not
            is_shown = chart.leading and view not in shown and len(shown) < MOST_SHOWN
            charts.append(replace(chart, task=task.layout.name, leading=is_shown))
            shown += [view] * is_shown
    return charts


def _fitted(chart: Chart, models: list[str], ranked: list[str], complete: bool) -> Chart | None:
    """With the rows that can be drawn, and a footnote on what is left out."""
    data = chart.data.drop_nulls([chart.x.column, chart.y.column])
    every, shown = (distinct(rows.filter(IS_MODEL)["model"]) for rows in (chart.data, data))
    notes = ["partial run"] * (not complete)
    if unknown := [name for name in every if name not in shown]:
        notes.append(f"unknown for {listed(unknown, 2)}")
    if len(shown) > MOST_MODELS:
        notes.append(f"the best {MOST_MODELS} of {len(shown):,}")
        best = [name for name in dict.fromkeys([*ranked, *shown]) if name in shown]
        data = data.filter(~pl.col("model").is_in(best[MOST_MODELS:]))
    return replace(chart, data=data, models=models, footnote="; ".join(notes)) if shown else None


def _ranking(task: TaskResults) -> Chart:
    metric = task.layout.headline
    scores = task.labelled(task.ranking().select(*ARM, "n", *with_interval(metric.column)))
    return Chart(
        task.name(metric.column),
        f"{capitalised(metric.name)} by model and strategy",
        f"Over all cases, best first. {BARS}",
        "ranking",
        pl.concat([scores, task.best_baselines(1)], how="diagonal"),
        metric_axis(metric),
        MODELS,
        leading=True,
    )


def _by_factor(task: TaskResults) -> Iterator[Chart]:
    """The score at each level of a key of `vary`, with a line for each model that was varied."""
    layout, metric = task.layout, task.layout.headline
    bases = {model["name"]: model.get("base") for model in task.models}
    for key, levels in varied_levels(task.models if metric.column in task.frame else ()).items():
        values = {m["name"]: m["varied"][key] for m in task.models if m["name"] in levels}
        is_many = len(set(levels.values())) > _MOST_VALUES
        if is_many and not all(isinstance(value, int | float) for value in values.values()):
            continue
        kind = pl.Float64 if is_many else pl.Enum(list(dict.fromkeys(levels.values())))
        model = pl.col("model").cast(str)
        trials = on_shared_cases(layout, task.frame).filter(model.is_in(list(levels)))
        trials = trials.with_columns(
            model.replace_strict(bases),
            level=model.replace_strict(values if is_many else levels, return_dtype=kind),
        )
        scores = estimate(trials, [*ARM, "level"], [metric.column], bounds=layout.bounds)
        yield Chart(
            task.name(f"{metric.column}_by_{'model_' * (key in layout.columns)}{key}"),
            f"{capitalised(metric.name)} by {key.replace('_', ' ')}",
            f"Averaged over any other factors. {BARS}",
            "lines",
            task.labelled(scores.cast({"strategy": pl.String})),
            plot_axis(Axis("level", key.replace("_", " ")), scores),
            metric_axis(metric),
            series=series_of(scores),
            continuous=is_many,
            leading=True,
        )


def _by_axis_and_spend(task: TaskResults) -> Iterator[Chart]:
    """An axis is shown only if it varies, and only the first comes before the cost."""
    along = [
        replace(task.score_chart(task.layout.headline, axis), leading=1 < values <= _MOST_VALUES)
        for axis in task.layout.axes
        if axis.report == "figure" and _has_scores(task, by_axis(axis))
        for values in [task[by_axis(axis)][axis.column].n_unique()]
    ]
    along.sort(key=lambda chart: not chart.leading)
    yield from along[:1]
    if "cost" in task.tables:
        yield from (*_frontiers(task), *_usage(task))
    yield from along[1:]


def _has_scores(task: TaskResults, suffix: str) -> bool:
    return suffix in task and task.layout.headline.column in task[suffix]


def _rows(task: TaskResults, table: str, *columns: str) -> pl.DataFrame:
    """The task's rows of a table that all tasks share."""
    return task.labelled(task.tables[table].frame.select(*ARM, *columns))


def _frontiers(task: TaskResults) -> Iterator[Chart]:
    """Tokens stand in for dollars unless every model has a price."""
    metric, usd = task.layout.headline, task.tables["frontier"].frame["usd_per_trial"]
    shown = "cost" if usd.sum() and not usd.has_nulls() else "tokens"
    for name, (short, column, factor, label) in _SPENDS.items():
        flag = f"on_{short}_frontier"
        data = _rows(task, "frontier", "n", *with_interval(metric.column), column, flag)
        yield Chart(
            task.name(f"{metric.column}_vs_{name}"),
            f"{capitalised(metric.name)} against {name}",
            f"The dotted line is the best score to be had for so much. {BARS}",
            "frontier",
            data.with_columns(spend=factor * pl.col(column)).rename({flag: "on_frontier"}),
            PlotAxis("spend", label, "amount"),
            metric_axis(metric),
            # A search has its own figure, of the cost at the breakdown size.
            leading=name == shown and data.height > 1 and metric.column != RANKED_BY,
        )


def _usage(task: TaskResults) -> Iterator[Chart]:
    """Mean latency and tokens: of a trial, and of a request along an axis such as graph size."""
    axis, metric = task.layout.across, task.layout.headline
    by = by_axis(axis) if axis else ""
    for name, (column, label) in _USAGE.items():
        rows, each = _rows(task, "cost", column), PlotAxis(column, f"{label} per trial", "amount")
        yield Chart(task.name(name), each.label, "", "ranking", rows, each, MODELS)
        if axis and f"latency_{by}" in task.tables:
            rows = _rows(task, f"latency_{by}", axis.column, "calls", column)
            x, y = plot_axis(axis, rows), replace(each, label=f"{label} per request")
            yield Chart(task.name(f"{name}_{by}"), y.label, "", "lines", rows, x, y)
    if axis and _has_scores(task, by) and f"cost_{by}" in task.tables:
        seconds = _rows(task, f"cost_{by}", axis.column, "latency_mean_s")
        scores = task.rows(by, axis.column, "n", metric.column)
        yield Chart(
            task.name(f"{metric.column}_vs_latency_{by}"),
            f"{capitalised(metric.name)} against latency, by {axis.name}",
            f"Markers grow with the {axis.name}.",
            "paths",
            scores.join(seconds, [*ARM, axis.column], maintain_order="left"),
            PlotAxis("latency_mean_s", "Mean seconds per trial", "amount"),
            metric_axis(metric),
            along=PlotAxis(axis.column, axis.across),
        )

"""The charts of latency, tokens and dollars."""

from collections.abc import Iterator

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    FEW_MODELS,
    IS_MODEL,
    MODELS,
    Chart,
    PlotAxis,
    by_axis,
    metric_axis,
    plot_axis,
    with_interval,
)
from causalsweep.task_api.task_results import TaskResults, series_of

_FRONTIERS = {
    "latency": ("latency", PlotAxis("latency_p50_s", "Median seconds per trial", "amount")),
    "cost": ("cost", PlotAxis("usd_per_1000_trials", "US dollars per 1,000 trials", "amount")),
    "token": (
        "tokens",
        PlotAxis("tokens_per_trial", "Tokens per trial, input and output", "amount"),
    ),
}
_MEANS = {
    "latency_mean_s": ("latency", "Latency", "Mean seconds per request"),
    "output_tokens": ("output_tokens", "Completion tokens", "Completion tokens per request"),
}
_TIME_UNITS = (("Hours", 3600), ("Minutes", 60))


def _rows(task: TaskResults, table: str, *columns: str) -> pl.DataFrame:
    """The task's rows of a table that all tasks share."""
    return task.labelled(task.tables[table].frame.select(*ARM, *columns))


def cost_charts(task: TaskResults) -> Iterator[Chart]:
    if "cost" not in task.tables:
        return
    tails = ("latency_p90_s", "latency_p99_s")
    yield Chart(
        task.name("latency"),
        "Latency by strategy",
        "A trial's time at the provider, summed over its calls, without queueing or back-off. The "
        "marker is the median, the thick bar ends at p90, and the thin bar at p99.",
        "ranking",
        _rows(task, "cost", "n", "latency_p50_s", *tails),
        PlotAxis("latency_p50_s", "Seconds per trial: p50, p90 and p99", "amount", tails),
        MODELS,
    )
    yield Chart(
        task.name("output_tokens"),
        "Completion tokens by strategy",
        "The mean per trial, summed over its calls. Reasoning tokens are included.",
        "ranking",
        _rows(task, "cost", "n", "output_tokens", "reasoning_tokens"),
        PlotAxis("output_tokens", "Completion tokens per trial", "amount"),
        MODELS,
    )
    yield from _across(task)
    yield from _frontiers(task)
    if "equal_spend" in task:
        metric = task.layout.headline
        side, label = "Right" if metric.sign > 0 else "Left", capitalised(metric.name)
        yield Chart(
            task.name("equal_spend"),
            "Strategies at equal token spend",
            f"Each strategy's {metric.name}, less the best that the same model does with its other "
            f"strategies on as many tokens or fewer. {side} of zero, a strategy earns its tokens. "
            f"The cheapest has no rival, and is left out. {BARS}",
            "ranking",
            task.rows("equal_spend", "tokens_per_trial", "versus", *with_interval("difference")),
            PlotAxis("difference", f"{label} less others' on no more tokens", "difference"),
            MODELS,
        )


def _across(task: TaskResults) -> Iterator[Chart]:
    """Mean latency and tokens along the task's main axis, such as graph size."""
    axis, metric = task.layout.across, task.layout.headline
    if not axis or f"latency_{by_axis(axis)}" not in task.tables:
        return
    by = by_axis(axis)
    per_call = _rows(task, f"latency_{by}", axis.column, "calls", *_MEANS)
    # With many models these would be pages of tangled lines, and slow. The tables have the means.
    if per_call[axis.column].n_unique() < 2 or per_call["model"].n_unique() > FEW_MODELS:
        return
    for column, (name, words, label) in _MEANS.items():
        yield Chart(
            task.name(f"{name}_{by}"),
            f"{words} by {axis.name}",
            "The mean of single requests. A strategy may make several for one answer.",
            "lines" if per_call.schema[axis.column].is_numeric() or axis.ordered else "points",
            per_call.select(*ARM, axis.column, "calls", column),
            plot_axis(axis, per_call),
            PlotAxis(column, label, "amount"),
            series=series_of(per_call),
        )
    if by in task:
        keys = [*ARM, axis.column]
        seconds = _rows(task, f"cost_{by}", axis.column, "latency_mean_s")
        scores = task.rows(by, axis.column, "n", metric.column).filter(IS_MODEL)
        yield Chart(
            task.name(f"{metric.column}_vs_latency_{by}"),
            f"{capitalised(metric.name)} against latency, by {axis.name}",
            f"Each line is a strategy, and its markers grow with the {axis.name}. A trial's time "
            "is the sum over its requests.",
            "paths",
            scores.join(seconds, keys, maintain_order="left"),
            PlotAxis("latency_mean_s", "Mean seconds per trial", "amount"),
            metric_axis(metric),
            along=PlotAxis(axis.column, axis.across),
        )


def _frontiers(task: TaskResults) -> Iterator[Chart]:
    metric = task.layout.headline
    for name, (words, amount) in _FRONTIERS.items():
        flag = f"on_{name}_frontier"
        source = amount.column.replace("1000_trials", "trial")
        data = _rows(task, "frontier", "n", *with_interval(metric.column), source, flag)
        if source != amount.column:
            data = data.with_columns((1000 * pl.col(source)).alias(amount.column))
        if data[amount.column].sum() and data.height > 1:
            yield Chart(
                task.name(f"{metric.column}_vs_{words}"),
                f"{capitalised(metric.name)} against {words}",
                f"The line is the frontier: the best score to be had for so much. {BARS}",
                "frontier",
                data.rename({flag: "on_frontier"}),
                amount,
                metric_axis(metric),
            )


def timeline_chart(timeline: pl.DataFrame) -> Chart:
    end = max(timeline["elapsed_s"])
    unit, seconds = next((u for u in _TIME_UNITS if end >= 3 * u[1]), ("Seconds", 1))
    events = ["calls", *(name for name in ("retries", "throttled") if timeline[name].sum())]
    data = timeline.unpivot(
        events, index=["model", "elapsed_s"], variable_name="event", value_name="count"
    )
    return Chart(
        "timeline",
        "The run over time",
        "The calls that this run bought, with any retries and throttled attempts, counted in the "
        "period in which each call ended.",
        "lines",
        data.with_columns(elapsed=pl.col("elapsed_s") / seconds),
        PlotAxis("elapsed", f"{unit} since the first reply", "number"),
        PlotAxis(
            "count", f"{'Count' if events[1:] else 'Calls'} per {_period(timeline):,} s", "number"
        ),
        series="model"
        if events == ["calls"] and 1 < data["model"].n_unique() <= FEW_MODELS
        else "event",
        continuous=True,
    )


def _period(timeline: pl.DataFrame) -> int:
    busy = timeline.filter(pl.col("calls") > 0).row(0, named=True)
    return round(float(60 * busy["calls"] / busy["calls_per_minute"]))

"""The tables, charts and findings on breakdown sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from causalsweep.manifest.models import as_written
from causalsweep.report.tables import cost
from causalsweep.report.tables.breakdown import (
    Breakdown,
    by_breakdown,
    is_search,
    ratio_rows,
    size_rows,
)
from causalsweep.report.tables.scores import notable
from causalsweep.stats.breakdown import level_of, scaled
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    FEW_MODELS,
    Chart,
    Exhibit,
    File,
    Finding,
    Notice,
    PlotAxis,
    Table,
    arm_name,
    listed,
    metric_axis,
    with_interval,
)
from causalsweep.task_api.layout import BASELINE, Row
from causalsweep.task_api.task_results import TaskResults, series_of

RATIOS = (
    "How many times as large the first breakdown size is. Brackets hold 95% intervals, which are "
    "not adjusted for the number of pairs. A dash is a figure that would rest on an untested size."
)
_SPENDS = {
    "usd_per_trial": (1000, "US dollars per 1,000 trials at that size"),
    "tokens_per_trial": (1, "Tokens per trial at that size"),
}
_CURVE_POINTS = 40


def breakdown_exhibits(task: TaskResults, found: Sequence[Breakdown]) -> Iterator[Exhibit]:
    if not found:
        return
    metric = task.layout.headline
    level = _unscaled(task, level_of(metric, task.settings.get("level")))
    falls = f"{metric.name} {'falls' if metric.sign > 0 else 'rises'} to {level:g}"
    spends = cost.per_trial(task, task.scored(), [*ARM, "size"])
    at_size = pl.DataFrame(_spend_at_size(one, spends.filter(**one.labels)) for one in found)
    frame = size_rows(found).join(_token_growth(task), ARM, "left", maintain_order="left")
    frame = frame.hstack(at_size.fill_nan(None))
    note = (
        f"The size at which the fitted {falls}, with its 95% interval. A dash is a size outside "
        "those tested. Output tokens of right answers grow as the size to the power of token "
        "growth. Costs are those of a trial at the breakdown size, or at the nearest size tested."
    )
    yield task.table(
        "breakdown", "the size at which each arm breaks down", frame, note, leading=True
    )
    ratios = ratio_rows(found)
    yield task.table("breakdown_ratios", "ratios of breakdown sizes", ratios, RATIOS)
    if is_telling := is_search(task.settings) or frame["size"].count() > 0:
        yield Finding(_finding(falls, found, ratios.head(1).to_dicts()))
    yield replace(_curves(task, found, level), leading=is_telling)
    yield from _against_cost(task, found, frame)


def as_search(
    task: TaskResults, found: Sequence[Breakdown], shown: Sequence[Exhibit]
) -> TaskResults:
    """The task ranked by breakdown size, with nothing that pools scores over unequal sizes."""
    layout, overall = by_breakdown(task.layout, task["overall"], found)
    names = {one.name for one in shown if isinstance(one, Table)}
    kept: list[Exhibit] = [
        replace(table, task=table.task and layout)
        for name, table in task.tables.items()
        if name in names or "size" in table.frame or not table.task
    ]
    kept += (one for one in shown if not isinstance(one, Table))
    kept += (*task.own(File), *task.own(Notice))
    search = replace(task, layout=layout, tables={}, exhibits=[])
    note = (
        "Arms met different sizes, so they are ranked by breakdown size, and no score is pooled. "
        "Brackets hold 95% intervals; n counts scored trials."
    )
    frontier = cost.frontier(layout, overall, cost.per_trial(task, task.scored(), ARM))
    columns = [*ARM, *with_interval(layout.headline.column), *notable(layout, overall), "n"]
    main = search.table("main", "main results", overall.select(columns), note, leading=True)
    search.add([search.table("overall", "ranking", overall, note), main, *kept, frontier])
    return search


def _unscaled(task: TaskResults, share: Any) -> Any:
    metric = task.layout.headline
    return (metric.worst or 0) + metric.sign * metric.span * share


def _token_growth(task: TaskResults) -> pl.DataFrame:
    metric, tokens = task.layout.headline, pl.col("output_tokens")
    is_right = scaled(metric, pl.col(metric.column)) >= level_of(metric, task.settings.get("level"))
    used = task.scan("calls").group_by("trial").agg(cost.total(tokens))
    x, y = pl.col("size").log(), tokens.log()
    return (
        task.scored()
        .select("trial", *ARM, "size", pl.col(metric.column).cast(float))
        .join(used, "trial")
        .filter(is_right, tokens > 0)
        .group_by(ARM)
        .agg(token_growth=pl.when(x.n_unique() > 1).then((pl.cov(x, y) / x.var()).round(6)))
        .collect()
    )


@np.errstate(divide="ignore", invalid="ignore")
def _spend_at_size(one: Breakdown, spends: pl.DataFrame) -> Row:
    sizes, at = np.log(spends["size"].to_numpy()), np.log(one.ends[0])
    logs = {name: np.log(spends[name].cast(float).to_numpy() + 1e-300) for name in _SPENDS}
    return {name: np.exp(np.interp(at, sizes, own)).round(12) for name, own in logs.items()}


def _finding(falls: str, found: Sequence[Breakdown], ratios: Sequence[Row]) -> str:
    def told(one: Breakdown) -> str:
        size, low, high = map(one.metric.shown, one.ends)
        doubt = f" (95% interval {low} to {high})" * (low != high)
        return f"{size}{doubt} for {arm_name(one.labels)}"

    said = f"The size at which {falls} is {listed(list(map(told, found)), separator='; ')}."
    for ratio, low, high in (map(row.get, with_interval("ratio")) for row in ratios):
        if ratio and low and high:
            times = f"{ratio:.1f} times the second (95% interval {low:.1f} to {high:.1f})"
            return f"{said} The first is {times}{', which may be chance' * (low <= 1)}."
        if low and low > 1:
            return f"{said} The first is at least {low:.1f} times the second."
    return said


def _curves(task: TaskResults, found: Sequence[Breakdown], level: float) -> Chart:
    metric, parts = task.layout.headline, []
    for one in found:
        sizes = np.union1d(
            np.geomspace(one.sizes[0], one.sizes[-1], _CURVE_POINTS).round(6), one.sizes
        )
        observed = np.full(len(sizes), np.nan)
        observed[np.isin(sizes, one.sizes)] = one.totals / one.counts
        fitted = one.curves.curve(one.totals, one.counts, np.log(sizes))
        scores = {metric.column: _unscaled(task, fitted), "observed": _unscaled(task, observed)}
        parts.append(pl.DataFrame({**one.labels, "size": sizes, **scores}).fill_nan(None))
    rows = pl.concat(parts)
    line = {"model": BASELINE, "strategy": f"level {level:g}", metric.column: level}
    line |= {"size": [rows["size"].min(), rows["size"].max()]}
    return Chart(
        task.name("breakdown"),
        f"Fitted {metric.name} by size",
        "Each line is an arm's fitted curve, which meets the grey level at its breakdown size. "
        "Markers are its mean scores, and in a search those far from that size rest on few cases.",
        "lines",
        pl.concat([rows, pl.DataFrame(line)], how="diagonal_relaxed"),
        PlotAxis("size", "Size", "log"),
        metric_axis(metric),
        series=series_of(rows),
        continuous=True,
    )


def _against_cost(
    task: TaskResults, found: Sequence[Breakdown], frame: pl.DataFrame
) -> Iterator[Chart]:
    """The models of one `vary` table share a line, in the table's order."""
    known = [name for name in _SPENDS if frame[name].fill_null(0).min()]
    if not known or len(found) < 2:
        return
    models, rows = {model["name"]: model for model in task.models}, []
    scale, label = _SPENDS[known[0]]
    for one, spend in zip(found, frame[known[0]], strict=True):
        model, size = models[one.labels["model"]], one.metric.shown(one.ends[0])
        words = [*map(as_written, model["varied"].values()), *[size] * size[0].isalpha()]
        rows.append(
            {**one.labels, "model": model["base"], "place": list(models).index(model["name"])}
            | {"label": ", ".join(words), "cost": scale * spend}
            | dict(zip(with_interval("size"), one.ends, strict=True))
        )
    data = pl.DataFrame(rows).fill_nan(None).sort("place", maintain_order=True).drop("place")
    if data["model"].n_unique() <= FEW_MODELS:
        yield Chart(
            task.name("breakdown_vs_cost"),
            "Breakdown size against cost",
            f"A line joins the variants of one model. {BARS} They end at the sizes tested.",
            "lines",
            data,
            PlotAxis("cost", label, "log"),
            PlotAxis("size", "Breakdown size", "log"),
            series=series_of(data),
            leading=is_search(task.settings),
        )

"""Draws the charts of scores and amounts along axes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causalsweep.report.figures.canvas import (
    ALONE,
    each_series,
    ends,
    legend_of,
    model_panels,
    new_figure,
    positions,
    set_axes,
    set_axis,
)
from causalsweep.report.figures.style import (
    FAINT,
    GREY,
    INK,
    LINE,
    Look,
    baseline_looks,
    series_looks,
    wrapped,
)
from causalsweep.stats.anytime import Floats
from causalsweep.task_api.exhibits import FEW_MODELS, IS_MODEL, Chart, distinct

_FRONTIER = Look(INK, "", (1.5, 1.2), width=0.6)
_OTHERS = "#b8b8b8"
_FEWEST_FOR_A_BOX = 3
_MOST_MARKERS, _MOST_SIZES = 12, 4


def lines(chart: Chart) -> Figure:
    """Also draws `points`, whose categories have no order that a line could follow."""
    joined, places = chart.kind == "lines", np.unique(positions(chart, chart.x, chart.data))
    step = float(np.diff(places).min()) if len(places) > 1 else 1.0
    spread = step * (min(0.08 * len(series_looks(chart)), 0.3) if joined else 0.7)
    figure, panels = model_panels(chart, legend_of(chart, joined=joined))
    for axes, own in panels:
        for name, look in baseline_looks(chart).items():
            x, y = _points(chart, chart.data.filter(~IS_MODEL, strategy=name))
            if joined and len(x) > 1:
                axes.plot(x, y, **look.line())
            else:
                style = look.line()["linestyle"]
                axes.hlines(y, x - 0.42 * step, x + 0.42 * step, GREY, ls=style, lw=look.width)
        for rows, look, offset in each_series(chart, own, 0 if chart.continuous else spread):
            (x, y), (low, high) = _points(chart, rows), ends(rows, chart.y.column)
            if chart.continuous:
                axes.fill_between(x, low, high, color=look.colour, alpha=0.12, linewidth=0)
            else:
                axes.vlines(x + offset, low, high, look.colour, linewidth=0.6)
            every = math.ceil(len(x) / _MOST_MARKERS) if chart.continuous else 1
            axes.plot(x + offset, y, **look.line(markevery=every, **({} if joined else ALONE)))
    return set_axes(figure, chart)


def paths(chart: Chart) -> Figure:
    """A line for each series through the values of `along`, whose markers grow with it."""
    assert chart.along is not None
    column, label = chart.along.column, chart.along.label
    values = chart.data[column].unique().sort().to_list()
    sizes = dict(zip(values, np.linspace(2.4, 6, max(len(values), 2)), strict=False))
    key = {
        label.format(value): Look(GREY, "o", ()).sample(markersize=sizes[value], **ALONE)
        for value in (values if len(values) <= _MOST_SIZES else (values[0], values[-1]))
    }
    figure, panels = model_panels(chart, legend_of(chart, joined=True) | key)
    for axes, own in panels:
        for rows, look, _ in each_series(chart, own.sort(column)):
            _bubbles(axes, *_points(chart, rows), [sizes[v] ** 2 for v in rows[column]], look)
    return set_axes(figure, chart)


def calibration(chart: Chart) -> Figure:
    figure, panels = model_panels(chart, legend_of(chart, joined=True))
    for axes, own in panels:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        for rows, look, _ in each_series(chart, own):
            x, y = _points(chart, rows)
            axes.vlines(x, *ends(rows, chart.y.column), look.colour, linewidth=0.6, alpha=0.4)
            _bubbles(axes, x, y, 2 + 28 * (rows["pairs"] / max(chart.data["pairs"])).sqrt(), look)
    return set_axes(figure, chart)


def _points(chart: Chart, rows: pl.DataFrame) -> tuple[Floats, Floats]:
    return positions(chart, chart.x, rows), positions(chart, chart.y, rows)


def _bubbles(axes: Axes, x: Floats, y: Floats, areas: Iterable[float], look: Look) -> None:
    axes.plot(x, y, **look.line(marker="", linewidth=0.7))
    axes.scatter(x, y, list(areas), look.colour, marker=look.marker, linewidths=0, zorder=3)


def frontier(chart: Chart) -> Figure:
    """One panel. Colours tell the models apart, and markers the strategies."""
    models, strategies = _named_models(chart), series_looks(chart)
    legend = _frontier_legend(chart, models, strategies)
    figure = new_figure(chart, 2.2, legend | {"the frontier": _FRONTIER.sample()})
    axes = figure.add_subplot()
    best = chart.data.filter("on_frontier").sort(chart.x.column)
    costs, scores = _points(chart, best)
    steps = np.append(costs, 2 * max(chart.data[chart.x.column])), np.append(scores, scores[-1:])
    if best.height:  # the models on it may all be among those left out
        axes.plot(*steps, drawstyle="steps-post", **_FRONTIER.line())
    named = pl.when(pl.col("model").cast(str).is_in(list(models))).then("model")
    parts = chart.data.with_columns(named).partition_by("model", "strategy", as_dict=True)
    for (model, strategy), rows in parts.items():
        x, y = _points(chart, rows)
        look = strategies[strategy]
        if model is None:
            axes.plot(x, y, **look.line(color=_OTHERS, markersize=2.5, zorder=1, **ALONE))
            continue
        if len(strategies) == 1:
            look = models[model]
        elif chart.data["model"].n_unique() > 1:
            look = replace(look, colour=models[model].colour)
        axes.vlines(x, *ends(rows, chart.y.column), look.colour, linewidth=0.6, alpha=0.6)
        axes.plot(x, y, **look.line(markersize=4, **ALONE))
    return set_axes(figure, chart)


def _named_models(chart: Chart) -> dict[str, Look]:
    """All if there are colours enough, and otherwise the best of those on the frontier."""
    if chart.data["model"].n_unique() <= FEW_MODELS:
        return series_looks(chart, "model")
    costliest_first = chart.data.filter("on_frontier").sort(chart.x.column, descending=True)
    leaders = pl.col("model").cast(str).is_in(distinct(costliest_first["model"])[:FEW_MODELS])
    return series_looks(
        replace(chart, data=chart.data.cast({"model": str}).filter(leaders)), "model"
    )


def _frontier_legend(
    chart: Chart, models: dict[str, Look], strategies: dict[str, Look]
) -> dict[str, Artist]:
    others = chart.data["model"].n_unique() - len(models)
    if len(strategies) > 1 and len(models) + others == 1:
        return legend_of(chart, joined=False)
    swatch = {"marker": "", "linestyle": "-", "linewidth": 4} if len(strategies) > 1 else ALONE
    legend: dict[str, Artist] = {name: look.sample(**swatch) for name, look in models.items()}
    if others:
        legend["other models"] = Look(_OTHERS, "o", ()).sample(**swatch)
    for name, look in strategies.items() if len(strategies) > 1 else ():
        legend[f"with {name}"] = look.sample(color=INK, **ALONE)
    return legend


def ranking(chart: Chart) -> Figure:
    figure, axes = _model_rows(chart, 0.07)
    for name, look in baseline_looks(chart).items():
        axes.axvline(chart.data.filter(~IS_MODEL, strategy=name)[chart.x.column][0], **look.line())
    if chart.x.scale == "difference":
        axes.axvline(0, color=GREY, linewidth=0.7)
    for rows, look, offset in each_series(chart, chart.data.filter(IS_MODEL), 0.8):
        x, y = positions(chart, chart.x, rows), _rows_of(chart, rows) + offset
        axes.hlines(y, *ends(rows, chart.x.column), look.colour, linewidth=0.8)
        for tail, width in zip(chart.x.tails, (1.6, 0.5), strict=False):
            axes.hlines(y, x, rows[tail].to_numpy(), look.colour, linewidth=width)
        axes.plot(x, y, **look.line(markersize=3.8, **ALONE))
    return figure


def boxes(chart: Chart) -> Figure:
    """Too few values for quartiles get only their range and their median."""
    (figure, axes), height = _model_rows(chart, 0.16), 0.56 / len(series_looks(chart))
    for rows, look, offset in each_series(chart, chart.data, 0.8):
        y, boxed = _rows_of(chart, rows) + offset, rows["n"].to_numpy() >= _FEWEST_FOR_A_BOX
        least, q1, median, q3, most = rows["least", "q1", "median", "q3", "most"].to_numpy().T
        axes.hlines(y, least, most, look.colour, linewidth=0.6, zorder=1)
        box: dict[str, Any] = {"zorder": 1.5, "fc": "white", "ec": look.colour, "lw": 0.7}
        axes.barh(y[boxed], (q3 - q1)[boxed], height, q1[boxed], **box)
        axes.plot(median, y, **look.line(markersize=2.8, **ALONE))
    return figure


def _rows_of(chart: Chart, rows: pl.DataFrame) -> Floats:
    place = {name: i for i, name in enumerate(distinct(chart.data.filter(IS_MODEL)["model"]))}
    return np.array([place[name] for name in rows["model"]], float)


def _model_rows(chart: Chart, per_series: float) -> tuple[Figure, Axes]:
    """A row for each model, with `per_series` inches for each of its strategies."""
    names = [wrapped(name, 20) for name in distinct(chart.data.filter(IS_MODEL)["model"])]
    lines = max(len(name.splitlines()) for name in names)
    row = max(per_series * len(series_looks(chart)), lines * LINE) + 0.1
    figure = new_figure(chart, max(row * len(names), 0.7) + 0.15, legend_of(chart, joined=False))
    axes = figure.add_subplot()
    set_axis(axes, "x", chart, chart.x)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for y in range(1, len(names), 2):
        axes.axhspan(y - 0.5, y + 0.5, color=FAINT, alpha=0.4, linewidth=0, zorder=0)
    return figure, axes

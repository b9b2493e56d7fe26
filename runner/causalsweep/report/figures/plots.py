"""Draws the charts of scores and amounts."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causalsweep.core.text import capitalised, wrapped
from causalsweep.report.figures.canvas import (
    ALONE,
    FAINT,
    GREY,
    INK,
    LINE,
    Look,
    baseline_looks,
    categories,
    each_series,
    ends,
    legend_of,
    model_panels,
    new_figure,
    positions,
    set_axis,
)
from causalsweep.task_api.exhibits import IS_MODEL, Chart, distinct

_FRONTIER = Look(INK, "", (1.5, 1.2), width=0.6)
_FEWEST_FOR_A_BOX = 3
_MOST_MARKERS = 12
_LABEL_SIZE = (0.3, 0.05)  # as shares of the axes


def lines(chart: Chart) -> Figure:
    """Scores along an axis. `points` and a `frontier` have no order that a line could follow."""
    style = ALONE if chart.kind in ("points", "frontier") else {}
    places = np.unique(positions(chart, chart.x, chart.data))
    step = float(np.diff(places).min()) if len(places) > 1 else 1.0
    is_spread = chart.x.scale in ("number", "category") and not chart.continuous
    spread = step * (0.7 if style else 0.25) * is_spread
    legend, sizes = legend_of(chart, **style), {}
    if chart.along:
        values = chart.data[chart.along.column].unique().sort()
        sizes = dict(zip(values, np.linspace(2.4, 6, len(values)), strict=True))
        for value in (values[0], values[-1]):
            sample = Look(GREY, "o", ()).sample(markersize=sizes[value], **ALONE)
            legend[chart.along.label.format(value)] = sample
    figure, panels = model_panels(chart, legend)
    for axes, own in panels:
        for name, look in baseline_looks(chart).items():
            rows = chart.data.filter(~IS_MODEL, strategy=name)
            x, y = positions(chart, chart.x, rows), positions(chart, chart.y, rows)
            if style or len(x) == 1:
                axes.hlines(y, x - 0.42 * step, x + 0.42 * step, GREY, look.line()["linestyle"])
            else:
                axes.plot(x, y, **look.line())
        if chart.kind == "frontier" and (best := own.filter("on_frontier").sort("spend")).height:
            x, y = np.append(best["spend"], 2 * places[-1]), positions(chart, chart.y, best)
            axes.plot(x, [*y, y[-1]], drawstyle="steps-post", **_FRONTIER.line())
        for rows, look, offset in each_series(chart, own):
            x = positions(chart, chart.x, rows) + spread * offset
            y = positions(chart, chart.y, rows)
            low, high = ends(rows, chart.y.column)
            if chart.continuous:
                axes.fill_between(x, low, high, color=look.colour, alpha=0.12, linewidth=0)
            else:
                axes.vlines(x, low, high, look.colour, linewidth=0.6)
            if chart.along:
                areas = [sizes[value] ** 2 for value in rows[chart.along.column]]
                axes.scatter(x, y, areas, look.colour, marker=look.marker, linewidths=0)
            if "observed" in rows:
                axes.plot(x, rows["observed"], **look.line(markersize=2.6, **ALONE))
            is_bare = chart.along or "observed" in rows
            every = 1 + len(x) // _MOST_MARKERS * chart.continuous
            axes.plot(x, y, **look.line(markevery=[] if is_bare else every, **style))
        set_axis(axes, "x", chart, chart.x)
        set_axis(axes, "y", chart, chart.y)
        axes.grid(axis="y")
        if "label" in own:
            _name_points(axes, chart)
    return figure


def _name_points(axes: Axes, chart: Chart) -> None:
    """A label that would overprint an earlier one is left out."""
    taken = np.empty((0, 2))
    for label, x, y in chart.data.select("label", chart.x.column, chart.y.column).rows():
        at = (axes.transScale + axes.transLimits).transform((x, y))
        if not (abs(taken - at) < _LABEL_SIZE).all(axis=1).any():
            taken = np.vstack([taken, at])
            axes.annotate(label, (x, y), (0, 4), textcoords="offset points", size=5, ha="center")


def ranking(chart: Chart) -> Figure:
    """A row for each model. With the columns `q1` and `q3`, its intervals get boxes."""
    scores = chart.data.filter(IS_MODEL)
    models, series = distinct(scores["model"]), scores[chart.series].n_unique()
    series = 1 if chart.series == "model" else series
    names = [wrapped(name, 26) for name in models]
    row = max(0.1 * series, LINE * max(len(name.splitlines()) for name in names)) + 0.08
    legend = legend_of(chart, **ALONE)
    figure = new_figure(chart, max(row * len(names), 0.6) + 0.15, legend)
    axes = figure.add_subplot()
    for name, look in baseline_looks(chart).items():
        axes.axvline(chart.data.filter(~IS_MODEL, strategy=name)[chart.x.column][0], **look.line())
    if chart.x.scale == "difference":
        axes.axvline(0, color=GREY, linewidth=0.7)
    for rows, look, offset in each_series(chart, scores):
        x, y = positions(chart, chart.x, rows), models.index(rows["model"][0])
        places = np.full(len(x), y + 0.8 * offset * (series > 1))
        axes.hlines(places, *ends(rows, chart.x.column), look.colour, linewidth=0.8, zorder=1)
        if "q1" in rows and rows["n"][0] >= _FEWEST_FOR_A_BOX:
            box: dict[str, Any] = {"zorder": 1.5, "fc": "white", "ec": look.colour, "lw": 0.7}
            axes.barh(places, rows["q3"] - rows["q1"], 0.56 / series, rows["q1"], **box)
        axes.plot(x, places, **look.line(markersize=3.8, **ALONE))
    set_axis(axes, "x", chart, chart.x)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for y in range(1, len(names), 2):
        axes.axhspan(y - 0.5, y + 0.5, color=FAINT, alpha=0.4, linewidth=0, zorder=0)
    return figure


def heat_map(chart: Chart) -> Figure:
    """The column that `series` names is the colour, and its name the colour bar's label."""
    figure, panels = model_panels(chart, {}, below=0.6)
    for axes, rows in panels:
        steps = rows[chart.x.column].unique().sort().to_numpy()
        scores = rows.sort(chart.y.column, chart.x.column)[chart.series].to_numpy()
        grid = scores.reshape(len(steps), len(steps))
        mesh = axes.pcolormesh(steps, steps, grid, vmin=0, vmax=1, edgecolors="face", lw=0.2)
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    pad = 0.08 / figure.get_figheight()
    figure.colorbar(mesh, ax=figure.axes, location="top", aspect=35, pad=pad, label=chart.series)
    return figure


def radar(chart: Chart) -> Figure:
    figure, panels = model_panels(chart, legend_of(chart), 0.5, projection="polar")
    names = list(map(capitalised, categories(chart.data[chart.x.column])))
    spokes = np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    for axes, own in panels:
        for rows, look, _ in each_series(chart, own):
            angles = spokes[positions(chart, chart.x, rows).astype(int)]
            corners = np.column_stack([angles, positions(chart, chart.y, rows)])
            axes.plot(*np.vstack([corners, corners[:1]]).T, **look.line(markersize=2.6))
        # Spokes on the diagonals leave their names room in the corners.
        axes.set(theta_offset=np.pi / 4, ylim=(0, 1), yticks=[0.25, 0.5, 0.75, 1], yticklabels=[])
        axes.set_xticks(spokes, names, fontsize=6.5)
        axes.tick_params(labelbottom=True, pad=6)
    return figure

"""Draws the charts that have axes: in one look, a column wide, with panels and a legend."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from causalsweep.core.text import capitalised, wrapped
from causalsweep.stats.intervals import Floats
from causalsweep.task_api.exhibits import IS_MODEL, Chart, PlotAxis, distinct

WIDTH = 3.4
"""In inches: one column of a two-column paper."""
LINE = 0.125
"""The height of a line of text, in inches."""

INK, GREY, FAINT = "#222222", "#808080", "#e4e4e4"
# Okabe and Ito's palette with wine for its faint yellow, and then colours of Paul Tol's.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255"),
    *("#332288", "#999933", "#44aa99", "#aa4499", "#117733", "#cc6677", "#663333", "#99aa00"),
)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">", "p")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2.2, 2.2), (7, 1.5), (3, 1, 1, 1, 1, 1))

ALONE = {"linestyle": "none"}

_LINE_LETTERS, _HANDLE_LETTERS, _SLANTED_LETTERS = 58, 8, 24
_WIDE_RANGE, _LEAST_LOG_RANGE, _MOST_TICKS = 20, 4.5, 6
_FEWEST_FOR_A_BOX = 3
_MOST_MARKERS = 12
_LABEL_SIZE = (0.3, 0.05)  # as shares of the axes
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dashes: tuple[float, ...]
    width: float = 1.1

    def line(self, **changes: Any) -> dict[str, Any]:
        """The keywords that draw a line in this look."""
        return {
            "color": self.colour,
            "marker": self.marker,
            "markersize": 3.4,
            "markeredgewidth": 0.5,
            "linewidth": self.width,
            "linestyle": (0, self.dashes) if self.dashes else "-",
        } | changes

    def sample(self, **changes: Any) -> Line2D:
        """Its entry in a legend."""
        return Line2D([], [], **self.line(**changes))


_FRONTIER = Look(INK, "", (1.5, 1.2), width=0.6)


def look_of(chart: Chart, model: str, series: str) -> Look:
    """The colour is the model's, and the shape the series'. A lone model lends its colours."""
    column = chart.data.filter(IS_MODEL)[chart.series]
    order = column.dtype.categories if isinstance(column.dtype, pl.Enum) else column
    own = chart.models.index(model) if model in chart.models else 0
    shape = own if chart.series == "model" else distinct(order).index(series)
    colour = COLOURS[(own if chart.models[1:] else shape) % len(COLOURS)]
    return Look(colour, _MARKERS[shape % len(_MARKERS)], _DASHES[shape % len(_DASHES)])


def baseline_looks(chart: Chart) -> dict[str, Look]:
    rows = chart.data.filter(~IS_MODEL)
    names = distinct(rows["strategy"]) if rows.height else []
    return {name: Look(GREY, "", _DASHES[i % len(_DASHES)], 0.7) for i, name in enumerate(names)}


def new_figure(chart: Chart, height: float, legend: Mapping[str, Artist]) -> Figure:
    """A figure with its legend and axis labels, and `height` inches for all else."""
    labels = [wrapped(label, _LINE_LETTERS - _HANDLE_LETTERS) for label in legend]
    widest = max(map(len, labels), default=0) + _HANDLE_LETTERS
    columns = max(1, min(_LINE_LETTERS // widest, len(labels), 2 if chart.along else 4))
    footer = [_label(chart, chart.x), chart.footnote and f"({chart.footnote})"]
    footer = [wrapped(line, _LINE_LETTERS) for line in footer if line]
    lines = math.ceil(_height(*labels) / columns) + _height(*footer)
    figure = Figure((WIDTH, height + (lines + 2) * LINE), layout="constrained")
    if legend:
        figure.legend(list(legend.values()), labels, loc="outside upper center", ncols=columns)
    figure.supxlabel("\n".join(footer))
    return figure


def _label(chart: Chart, axis: PlotAxis) -> str:
    return axis.label + " (log scale)" * _is_logarithmic(chart, axis)


def _height(*texts: str) -> int:
    """In lines."""
    return sum(len(text.splitlines()) for text in texts)


def legend_of(chart: Chart, **style: Any) -> dict[str, Artist]:
    """The colours of models that share a panel, the shapes of the series, and the baselines."""
    rows, legend = chart.data.filter(IS_MODEL), dict[str, Artist]()
    for model, own in _names(chart).items() if chart.overlaid and len(_names(chart)) > 1 else ():
        look = look_of(chart, model, rows[chart.series][0])
        is_swatch = chart.series != "model" and rows[chart.series].n_unique() > 1
        swatch = {"marker": "", "linestyle": "-", "linewidth": 4}
        legend[own] = look.sample(**(swatch if is_swatch else style))
    for name in categories(rows[chart.series]) if chart.series != "model" else ():
        look = look_of(chart, rows["model"][0], name)
        is_mixed = rows["model"].n_unique() > 1
        legend[name] = replace(look, colour=INK if is_mixed else look.colour).sample(**style)
    kind = "" if "observed" in chart.data else "baseline: "  # fitted curves meet a threshold
    return legend | {kind + n: look.sample() for n, look in baseline_looks(chart).items()}


def _names(chart: Chart) -> dict[str, str]:
    """Each model's name, with its strategy if each shows its best and those differ."""
    rows = chart.data.filter(IS_MODEL)
    if chart.best_only and rows["strategy"].n_unique() > 1:
        return {m: f"{m} ({strategy})" for m, strategy in rows.select("model", "strategy").rows()}
    return {model: model for model in distinct(rows["model"])}


def model_panels(
    chart: Chart, legend: Mapping[str, Artist], below: float = 0.15, **kind: Any
) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """A panel and the rows of each model, two abreast. Tick labels get `below` inches."""
    scores = chart.data.filter(IS_MODEL)
    models = [scores] if chart.overlaid else scores.partition_by("model")
    columns = min(2, len(models))
    titles = [wrapped(name, 44 // columns) for name in _names(chart).values()]
    titles = [""] if chart.overlaid and titles[1:] else titles
    count, tall = math.ceil(len(models) / columns), {1: 2.0, 2: 1.4}.get(len(models), 0.8)
    if _is_slanted(chart) and not kind:
        below += 0.04 * min(_SLANTED_LETTERS, max(map(len, categories(chart.data[chart.x.column]))))
    figure = new_figure(chart, count * (tall + max(map(_height, titles)) * LINE) + below, legend)
    panels = []
    for i, (rows, title) in enumerate(zip(models, titles, strict=True)):
        axes = figure.add_subplot(count, columns, i + 1, **kind)
        axes.set_title(title, y=1, fontsize=6.5)  # a fixed place spares a slow search
        axes.tick_params(labelleft=i % columns == 0, labelbottom=i + columns >= len(models))
        panels.append((axes, rows))
    if chart.y.label:
        label = figure.supylabel if panels[1:] else axes.set_ylabel
        label(wrapped(_label(chart, chart.y), 30), ma="center", size=7.5)
    return figure, panels


def each_series(chart: Chart, rows: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, Look, float]]:
    """The rows and look of each model's series, and its place among the series, from -½ to ½."""
    names = categories(chart.data.filter(IS_MODEL)[chart.series])
    for own in rows.partition_by(list({"model", chart.series})):
        name = own[chart.series][0]
        offset = (names.index(name) + 0.5) / len(names) - 0.5
        yield own, look_of(chart, own["model"][0], name), offset


def ends(rows: pl.DataFrame, column: str) -> tuple[Floats, Floats]:
    """The ends of a column's intervals, with NaN where there is none."""
    unknown = pl.repeat(None, rows.height, eager=True)
    low, high = (rows.get_column(f"{column}_{end}", default=unknown) for end in ("low", "high"))
    return low.cast(pl.Float64).to_numpy(), high.cast(pl.Float64).to_numpy()


def categories(column: pl.Series) -> list[str]:
    """Plain text keeps the order of its table. Levels and numbers have their own."""
    return distinct(column if column.dtype == pl.String else column.sort())


def positions(chart: Chart, axis: PlotAxis, rows: pl.DataFrame) -> Floats:
    if axis.scale != "category":
        return rows[axis.column].cast(pl.Float64).to_numpy()
    names = categories(chart.data[axis.column])
    return np.array([names.index(name) for name in rows[axis.column].cast(pl.String)], float)


def set_axis(axes: Axes, side: Literal["x", "y"], chart: Chart, axis: PlotAxis) -> None:
    """The scale comes from the whole chart, so that its panels agree."""
    drawn, limit = getattr(axes, f"{side}axis"), getattr(axes, f"set_{side}lim")
    if axis.scale == "category":
        names = [wrapped(name, _SLANTED_LETTERS, 2) for name in categories(chart.data[axis.column])]
        drawn.set_ticks(range(len(names)), names, **(_SLANT if _is_slanted(chart) else {}))
        limit(-0.5, len(names) - 0.5)
        return
    low, high = _extent(chart, axis)
    drawn.set_major_locator(ticker.MaxNLocator(5 if side == "y" else 4, steps=[1, 2, 2.5, 5, 10]))
    if _is_logarithmic(chart, axis):
        axes.set(**{f"{side}scale": "log"})
        drawn.set_major_locator(ticker.LogLocator(subs=(1, 3) if high / low < 100 else (1,)))
        drawn.minorticks_off()
        limit(low / 1.5, high * 1.5)
    elif axis.scale == "share":
        limit(-0.04, 1.04)
    elif axis.scale not in ("number", "log") or side == "y":
        low, high = min(low, 0), max(high, 0)
        limit(low + np.array([-0.04, 1.08]) * (high - low or 1))
    else:
        limit(np.array([low, high]) + np.array([-1, 1]) * (0.16 * (high - low) or 1))
        values = np.unique(positions(chart, axis, chart.data))
        if all(np.diff(values) >= (high - low) / _MOST_TICKS):
            drawn.set_ticks(values)
    drawn.set_major_formatter(lambda x, _: f"{x / 1000:g}k" if abs(x) >= 1000 else f"{x:z.3g}")


def _extent(chart: Chart, axis: PlotAxis) -> tuple[float, float]:
    values = [positions(chart, axis, chart.data), *ends(chart.data, axis.column)]
    return float(np.nanmin(values)), float(np.nanmax(values))


def _is_logarithmic(chart: Chart, axis: PlotAxis) -> bool:
    low, high = _extent(chart, axis) if axis.scale in ("amount", "log") else (0, 0)
    return low > 0 and high / low > (_LEAST_LOG_RANGE if axis.scale == "log" else _WIDE_RANGE)


def _is_slanted(chart: Chart) -> bool:
    """Whether the names along the x axis are too long to stand side by side."""
    names = categories(chart.data[chart.x.column]) if chart.x.scale == "category" else [""]
    has_one_panel = chart.overlaid or len(_names(chart)) == 1
    return len(names) * (max(map(len, names)) + 1) > (46 if has_one_panel else 22)


def _lines(chart: Chart) -> Figure:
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


def _ranking(chart: Chart) -> Figure:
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


def _heat_map(chart: Chart) -> Figure:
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


def _radar(chart: Chart) -> Figure:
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


PAINTERS: Mapping[str, Callable[[Chart], Figure]] = {
    **dict.fromkeys(("lines", "points", "paths", "frontier"), _lines),
    "ranking": _ranking,
    "heat_map": _heat_map,
    "radar": _radar,
}

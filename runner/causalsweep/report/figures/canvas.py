"""The parts that figures share: panels, legend, axes and interval bars."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import polars as pl
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causalsweep.report.figures.style import (
    LINE,
    WIDTH,
    Look,
    baseline_looks,
    series_looks,
    wrapped,
)
from causalsweep.stats.anytime import Floats
from causalsweep.task_api.exhibits import IS_MODEL, Chart, PlotAxis, distinct

TITLE_SIZE = 6.5
ALONE = {"linestyle": "none"}

_LEGEND_CHARACTERS = 58
_HANDLE_CHARACTERS = 8
_WIDE_RANGE = 20
_MOST_TICKS = 6
_SLANTED_LETTERS = 24
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


def new_figure(chart: Chart, height: float, legend: Mapping[str, Artist]) -> Figure:
    """A figure with its legend and axis labels, and `height` inches for all else."""
    labels = [wrapped(label, _LEGEND_CHARACTERS - _HANDLE_CHARACTERS) for label in legend]
    columns = _legend_columns(labels, 2 if chart.along else 4)
    label = _label(chart, chart.x)
    footer = "\n".join(filter(None, [label, chart.footnote and f"({chart.footnote})"]))
    heights = np.array_split([_lines(label) for label in labels], columns)
    lines = max(map(sum, heights)) + _lines(footer)
    figure = Figure((WIDTH, height + (lines + 2) * LINE), layout="constrained")
    if legend:
        figure.legend(list(legend.values()), labels, loc="outside upper center", ncols=columns)
    if footer:
        figure.supxlabel(footer)
    if chart.y.label:
        figure.supylabel(wrapped(_label(chart, chart.y), max(24, int(15 * height))), ma="center")
    return figure


def _label(chart: Chart, axis: PlotAxis) -> str:
    return axis.label + " (log scale)" * _is_logarithmic(chart, axis)


def legend_of(chart: Chart, *, joined: bool) -> dict[str, Artist]:
    """Baselines are in brackets, which keeps one apart from a strategy of the same name."""
    names = {name: name for name in series_looks(chart)}
    if chart.overlaid and _strategies_differ(chart):
        names = {m: f"{m} ({s})" for m, s in chart.data.select("model", "strategy").rows()}
    series = {
        names[name]: look.sample(**({} if joined else ALONE))
        for name, look in series_looks(chart).items()
    }
    return series | {f"({name})": look.sample() for name, look in baseline_looks(chart).items()}


def _strategies_differ(chart: Chart) -> bool:
    return chart.best_only and chart.data.filter(IS_MODEL)["strategy"].n_unique() > 1


def _lines(text: str) -> int:
    return len(text.splitlines())


def _legend_columns(labels: list[str], most: int) -> int:
    for columns in range(min(len(labels), most), 1, -1):
        parts = np.array_split([len(label) + _HANDLE_CHARACTERS for label in labels], columns)
        if sum(part.max() for part in parts) <= _LEGEND_CHARACTERS:
            return math.ceil(len(labels) / len(parts[0]))  # no more than these rows need
    return 1


def model_panels(
    chart: Chart,
    legend: Mapping[str, Artist],
    height: float = 1.05,
    below: float = 0.15,
    **kind: Any,
) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """A panel and the rows of each model, two abreast. Tick labels get `below` inches."""
    scores, titles = chart.data.filter(IS_MODEL), _panel_titles(chart)
    models = [scores] if chart.overlaid else scores.partition_by("model")
    columns = min(2, len(models))
    count = math.ceil(len(models) / columns)
    tall = {1: 1.9, 2: 1.3}.get(len(models), 1) * height
    lines = sum(max(map(_lines, titles[i : i + columns])) for i in range(0, len(titles), columns))
    if _is_slanted(chart) and not kind:
        below += 0.04 * min(_SLANTED_LETTERS, max(map(len, categories(chart, chart.x))))
    figure = new_figure(chart, count * (tall + 0.1) + lines * LINE + below, legend)
    panels = []
    for i, (rows, title) in enumerate(zip(models, titles, strict=True)):
        axes = figure.add_subplot(count, columns, i + 1, **kind)
        axes.set_title(title, y=1, fontsize=TITLE_SIZE)  # a fixed place spares a slow search
        axes.tick_params(labelleft=i % columns == 0, labelbottom=i + columns >= len(models))
        panels.append((axes, rows))
    return figure, panels


def _panel_titles(chart: Chart) -> list[str]:
    if chart.overlaid:
        return [""]
    firsts = chart.data.filter(IS_MODEL).unique("model", keep="first", maintain_order=True)
    width, named = 42 // min(2, firsts.height), _strategies_differ(chart)
    return [
        wrapped(row["model"], width) + (f"\n{wrapped(row['strategy'], width)}" if named else "")
        for row in firsts.iter_rows(named=True)
    ]


def each_series(
    chart: Chart, rows: pl.DataFrame, spread: float = 0
) -> Iterator[tuple[pl.DataFrame, Look, float]]:
    """The rows and look of each series, and an offset within `spread` that keeps them apart."""
    parts, looks = rows.partition_by(chart.series, as_dict=True), series_looks(chart)
    for i, (name, look) in enumerate(looks.items()):
        if (name,) in parts:
            yield parts[name,], look, spread * ((i + 0.5) / len(looks) - 0.5)


def ends(rows: pl.DataFrame, column: str) -> tuple[Floats, Floats]:
    """The ends of a column's intervals, with NaN where there is none."""
    if f"{column}_low" not in rows.columns:
        return np.full(rows.height, np.nan), np.full(rows.height, np.nan)
    low, high = (rows[f"{column}_{end}"].cast(pl.Float64).to_numpy() for end in ("low", "high"))
    return low, high


def categories(chart: Chart, axis: PlotAxis) -> list[str]:
    """Plain text keeps the order of its table. Levels and numbers have their own."""
    column = chart.data[axis.column]
    return distinct(column if column.dtype == pl.String else column.sort())


def positions(chart: Chart, axis: PlotAxis, rows: pl.DataFrame) -> Floats:
    column = rows[axis.column]
    if axis.scale == "category":
        place = {name: i for i, name in enumerate(categories(chart, axis))}
        return np.array([place[name] for name in column.cast(pl.String)], float)
    return column.cast(pl.Float64).to_numpy()


def set_axes(figure: Figure, chart: Chart) -> Figure:
    """The scales come from the whole chart, so that its panels agree."""
    for axes in figure.axes:
        set_axis(axes, "x", chart, chart.x)
        set_axis(axes, "y", chart, chart.y)
        axes.grid(axis="y")
    return figure


def set_axis(axes: Axes, side: Literal["x", "y"], chart: Chart, axis: PlotAxis) -> None:
    drawn, limit = getattr(axes, f"{side}axis"), getattr(axes, f"set_{side}lim")
    if axis.scale == "category":
        names = [wrapped(name, _SLANTED_LETTERS, 2) for name in categories(chart, axis)]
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
        # Markers of several sizes would hide each other in the top of the whole range.
        limit((min(low, 0.75) // 0.25 / 4 if chart.kind == "paths" else 0) - 0.04, 1.04)
    elif axis.scale == "difference":
        limit(np.array([-1.08, 1.08]) * max(-low, high, 0.05))
    elif axis.scale == "amount" or side == "y":
        low, high = min(low, 0), max(high, 0)
        limit(low + np.array([-0.04, 1.08]) * (high - low or 1))
    else:
        limit(np.array([low, high]) + np.array([-1, 1]) * (0.16 * (high - low) or 1))
        values = np.unique(positions(chart, axis, chart.data))
        if all(np.diff(values) >= (high - low) / _MOST_TICKS):
            drawn.set_ticks(values)
    drawn.set_major_formatter(lambda x, _: f"{x / 1000:g}k" if abs(x) >= 1000 else f"{x:z.3g}")


def _extent(chart: Chart, axis: PlotAxis) -> tuple[float, float]:
    names = {axis.column, f"{axis.column}_low", f"{axis.column}_high", *axis.tails}
    values = chart.data.select(names & set(chart.data.columns)).cast(pl.Float64).to_numpy()
    return float(np.nanmin(values)), float(np.nanmax(values))


def _is_logarithmic(chart: Chart, axis: PlotAxis) -> bool:
    if axis.scale != "amount":
        return False
    low, high = _extent(chart, axis)
    return low > 0 and high / low > _WIDE_RANGE


def _is_slanted(chart: Chart) -> bool:
    """Whether the names along the x axis are too long to stand side by side."""
    if chart.x.scale != "category":
        return False
    names = categories(chart, chart.x)
    has_one_panel = chart.overlaid or chart.data.filter(IS_MODEL)["model"].n_unique() == 1
    return len(names) * (max(map(len, names)) + 1) > (46 if has_one_panel else 22)

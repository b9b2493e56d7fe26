"""Draws each kind of chart as a matplotlib figure, and gives the bytes of its image files."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import FancyBboxPatch, Patch

from causalsweep.core.text import capitalised, wrapped
from causalsweep.graphs.algorithms.layering import NODE_HEIGHT, NODE_WIDTH, Layering, layered
from causalsweep.report.figures.canvas import (
    ALONE,
    COLOURS,
    FAINT,
    FALLBACK_FONTS,
    GREY,
    INK,
    LINE,
    SETTINGS,
    WIDTH,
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

_MARKS = {
    "uncertain": ("uncertain", Look(COLOURS[4], "", (2, 1.6), 0.7)),
    "false": ("false edge", Look(COLOURS[1], "", (5, 1.5), 0.9)),
    "missed": ("true edge, denied", Look(GREY, "", (1, 1.2), 0.9)),
    "doubted": ("true edge, uncertain", Look(COLOURS[5], "", (4, 1, 1, 1), 1.0)),
    "found": ("true edge, found", Look(COLOURS[0], "", (), 1.0)),
    "edge": ("edge", Look(INK, "", (), 0.9)),
}
_ROLES = {"treatment": "#b5dcf4", "outcome": "#f8c39a", "adjust for": "#bfe6cf"}
_DOUBTS_PER_NODE = 2
# In inches.
_PAGE_WIDTH, _MOST_WIDTH, _MOST_HEIGHT = 7.0, 16.0, 24.0
_LEAST_WIDTH, _HEAD = 2.4, 0.07
_LETTER, _LABEL_LINE = 0.052, 0.09
_FONT, _MOST_LETTERS = 6.0, 18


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


class _Graph:
    """One panel of a drawing of graphs."""

    def __init__(self, rows: pl.DataFrame, chart: Chart) -> None:
        self.nodes = rows["source"].unique().sort().to_list()
        self.roles = dict(rows.select("source", "role").rows()) if "role" in rows else {}
        chance = pl.col("probability" if "probability" in rows else "p_edge").fill_null(0)
        drawn = rows.drop_nulls("mark").sort(-chance, maintain_order=True)
        self.marks = {
            (a, b): mark for a, b, mark in drawn.select("source", "target", "mark").rows()
        }
        doubts = [pair for pair, mark in self.marks.items() if mark == "uncertain"]
        self.doubts = doubts[: _DOUBTS_PER_NODE * len(self.nodes)]
        firm = [pair for pair, mark in self.marks.items() if mark not in ("uncertain", "false")]
        if "is_edge" in rows:  # the true graph, which should look alike in every panel
            firm.sort()
        false = [pair for pair, mark in self.marks.items() if mark == "false"]
        # A pair that is uncertain both ways is one line with two heads.
        once = [(a, b) for i, (a, b) in enumerate(self.doubts) if (b, a) not in self.doubts[:i]]
        self.layout: Layering = layered(self.nodes, firm or once, [*false, *once])
        name = rows["model"][0] + (f" with {rows['strategy'][0]}" if chart.best_only else "")
        self.title = wrapped(name + (f": {rows['result'][0]}" if "result" in rows else ""), 44)
        if len(doubts) > len(self.doubts):
            self.title += f"\nthe likeliest {len(self.doubts)} of {len(doubts):,} uncertain pairs"


def _graphs(chart: Chart) -> Figure:
    """A graph in layers for each model, from a row for each ordered pair.

    With the column `is_edge` the true graph is known, and `result` is text for a panel's title.
    `role` marks a row's `source` as the treatment, the outcome or a member of the adjustment set.
    """
    panels = [_Graph(rows, chart) for rows in chart.data.partition_by("model")]
    labels = _labels(panels[0].nodes)
    lines = [label.splitlines() for label in labels.values()]
    letters, tallest = max(len(line) for own in lines for line in own), max(map(len, lines))
    unit = (max(letters, 8) * _LETTER / NODE_WIDTH + 0.1, (tallest + 1) * _LABEL_LINE / NODE_HEIGHT)
    wide = max(_LEAST_WIDTH, *(panel.layout.width * unit[0] for panel in panels))
    tall = max(panel.layout.layers for panel in panels) * unit[1]
    columns = 2 if len(panels) > 1 and (wide < 0.65 * _PAGE_WIDTH or len(panels) > 4) else 1
    rows = ceil(len(panels) / columns)
    scale = min(1, _MOST_WIDTH / (wide * columns), _MOST_HEIGHT / (tall * rows))
    heading = LINE * (1 + max(len(panel.title.splitlines()) for panel in panels))
    size = (max(WIDTH, (wide * scale + 0.2) * columns), (tall * scale + heading) * rows + 7 * LINE)
    figure = Figure(size, layout="constrained")
    used = {mark for panel in panels for mark in (*panel.marks.values(), *panel.roles.values())}
    key = {label: look.sample() for mark, (label, look) in reversed(_MARKS.items()) if mark in used}
    patches = {role: Patch(fc=fill, ec=GREY) for role, fill in _ROLES.items() if role in used}
    if samples := [*key.values(), *patches.values()]:
        figure.legend(samples, [*key, *patches], loc="outside upper center", ncols=1 + columns)
    if footer := "; ".join(filter(None, [chart.x.label, chart.footnote])):
        figure.supxlabel(wrapped(footer, int(20 * size[0])), fontsize=_FONT)
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(panel.title, y=1, fontsize=6.5)
        middle = panel.layout.width * unit[0] / 2
        axes.set(xlim=(middle - wide / 2, middle + wide / 2), aspect="equal")
        axes.set(ylim=(tall - 0.4 * unit[1], -0.4 * unit[1]))
        axes.set_axis_off()
        _edges(axes, panel, unit, scale)
        box = np.multiply(unit, (NODE_WIDTH, NODE_HEIGHT))
        for name, place in panel.layout.places.items():
            x, y = np.multiply(place, unit)
            fill = _ROLES.get(panel.roles.get(name, ""), "#f4f4f4")
            corner, shape = (x - box[0] / 2, y - box[1] / 2), "round,pad=0,rounding_size=0.04"
            axes.add_patch(FancyBboxPatch(corner, box[0], box[1], shape, fc=fill, ec=GREY, lw=0.5))
            axes.text(
                x, y, labels[name], ha="center", va="center", size=_FONT * scale, linespacing=1
            )
    return figure


def _edges(axes: Axes, graph: _Graph, unit: tuple[float, float], scale: float) -> None:
    for mark, (_, look) in _MARKS.items():
        lines, heads = [], []
        for edge, corners in graph.layout.routes.items():
            if graph.marks[edge] == mark:
                route = np.array(corners) * unit
                is_mutual = edge in graph.doubts and edge[::-1] in graph.doubts
                for end in (route, route[::-1])[: 1 + is_mutual]:
                    along = (end[-1] - end[-2]) / np.linalg.norm(end[-1] - end[-2])
                    neck, aside = end[-1] - _HEAD * along, 0.3 * _HEAD * along[::-1] * (1, -1)
                    heads.append([end[-1].copy(), neck + aside, neck - aside])
                    end[-1] = neck
                lines.append(route)
        dashes = (0, look.dashes) if look.dashes else "solid"
        width = look.width * max(scale, 0.5)
        axes.add_collection(LineCollection(lines, colors=look.colour, lw=width, linestyle=dashes))
        axes.add_collection(PolyCollection(heads, facecolors=look.colour, zorder=2.5))


def _labels(names: list[str]) -> dict[str, str]:
    """Names lose their middles only while they stay distinct."""
    short = {name: wrapped(name, _MOST_LETTERS, 4) for name in names}
    is_distinct = len(set(short.values())) == len(names)
    return short if is_distinct else {name: wrapped(name, _MOST_LETTERS, 999) for name in names}


_PAINTERS: Mapping[str, Callable[[Chart], Figure]] = {
    **dict.fromkeys(("lines", "points", "paths", "frontier"), _lines),
    "ranking": _ranking,
    "heat_map": _heat_map,
    "radar": _radar,
    "graphs": _graphs,
}
# Without a date, the same data gives the same file.
_METADATA = {"png": None, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def _styled() -> Iterator[None]:
    """Matplotlib takes font options only from its settings, so ours are lent for one figure."""
    installed = fontManager.get_font_names()
    fonts = {"font.family": ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]}
    style: list[Any] = ["default", SETTINGS, fonts]
    with _ONE_AT_A_TIME, matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class OwnFigure(Figure):
    """It keeps our fonts in a caller's hands, and shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with _styled():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return _saved(self, "png", dpi=160)


def painted(chart: Chart) -> Figure:
    with _styled():
        figure = _PAINTERS[chart.kind](chart)
    figure.__class__ = OwnFigure
    return figure


def images(chart: Chart) -> dict[str, bytes]:
    """The chart in each format, by the file's extension."""
    figure = painted(chart)
    with _styled():  # left to each `savefig`, laying out would take most of the time
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
    return {extension: _saved(figure, extension) for extension in _METADATA}


def _saved(figure: Figure, extension: str, **options: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=extension, metadata=_METADATA[extension], **options)
    return file.getvalue()

"""Draws charts of graphs, and gives any chart as a matplotlib figure or as image files."""

import io
import threading
import warnings
from collections.abc import Iterator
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

from causalsweep.core.text import wrapped
from causalsweep.graphs.algorithms.layering import NODE_HEIGHT, NODE_WIDTH, Layering, layered
from causalsweep.report.figures.canvas import COLOURS, FAINT, GREY, INK, LINE, PAINTERS, WIDTH, Look
from causalsweep.task_api.exhibits import Chart

# Chinese, Japanese and Korean, as Linux, macOS and Windows have them.
FALLBACK_FONTS = (
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
)

SETTINGS = {
    "font.size": 7,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "figure.labelsize": 7.5,
    "text.color": INK,
    "text.parse_math": False,
    "text.hinting": "no_hinting",  # it is slow, and does nothing for print
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0.1,
    "savefig.dpi": 250,
    "pdf.fonttype": 42,  # many publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "causalsweep",
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("xtick.labelcolor", "ytick.labelcolor"), INK),
    **{f"{axis}tick.major.{name}": 2 for axis in "xy" for name in ("size", "pad")},
}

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


class _Graph:
    """One panel of a drawing of graphs."""

    def __init__(self, rows: pl.DataFrame, chart: Chart) -> None:
        self.nodes = rows["source"].unique().sort().to_list()
        self.roles = dict(rows.select("source", "role").rows()) if "role" in rows else {}
        chance = pl.col("probability" if "probability" in rows else "p_edge").fill_null(0)
        drawn = rows.drop_nulls("mark").sort(-chance, maintain_order=True)
        self.marks = {(a, b): mark for a, b, mark in drawn["source", "target", "mark"].rows()}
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
    labels = {name: wrapped(name, _MOST_LETTERS, 4) for name in panels[0].nodes}
    if len(set(labels.values())) < len(labels):  # names lose their middles only if still distinct
        labels = {name: wrapped(name, _MOST_LETTERS, 999) for name in labels}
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
        box, font = np.multiply(unit, (NODE_WIDTH, NODE_HEIGHT)), _FONT * scale
        for name, place in panel.layout.places.items():
            x, y = np.multiply(place, unit)
            fill = _ROLES.get(panel.roles.get(name, ""), "#f4f4f4")
            corner, shape = (x - box[0] / 2, y - box[1] / 2), "round,pad=0,rounding_size=0.04"
            axes.add_patch(FancyBboxPatch(corner, box[0], box[1], shape, fc=fill, ec=GREY, lw=0.5))
            axes.text(x, y, labels[name], ha="center", va="center", size=font, linespacing=1)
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
        figure = _graphs(chart) if chart.kind == "graphs" else PAINTERS[chart.kind](chart)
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

"""One look for all figures: a column wide, and readable without colour."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from matplotlib.lines import Line2D

from causalsweep.task_api.exhibits import IS_MODEL, Chart, distinct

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

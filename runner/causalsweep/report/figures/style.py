"""One look for all figures: a column wide, and readable without colour."""

import re
from dataclasses import dataclass
from typing import Any

import polars as pl
from matplotlib.lines import Line2D

from causalsweep.core.text import printable
from causalsweep.task_api.exhibits import IS_MODEL, Chart, distinct

WIDTH = 3.4
"""In inches: one column of a two-column paper."""
LINE = 0.125
"""The height of a line of text, in inches."""

INK, GREY, FAINT = "#222222", "#808080", "#e4e4e4"
# Okabe and Ito's palette, with Tol's wine in place of its yellow, which is faint on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255")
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
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {
            "color": GREY,
            "labelcolor": INK,
            "major.size": 2,
            "major.width": 0.5,
            "major.pad": 2,
        }.items()
    },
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


def series_looks(chart: Chart, series: str = "") -> dict[str, Look]:
    column = chart.data.filter(IS_MODEL)[series or chart.series]
    present = distinct(column)
    order = column.dtype.categories.to_list() if isinstance(column.dtype, pl.Enum) else present
    # The three cycles have lengths without a common factor, so no look comes round again.
    return {
        name: Look(COLOURS[i % len(COLOURS)], _MARKERS[i % len(_MARKERS)], _dashes(i))
        for i, name in enumerate(order)
        if name in present
    }


def baseline_looks(chart: Chart) -> dict[str, Look]:
    rows = chart.data.filter(~IS_MODEL)
    names = distinct(rows["strategy"]) if rows.height else []
    return {name: Look(GREY, "", _dashes(i), width=0.7) for i, name in enumerate(names)}


def _dashes(position: int) -> tuple[float, ...]:
    return _DASHES[position % len(_DASHES)]


def wrapped(name: str, width: int, lines: int = 6) -> str:
    """Only a name too long for all the lines loses its middle: names tend to differ at the ends."""
    text = " ".join(printable(name).split())
    half = width * lines // 2 - 1
    if len(text) > width * lines:
        text = f"{text[:half]}…{text[-half:]}"
    if len(text) <= width:
        return text
    rows = [""]
    for piece in re.findall(rf"[(\[]?[^ /_:,=(\[-]{{1,{width - 1}}}[ /_:,=-]?|.", text):
        if rows[-1] and len(rows[-1] + piece.rstrip()) > width:
            rows.append("")
        rows[-1] += piece
    return "\n".join(row.strip() for row in rows)

"""Turns a chart into a matplotlib figure, and into the bytes of its image files."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine

from causalsweep.report.figures import graphs, plots
from causalsweep.report.figures.canvas import FALLBACK_FONTS, SETTINGS
from causalsweep.task_api.exhibits import Chart

_PAINTERS: Mapping[str, Callable[[Chart], Figure]] = {
    **dict.fromkeys(("lines", "points", "paths", "frontier"), plots.lines),
    "ranking": plots.ranking,
    "heat_map": plots.heat_map,
    "radar": plots.radar,
    "graphs": graphs.graphs,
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

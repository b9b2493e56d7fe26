"""Turns a chart into the bytes of its image files."""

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

from causalsweep.report.figures import diagrams, graphs, plots
from causalsweep.report.figures.style import FALLBACK_FONTS, SETTINGS
from causalsweep.task_api.exhibits import Chart

PAINTERS: Mapping[str, Callable[[Chart], Figure]] = {
    "lines": plots.lines,
    "points": plots.lines,
    "paths": plots.paths,
    "ranking": plots.ranking,
    "frontier": plots.frontier,
    "calibration": plots.calibration,
    "boxes": plots.boxes,
    "heat_map": diagrams.heat_map,
    "radar": diagrams.radar,
    "load": diagrams.load,
    "graphs": graphs.graphs,
}
# Without a date, the same data gives the same file.
_METADATA = {"png": None, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SAVING = ("savefig.dpi", "pdf.fonttype", "svg.fonttype", "text.hinting")
_PAGE_HEIGHT = 10
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib takes font options only from its settings, so ours are lent for one figure."""
    installed = fontManager.get_font_names()
    fonts = {"font.family": ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]}
    style = matplotlib.style.context(["default", SETTINGS, fonts])
    with _ONE_AT_A_TIME, style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class OwnFigure(Figure):
    """A figure in a caller's hands. It keeps our fonts, and shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.style.context({name: SETTINGS[name] for name in _SAVING}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=160)
        return file.getvalue()


def painted(chart: Chart) -> Figure:
    with styled():
        figure = PAINTERS[chart.kind](chart)
    figure.__class__ = OwnFigure
    return figure


def _png_options(figure: Figure) -> dict[str, Any]:
    """A figure longer than a page won't be printed, and its pixels take most of its time."""
    is_long = figure.get_figheight() > _PAGE_HEIGHT
    return {"pil_kwargs": {"compress_level": 3}} | ({"dpi": 150} if is_long else {})


def images(chart: Chart) -> dict[str, bytes]:
    """The chart in each format, by the file's extension."""
    found = {}
    with styled():
        figure = PAINTERS[chart.kind](chart)
        # Left to each `savefig`, laying out would take most of the time.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        for extension, metadata in _METADATA.items():
            file = io.BytesIO()
            options = _png_options(figure) if extension == "png" else {}
            figure.savefig(file, format=extension, metadata=metadata, **options)
            found[extension] = file.getvalue()
    return found

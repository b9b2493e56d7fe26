"""Writes each chart as SVG, PDF and PNG, with its data as CSV."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from causalsweep.core.files import replacing
from causalsweep.report.tables.write import csv
from causalsweep.task_api.exhibits import Chart, tidy

EXTENSIONS = ("svg", "pdf", "png", "csv")

_INDEX = ".drawn"


def write_figures(charts: Sequence[Chart], folder: Path) -> None:
    """Draws only what has changed, and removes our own figures that are gone."""
    index = folder / _INDEX
    lines = index.read_text("utf-8", "replace").splitlines() if index.exists() else []
    earlier = dict(line.partition(" ")[::2] for line in lines)
    wanted = {chart.name: _fingerprint(chart) for chart in charts}
    # Until all is drawn, the index vouches only for what needs no drawing.
    unchanged = dict(earlier.items() & wanted.items())
    _write_index(index, dict.fromkeys(earlier | wanted, "") | unchanged)
    for chart in charts:
        files = (folder / f"{chart.name}.{extension}" for extension in EXTENSIONS)
        if chart.name not in unchanged or not all(file.exists() for file in files):
            _draw(chart, folder)
    for file in list(folder.iterdir()):
        if file.stem in earlier.keys() - wanted and file.suffix[1:] in EXTENSIONS:
            file.unlink(missing_ok=True)
    _write_index(index, wanted)


def _draw(chart: Chart, folder: Path) -> None:
    from causalsweep.report.figures.images import images  # matplotlib is slow to import

    files = images(chart) | {"csv": csv(tidy(chart.data)).encode()}
    for extension, content in files.items():
        with replacing(folder / f"{chart.name}.{extension}") as path:
            path.write_bytes(content)


def _write_index(index: Path, fingerprints: dict[str, str]) -> None:
    with replacing(index) as path:
        path.write_text("".join(f"{name} {mark}\n" for name, mark in fingerprints.items()), "utf-8")


def _fingerprint(chart: Chart) -> str:
    settings = {name: value for name, value in vars(chart).items() if name != "data"}
    content = (_painters(), settings, chart.data.schema, chart.data.write_csv())
    return hashlib.sha256(ascii(content).encode()).hexdigest()


@cache
def _painters() -> str:
    """Changes whenever the same chart might be drawn differently."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(code).hexdigest() + version("matplotlib")

"""Writes a run's figures and its report."""

import base64
import gzip
from collections.abc import Sequence
from pathlib import Path

from causalsweep.core.files import replacing
from causalsweep.report.exported import Export
from causalsweep.report.figures.build import build_charts
from causalsweep.report.figures.write import write_figures
from causalsweep.report.html.clipping import Json
from causalsweep.report.html.listing import listing_of
from causalsweep.report.html.overview import overview
from causalsweep.report.html.page import encoded, page
from causalsweep.report.html.sample import sample_json
from causalsweep.report.tables.build import Tables
from causalsweep.report.trials import TrialReader

MOST_BYTES = 19_000_000
MOST_TRIAL_BYTES = 12_000_000
MOST_FILE_BYTES = 5_000_000

_MOST_WANTED = (".svg", ".csv", ".tex", ".md", ".pdf", ".png")


def write_report(results: Export, tables: Tables, trials: TrialReader) -> Path:
    """Writes `figures/` and `report.html` in the run's folder, and returns the latter's path."""
    charts = build_charts(results, tables)
    write_figures(charts, results.folder / "figures")
    listing, name = listing_of(results), results.provenance["name"]
    content = overview(results, tables, charts, listing)
    data = {"run": encoded(content), "files": encoded(_files(results.folder, content["sections"]))}
    room = min(MOST_TRIAL_BYTES, MOST_BYTES - len(page(name, data | {"trials": b""})))
    data["trials"] = sample_json(listing, trials, results.provenance["manifest"]["seed"], room)
    report = results.folder / "report.html"
    with replacing(report) as path:
        path.write_bytes(page(name, data))
    return report


def _files(folder: Path, sections: Sequence[Json]) -> dict[str, str]:
    """The linked files that fit, compressed. A page on disk can download only what it holds."""
    kinds = ("figures", "tables", "more_tables")
    linked = [name for part in sections for k in kinds for one in part[k] for name in one["files"]]
    held, room = {}, MOST_FILE_BYTES
    for name in sorted(linked, key=lambda name: _MOST_WANTED.index(Path(name).suffix)):
        path = folder / name
        if path.is_file() and path.stat().st_size < 4 * room:
            packed = base64.b64encode(gzip.compress(path.read_bytes(), 5, mtime=0)).decode()
            if len(packed) <= room:
                held[name], room = packed, room - len(packed)
    return held

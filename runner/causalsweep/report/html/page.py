"""The one HTML file: a run's findings, tables, figures and provenance, with the front end."""

import base64
import gzip
import hashlib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from html import escape
from importlib import resources
from math import inf
from string import Template

import polars as pl

from causalsweep.core.text import capitalised, dollars
from causalsweep.report.exported import Export
from causalsweep.report.findings import CLEAR, findings, ranking, warnings
from causalsweep.report.html.listing import (
    COUNTED,
    Json,
    Listing,
    as_labels,
    clipped,
    encoded,
    filter_columns,
    filters,
    lines,
    listing_of,
    sample_json,
)
from causalsweep.report.run_status import Provenance, RunStatus, spent
from causalsweep.report.tables.build import Tables
from causalsweep.report.tables.table import FORMATS, best_cells, display, shown_columns
from causalsweep.report.trials import TrialReader
from causalsweep.stats.scores import STATUSES
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Chart, File, Table
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import UNSCORED

MOST_ROWS = 1000
RANK = "#"

_MOST_CELLS, _CELLS_OF_A_PAGE, _LONGEST_CELL = 10_000, 200_000, 2000
_OF_STATUS = {f"{status}_{end}": status for status in STATUSES for end in ("share", "trials")}

Drawn = Sequence[tuple[Chart, Mapping[str, bytes]]]
"""The charts that are shown, each with its files by their extensions."""

MOST_FILE_BYTES = 5_000_000
WHOLE_RUN = ""

_MOST_OF_MANIFEST, _MOST_FINDINGS, _LONGEST_FINDING = 100_000, 100, 1500

MOST_BYTES, MOST_TRIAL_BYTES = 19_000_000, 12_000_000

_ASSETS = resources.files(__package__)
_MEANINGS = tomllib.loads((_ASSETS / "meanings.toml").read_text("utf-8"))
_STYLES = ("frame", "tables", "trials")
_SCRIPTS = ("dom", "address", "sources", "table", "figure", "dag", "trial", "explorer", "pages")
_BLOCK = b'<script id="data-%s" type="application/json">'


def grid(table: Table, models: Collection[str], among: int = 1) -> Json:
    """`among` tables share the page's room for cells."""
    room, height = min(_MOST_CELLS, _CELLS_OF_A_PAGE // among), table.frame.height
    top = table.frame.head(min(MOST_ROWS, 1 + room // len(shown_columns(table))))
    table = replace(table, frame=top)
    names, (header, cells) = shown_columns(table), display(table)
    rows: list[Json] = [
        {"cells": [clipped(cell, _LONGEST_CELL) for cell in row], "trials": of, "best": []}
        for row, of in zip(cells, _trials_of_rows(table, models), strict=True)
    ]
    for row, column in sorted(best_cells(table)) if top.height == height else ():
        rows[row]["best"].append(column)
    axes = {axis.column for layout in table.layouts for axis in layout.axes}
    numbers = {name for name in names if top.schema[name].is_numeric()}
    is_name = [name in (*axes, RANK) or name not in numbers for name in names]
    prefix = f"{table.task.title}: " if table.task else ""
    return {
        "name": table.name,
        "title": capitalised(table.title.removeprefix(prefix)),
        "note": table.note,
        "height": height,
        "names": max(1, [*is_name, False].index(False)),
        "columns": [
            {
                "title": clipped(title),
                "meaning": _meaning(name, table.layouts),
                # Numbers sort by their values, and not by how they are written.
                "order": top[name].rank("dense").to_list() if name in numbers else None,
                "trials": _trials_of_column(table, name),
            }
            for name, title in zip(names, header, strict=True)
        ],
        "rows": rows,
    }


def ranked(table: Table, models: Collection[str], *, is_clear: bool = False) -> Json:
    """The table's rows are in order. Each gets a rank and, if the score has bounds, a bar."""
    frame, metric = table.frame, table.layouts[0].headline
    tie = pl.struct(name for name in (UNSCORED, metric.column) if name in frame).rle_id()
    frame = frame.select(pl.when(IS_MODEL).then(tie.rank("min")).alias(RANK), pl.all())
    shown = grid(replace(table, frame=frame), models)
    for row, (rank, value) in zip(shown["rows"], frame[RANK, metric.column].rows(), strict=False):
        row["standing"], row["best"] = ("first clear" if is_clear else "first") * (rank == 1), []
        if metric.bounds[0] is not None and metric.bounds[1] is not None:
            row["bar"] = min(1, (value - metric.bounds[0]) / metric.span)
    return shown


def link_counts(shown: Json, listing: Listing) -> None:
    """Links a grid's `n` to the trials that it counts, if a filter gives exactly those."""
    layouts = {layout.name: layout for layout in listing}

    @cache
    def counts(task: str, names: tuple[str, ...]) -> dict[tuple[str, ...], int]:
        if not {*names} <= {*filter_columns(layouts[task])}:
            return {}
        *labels, found = listing[layouts[task]].group_by(names).len(" count")
        return dict(zip(zip(*map(as_labels, labels), strict=True), found, strict=True))

    def listed(task: str, **labels: str) -> int:
        return counts(task, tuple(labels)).get(tuple(labels.values()), 0)

    for place, column in enumerate(shown["columns"]):
        for wanted in ({name: "true"} for name in COUNTED if column["title"] == "n"):
            if all(
                row["cells"][place] == f"{listed(**own | wanted):,}"
                for row in shown["rows"]
                if (own := row["trials"])
            ):
                column["trials"] = wanted
                break


def _trials_of_rows(table: Table, models: Collection[str]) -> Iterator[Json | None]:
    """The filters that give each row's trials. A baseline has none."""
    layouts = {layout.name: layout for layout in table.layouts}
    axes = [axis.column for layout in table.layouts for axis in layout.axes]
    labels = [as_labels(column) for column in table.frame if column.name in ("task", *ARM, *axes)]
    for row in range(table.frame.height):
        own = {column.name: column[row] for column in labels}
        task = table.task.name if table.task else own.get("task")
        known = ["task", *ARM, *(a.column for a in layouts[task].axes)] if task in layouts else ARM
        found = {"task": task} | {name: own[name] for name in known if name in own}
        yield found if task and own.get("model") in models else None


def _trials_of_column(table: Table, name: str) -> Json | None:
    """The filters that a column adds to its row's, if it holds a score or a count of trials."""
    if name in _OF_STATUS:
        return {"status": _OF_STATUS[name]}
    block, _, column = name.rpartition(": ")
    for layout in table.layouts:
        if column in layout.scores and not (block and layout.across):
            return None if block else {}
        if column in layout.scores and layout.across:  # the value in a heading such as "8 nodes"
            before, _, after = layout.across.across.partition("{}")
            return {layout.across.column: block.removeprefix(before).removesuffix(after)}
    return {} if name in ("score", "trials") else None


def _meaning(column: str, layouts: Sequence[Layout]) -> str:
    """Nothing for a column of a task's own that the task does not explain."""
    block, _, name = column.rpartition(": ")
    known = next((text for pattern, text in _MEANINGS.items() if re.fullmatch(pattern, name)), "")
    known = next((task.meanings[name] for task in layouts if name in task.meanings), known)
    for layout in layouts:
        for metric in layout.metrics:
            if name == metric.column:
                span = ", from {:g} to {:g}".format(*metric.bounds) if metric.span < inf else ""
                mean = "The mean over scored trials" + f" with {block}" * bool(block)
                return f"{known} {mean}{span}; {metric.better} is better.".strip()
        for axis in layout.axes:
            if name == axis.column:
                return known or f"The {axis.name} of the row's cases."
    return known


def overview(results: Export, tables: Tables, drawn: Drawn, listing: Listing) -> Json:
    provenance, room = results.provenance, MOST_FILE_BYTES
    models = {model["name"] for model in provenance["models"]}

    def held(files: Mapping[str, bytes], *formats: str) -> dict[str, str]:
        """Those that still fit, compressed. The page links only to what it holds."""
        nonlocal room
        found = {}
        for end in (end for end in formats if len(files[end]) < 2 * room):
            packed = base64.b64encode(gzip.compress(files[end], 5, mtime=0)).decode()
            if len(packed) <= room:
                found[end], room = packed, room - len(packed)
        return found

    sections = {t.layout.name: section(t.layout.name, t.layout.title) for t in tables.tasks}
    sections[WHOLE_RUN] = section(WHOLE_RUN, "Cost and latency")
    for one in findings(tables):
        said = {"text": clipped(one.text, _LONGEST_FINDING), "trial": one.trial}
        if len(own := sections[one.task]["findings"]) < _MOST_FINDINGS:
            own.append(said | {"verdict": one.verdict})
    for chart, files in drawn:
        best = " Each model is shown with its best strategy." * chart.best_only
        figure = {"name": chart.name, "title": chart.title, "caption": chart.caption + best}
        sections[chart.task]["figures"].append(figure | {"files": held(files, "svg", "pdf", "csv")})
    for task in tables.tasks:
        part = sections[task.layout.name]
        if task.has_scores:
            is_clear = part["findings"][0]["verdict"] == CLEAR
            link_counts(shown := ranked(ranking(task), models, is_clear=is_clear), listing)
            part["ranking"] = shown
        part["texts"] = [
            (f.title, f.content.decode())
            for f in task.own(File)
            if f.title and isinstance(f.content, bytes)
        ]
    for table in sorted(tables.values(), key=lambda table: not table.name.endswith("_main")):
        link_counts(shown := grid(table, models, len(tables)), listing)
        formats = ("csv", "tex") if len(shown["rows"]) == shown["height"] else ("csv",)
        shown["files"] = held({end: FORMATS[end](table) for end in formats}, *formats)
        part = sections[table.task.name if table.task else WHOLE_RUN]
        part["tables" if table.leading else "more_tables"].append(shown)
    return heading(provenance) | {
        "warnings": lines(warnings(results, tables)),
        "sections": list(sections.values()),
        "filters": filters(listing),
        "provenance": {label: lines(said) for label, said in _provenance(provenance).items()},
        "manifest": manifest_text(provenance["manifest"]),
    }


def section(name: str, title: str) -> Json:
    parts = ("findings", "tables", "more_tables", "figures", "texts")
    return {"task": name, "title": title, "ranking": None, **{part: [] for part in parts}}


def heading(status: RunStatus) -> Json:
    """What stands above every part of the page."""
    trials, cap = status["trials"], status["budget_usd"]
    unsure = status["maybe_billed_usd"]
    totals = {
        "Trials": f"{trials['done']:,} of {trials['planned']:,}",
        "Failed": f"{trials['failed']:,}" if trials["failed"] else "",
        "Models": f"{len(status['trials_by_model']):,}",
        "Spent": spent(status) + ("" if cap is None else f" of {dollars(cap)}"),
        "Perhaps also billed": f"up to {dollars(unsure)}" if unsure else "",
        "Last start": "".join(str(start["started"])[:10] for start in status["starts"][-1:]),
    }
    return {
        "name": status["name"],
        "state": status["state"],
        "stopped": lines(status["stopped"]),
        "done": trials["done"] / max(1, trials["planned"]),
        "totals": {label: value for label, value in totals.items() if value},
    }


def manifest_text(manifest: Json) -> str:
    return clipped(json.dumps(manifest, indent=2, ensure_ascii=False), _MOST_OF_MANIFEST)


def _provenance(provenance: Provenance) -> dict[str, Iterable[str]]:
    served, starts = provenance["served_models"], provenance["starts"]
    hashes = provenance["prompt_hashes"]
    return {
        "Version": [f"causalsweep {provenance['version']}"],
        "Runs": (f"{one['started']} to {one['ended'] or 'no recorded end'}" for one in starts),
        "Models": (
            f"{model['name']}: asked {model['provider']} for {model['id']}; "
            f"served by {', '.join(served.get(model['name']) or ['unknown'])}"
            for model in provenance["models"]
        ),
        "Money": [
            f"Spent: {spent(provenance)}",
            f"Perhaps billed without a reply: {dollars(provenance['maybe_billed_usd'])}",
            f"Cost to reproduce: {dollars(provenance['cost_to_reproduce_usd'])}",
        ],
        "Prompt hashes": (f"{template}: {digest}" for template, digest in hashes.items()),
    }


def report_page(results: Export, tables: Tables, drawn: Drawn, trials: TrialReader) -> bytes:
    listing, name = listing_of(results), results.provenance["name"]
    data = {"run": encoded(overview(results, tables, drawn, listing)), "trials": b""}
    room = min(MOST_TRIAL_BYTES, MOST_BYTES - len(page(name, data)))
    data["trials"] = sample_json(listing, trials, results.provenance["manifest"]["seed"], room)
    return page(name, data)


def page(title: str, data: Mapping[str, bytes]) -> bytes:
    """With no `data`, the page asks the server that sent it. With some, it may ask nothing."""
    front = _ASSETS / "front"
    style = "".join((front / f"{name}.css").read_text("utf-8") for name in _STYLES)
    script = "".join((front / f"{name}.js").read_text("utf-8") for name in (*_SCRIPTS, "main"))
    reach = "img-src data: blob:" + "; connect-src 'self'" * (not data)
    text = Template((front / "page.html").read_text("utf-8")).substitute(
        title=escape(title),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; base-uri 'none'; form-action 'none'; {reach}; "
            f"style-src {_allowed(style)}; script-src {_allowed(script)}"
        ),
    )
    blocks = (_BLOCK % name.encode() + content + b"</script>\n" for name, content in data.items())
    return text.encode(errors="replace").replace(b"<data/>", b"".join(blocks), 1)


def data_in(report: bytes, name: str) -> bytes:
    """What `page` was given under this name, or nothing."""
    return report.partition(_BLOCK % name.encode())[2].partition(b"</script>")[0]


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"

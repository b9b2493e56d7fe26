"""A paper's methods paragraph, written from what the run did. methods.j2 has its words."""

import re
from collections import Counter
from importlib.resources import files

import jinja2
import polars as pl

from causalsweep.core.text import count, printable
from causalsweep.manifest.models import as_written
from causalsweep.report.exported import layouts_of
from causalsweep.report.results import Results
from causalsweep.report.tables.breakdown import is_search, level_in
from causalsweep.report.tables.build import scan_task
from causalsweep.report.tables.write import escaped, markdown_text
from causalsweep.task_api.catalog import task_tables
from causalsweep.task_api.exhibits import IS_MODEL
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.task_results import is_scored

_SENT = (
    *("temperature", "top_p", "seed", "max_tokens", "reasoning_effort", "thinking_budget"),
    *("structured", "service_tier", "extra_body", "system"),
)
_CITE = "\0"  # which no user's or model's text holds, once it is printable


def methods_files(results: Results, tables: list[pl.DataFrame]) -> dict[str, str]:
    """The paragraph as Markdown and as LaTeX, and the BibTeX of the works that it cites."""
    template, bibliography = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("methods.j2", "references.bib")
    )
    environment = jinja2.Environment(finalize=lambda value: printable(str(value)))
    words = environment.from_string(template.replace("@", _CITE))
    parts = " ".join(words.render(_facts(results, tables), count=count).split()).split(_CITE)
    works = {
        work[2]: work for work in re.finditer(r"% (.*)\n@\w+\{(\w+),(?s:.*?)\n\}", bibliography)
    }
    markdown = (f"({works[p][1]})" if n % 2 else markdown_text(p) for n, p in enumerate(parts))
    latex = (rf"\cite{{{p}}}" if n % 2 else escaped(p) for n, p in enumerate(parts))
    return {
        "methods.md": "".join(markdown) + "\n",
        "methods.tex": "".join(latex) + "\n",
        "methods.bib": "".join(f"{work[0]}\n\n" for key, work in works.items() if key in parts),
    }


def _facts(results: Results, tables: list[pl.DataFrame]) -> Row:
    run = results.provenance
    tested = [table.drop_nulls("test") for table in tables if "test" in table.columns]
    bounds = (table.select("^.*_low$") for table in tables if "no_interval" in table.columns)
    return {
        "run": run,
        "models": [_model(results, table) for table in run["manifest"]["models"]],
        "tasks": [_task(results, layout) for layout in layouts_of(results)],
        "has_intervals": any(column.count() for table in bounds for column in table),
        "tests": sorted({test for table in tested for test in table["test"]}),
        "tested": {column for table in tested if table.height for column in table.columns},
    }


def _model(results: Results, table: Row) -> Row:
    label, vary = table["name"] or table["id"], table.get("vary", {})
    arms = [label, *(m["name"] for m in results.provenance["models"] if m["base"] == label)]
    day = pl.from_epoch(pl.col("finished_at").cast(int)).dt.date()
    served = pl.col("served_model").drop_nulls().unique().sort().implode()
    calls = results.scan("calls").filter(pl.col("model").is_in(arms))
    given = (
        dict.fromkeys(_SENT) | table | {"max_tokens": " then ".join(map(str, table["max_tokens"]))}
    )
    sent = {key: [given[key]] for key in _SENT if given[key] or str(given[key]) in ("0", "0.0")}
    settings = [f"{key} = {' or '.join(map(as_written, v))}" for key, v in (sent | vary).items()]
    found = calls.select(first=day.min(), last=day.max(), served=served).collect()
    return table | found.row(0, named=True) | {"settings": settings}


def _task(results: Results, layout: Layout) -> Row:
    table = task_tables(results.provenance["manifest"])[layout.name]
    rows = scan_task(results, layout).filter(IS_MODEL)
    wanted = ("case_id", "strategy", "status", "^reasks$", *layout.conditions)
    trials = rows.select(*wanted, is_scored(layout).alias(" scored")).collect()
    axes = {
        axis: trials[axis.column].drop_nulls().unique().sort()
        for axis in layout.axes
        if axis.role != "case"
    }
    told = {a.name: own for a, own in axes.items() if set(own) - {a.usual}}
    return {
        "name": layout.name,
        "kind": table.get("task", layout.name),
        "table": table,
        "metric": layout.headline,
        "level": is_search(table) and f"{level_in(layout.headline, table):g}",
        "cases": trials["case_id"].n_unique(),
        "axes": [f"{name}: {', '.join(map(str, own))}" for name, own in told.items()],
        "strategies": trials["strategy"].unique(maintain_order=True).to_list(),
        "trials": trials.height,
        "endings": Counter(trials["status"]),
        "reasked": (trials["reasks"] > 0).sum() if "reasks" in trials else 0,
        "unscored": trials.height - trials[" scored"].sum(),
    }

"""Writes what people read of a run: its tables, figures, report and methods paragraph."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import jinja2
import orjson
import polars as pl

from causalsweep.core.errors import did_you_mean
from causalsweep.core.files import replacing
from causalsweep.core.text import count, printable
from causalsweep.manifest.models import as_written
from causalsweep.report.export import write_files
from causalsweep.report.exported import Export, layouts_of, own_folder, scoring_of
from causalsweep.report.figures.build import build_charts
from causalsweep.report.html.page import report_page
from causalsweep.report.parts import Parts
from causalsweep.report.tables.breakdown import is_search, level_in
from causalsweep.report.tables.build import Tables, build_tables, scan_task
from causalsweep.report.tables.table import FORMATS, csv, escaped, markdown_text
from causalsweep.report.trials import TrialReader
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import RunStore
from causalsweep.task_api.case import Case
from causalsweep.task_api.catalog import task_tables
from causalsweep.task_api.exhibits import IS_MODEL, Chart, File, Table, tidy
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.task import Task
from causalsweep.task_api.task_results import is_scored
from causalsweep.task_api.user_code import blaming_code

REPORT_NAME, ARCHIVE = "report.html", "all.zip"

Files = Iterable[tuple[str, bytes]]

_SENT = (
    *("temperature", "top_p", "seed", "max_tokens", "reasoning_effort", "thinking_budget"),
    *("structured", "service_tier", "extra_body", "system"),
)
_CITE = "\0"  # which no user's or model's text holds, once it is printable


def publish(
    results: Export, tasks: Sequence[Layout], trials: TrialReader | None, parts: Parts
) -> Tables:
    """Writes the tables and, given the trials, the figures and the report."""
    folder = results.folder
    with store_errors(folder):
        tables = build_tables(results, tasks, parts)
        write_tables(folder, _table_files(tables))
        for task in tables.tasks:
            layout = task.layout
            files = [
                (one.path, one.content if isinstance(one.content, bytes) else csv(one.content))
                for one in task.own(File)
            ]
            with blaming_code(layout):
                files += layout.files(task) if layout.files else ()
            write_files(folder, f".{layout.name}-files", _placed(layout, files))
        if trials:
            charts = build_charts(results, tables)
            asked = results.provenance["manifest"].get("export", ())
            names = [chart.name for chart in charts]
            results.provenance["warnings"] += [
                f"`export`: this run has no figure {name!r}. {did_you_mean(name, names)}"
                for name in asked
                if name not in names
            ]
            drawn = [(c, dict(parts.exhibits(c, None, _formats(c)))) for c in charts if c.leading]
            kept = ((f"{c.name}.{end}", own[end]) for c, own in drawn for end in ("pdf", "png"))
            write_figures(folder, [*kept, *every_format(c for c in charts if c.name in asked)])
            with replacing(folder / REPORT_NAME) as path:
                path.write_bytes(report_page(results, tables, drawn, trials))
    return tables


def _table_files(tables: Tables) -> Files:
    """Every table once, in an archive. The few that most readers want are also loose files."""
    archive = io.BytesIO()
    with ZipFile(archive, "w") as zipped:
        for name, table in tables.items():
            zipped.writestr(ZipInfo(f"{name}.parquet"), FORMATS["parquet"](table))
            suffix = name.removeprefix(table.task.name) if table.task else name
            is_loose = table.leading or suffix in ("", "_overall")
            for end in FORMATS if suffix.endswith("_main") else ["csv"] * is_loose:
                yield f"{name}.{end}", FORMATS[end](table)
    yield ARCHIVE, archive.getvalue()


def _formats(chart: Chart) -> Files:
    from causalsweep.report.figures.images import images  # matplotlib is slow to import

    yield from (images(chart) | {"csv": csv(tidy(chart.data))}).items()


def every_format(exhibits: Iterable[Table | Chart]) -> Files:
    for one in exhibits:
        if isinstance(one, Table):
            yield from ((f"{one.name}.{end}", write(one)) for end, write in FORMATS.items())
        else:
            yield from ((f"{one.name}.{end}", own) for end, own in _formats(one))


def write_tables(folder: Path, files: Files, *, add: bool = False) -> list[Path]:
    return write_files(folder / "tables", ".written", files, [*FORMATS, "zip"], add=add)


def write_figures(folder: Path, files: Files, *, add: bool = False) -> list[Path]:
    return write_files(folder / "figures", ".drawn", files, ("svg", "pdf", "png", "csv"), add=add)


def remove_report(folder: Path) -> None:
    """A report of fewer or other trials would mislead beside the new tables."""
    (folder / REPORT_NAME).unlink(missing_ok=True)
    write_figures(folder, [])


def write_case_files(store: RunStore, layouts: Sequence[Layout], folder: Path) -> None:
    def files(task: Layout) -> Iterator[tuple[str, bytes]]:
        if isinstance(task, Task) and task.restore:
            for row in store.cases(task.name):
                case = task.restore(orjson.loads(row.record))
                if type(case).files is Case.files:
                    return  # its cases have none, so the rest need not be restored
                yield from case.files()

    for layout in layouts:
        write_files(folder, f".{layout.name}-case-files", _placed(layout, files(layout)))


def _placed(layout: Layout, files: Files) -> Files:
    return ((name and (own_folder(layout) / name).as_posix(), content) for name, content in files)


def methods_files(results: Export, tables: list[pl.DataFrame]) -> dict[str, str]:
    """The paragraph in methods.j2, as Markdown and LaTeX, and the BibTeX of what it cites."""
    template, bibliography = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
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


def _facts(results: Export, tables: list[pl.DataFrame]) -> Row:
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


def _model(results: Export, table: Row) -> Row:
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


def _task(results: Export, layout: Layout) -> Row:
    table = task_tables(results.provenance["manifest"])[layout.name]
    fields = layout.settings.model_fields if isinstance(layout, Task) else {}  # for the defaults
    rows = scan_task(results, layout).filter(IS_MODEL)
    kinds = rows.group_by("strategy", "status", *layout.conditions, maintain_order=True)
    trials = kinds.len().collect()
    endings = trials.group_by("status", maintain_order=True)
    counts = rows.select(
        pl.col("case_id").hash().n_unique().alias("cases"),
        trials=pl.len(),
        reasked=(pl.col("reasks") > 0).sum(),
        unscored=(pl.col("model").is_not_null() & ~is_scored(layout)).sum(),
    )
    axes = {
        axis: trials[axis.column].drop_nulls().unique().sort()
        for axis in layout.axes
        if axis.role != "case"
    }
    told = {a.name: own for a, own in axes.items() if set(own) - {a.usual}}
    return {
        "name": layout.name,
        "kind": table.get("task", layout.name),
        "table": {key: field.default for key, field in fields.items()} | table,
        "metric": layout.headline,
        "scoring": [f"{k} = {v}" for k, v in scoring_of(results, layout).items() if v is not None],
        "level": is_search(table) and f"{level_in(layout.headline, table):g}",
        "axes": [f"{name}: {', '.join(map(str, own))}" for name, own in told.items()],
        "strategies": trials["strategy"].unique(maintain_order=True).to_list(),
        "endings": Counter(dict(endings.agg(pl.sum("len")).rows())),
        **counts.collect().row(0, named=True),
    }

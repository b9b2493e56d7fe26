"""Writes what people read of a run: its tables, figures, report and index."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from causalsweep.core.files import replacing
from causalsweep.report.exported import Export
from causalsweep.report.own_files import write_task_files
from causalsweep.report.tables.build import Tables, build_tables, tasks_in
from causalsweep.report.tables.write import markdown_text, write_tables
from causalsweep.report.trials import TrialReader
from causalsweep.store.database import store_errors
from causalsweep.task_api.exhibits import Table
from causalsweep.task_api.layout import Layout

REPORT_NAME = "report.html"
INDEX_NAME = "INDEX.md"


def publish(results: Export, tasks: Sequence[Layout], trials: TrialReader | None) -> Tables:
    """Writes the tables and, given the trials, the figures and the report."""
    with store_errors(results.folder):
        tables = build_tables(results, tasks)
        write_tables(tables, results.folder / "tables")
        for task in tables.tasks:
            write_task_files(task)
        if trials:
            from causalsweep.report.html.write import write_report

            write_report(results, tables, trials)
        _write_index(results.folder, tables, results.complete)
    return tables


def remove_report(folder: Path) -> None:
    """A report of fewer or other trials would mislead beside the new tables."""
    (folder / REPORT_NAME).unlink(missing_ok=True)
    if (folder / "figures").is_dir():
        from causalsweep.report.figures.write import write_figures

        write_figures([], folder / "figures")


def _write_index(folder: Path, tables: Mapping[str, Table], complete: bool) -> None:
    """A short page that says what to open first."""
    lines = ["# What to open first", ""]
    if not complete:
        lines += ["This run is partial. `provenance.json` says why.", ""]
    lines += [
        f"- [{path}]({path}): {markdown_text(what)}"
        for path, what in _entries(tables)
        if (folder / path).exists()
    ]
    lines += [
        "",
        "A table is also there as .csv, .tex and .parquet, and a figure as .pdf and .svg.",
    ]
    with replacing(folder / INDEX_NAME) as index:
        index.write_text("\n".join(lines) + "\n", "utf-8")


def _entries(tables: Mapping[str, Table]) -> Iterator[tuple[str, str]]:
    yield REPORT_NAME, "The findings, tables, figures and trials on one page"
    for table in tables.values():
        if table.leading:
            yield f"tables/{table.name}.md", table.title
    for task in tasks_in(tables):
        score = task.headline
        yield f"figures/{task.name}_{score.column}.png", f"{task.title}: {score.name} by model"
        yield f"{task.name}.parquet", f"{task.title}: a row for each trial"
    yield "provenance.json", "The models, settings, dates and spending behind these results"
    yield "run.log", "Starts, notices and failures"

"""Writes what people read of a run: its tables, figures, report and index."""

from collections.abc import Sequence
from pathlib import Path

from causalsweep.report.exported import Export
from causalsweep.report.index import write_index
from causalsweep.report.own_files import write_task_files
from causalsweep.report.tables.build import Tables, build_tables
from causalsweep.report.tables.write import write_tables
from causalsweep.report.trials import TrialReader
from causalsweep.store.database import store_errors
from causalsweep.task_api.layout import Layout

REPORT_NAME = "report.html"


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
        write_index(results.folder, tables, results.complete)
    return tables


def remove_report(folder: Path) -> None:
    """A report of fewer or other trials would mislead beside the new tables."""
    (folder / REPORT_NAME).unlink(missing_ok=True)
    if (folder / "figures").is_dir():
        from causalsweep.report.figures.write import write_figures

        write_figures([], folder / "figures")

"""Reads a task's trials from a run, in a form that is small and quick to group."""

from collections.abc import Iterable
from functools import partial

import polars as pl

from causalsweep.report.exported import Export, conformed, own_folder, schemas, scoring_of
from causalsweep.report.tables.breakdown import is_search
from causalsweep.stats.scores import SEQUENTIAL, STATUSES
from causalsweep.task_api.catalog import task_tables
from causalsweep.task_api.exhibits import ARM
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import TaskResults, compact, is_scored

_IF_KNOWN = ("reasks", "tool_calls")


def read_task(results: Export, layout: Layout) -> TaskResults:
    provenance, scan = results.provenance, partial(scan_task, results, layout)
    known = scan().select(pl.col(f"^({'|'.join(_IF_KNOWN)})$").count()).collect()
    rows = main_columns(results, layout, *(column.name for column in known if column.item()))
    frame = compact(rows.cast({"status": pl.Enum(STATUSES)}), layout).drop("trial")
    return TaskResults(
        layout,
        with_stopping(frame, layout, [results]),
        scan,
        task_tables(provenance["manifest"])[layout.name] | scoring_of(results, layout),
        results.folder,
        own_folder(layout),
        provenance["models"],
        provenance.get("stopped_early", {}).get(layout.name),
    )


def with_stopping(frame: pl.DataFrame, layout: Layout, runs: Iterable[Export]) -> pl.DataFrame:
    """Marks the trials of a task that runs in stages, so that their intervals allow for it."""
    sequential = any(
        layout.name in run.provenance.get("stopped_early", ())
        or is_search(task_tables(run.provenance["manifest"]).get(layout.name, {}))
        for run in runs
    )
    return frame.with_columns(pl.lit(True).alias(SEQUENTIAL)) if sequential else frame


def scan_task(results: Export, layout: Layout, frame: str = "") -> pl.LazyFrame:
    """The task's Parquet file, its rows of `calls`, or one of its further frames."""
    if frame == "calls":
        return results.scan(frame).filter(task=layout.name)
    known = schemas([layout])
    name = (frame if frame in known else f"{layout.name}_{frame}") if frame else layout.name
    rows = results.scan(name)
    return rows.with_columns(conformed(rows.collect_schema().names(), known[name]))


def main_columns(results: Export, layout: Layout, *more: str) -> pl.LazyFrame:
    labels = ["trial", "case_id", "case", "repeat", "status", *ARM, *layout.conditions]
    cluster = pl.coalesce(pl.col(layout.cluster).cast(pl.String), "case_id").alias("cluster")
    rows = scan_task(results, layout).filter(is_scored(layout))
    return rows.select(*labels, *layout.scores, *more, *[cluster] * (layout.cluster != "case_id"))

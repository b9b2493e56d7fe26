"""Reads a task's trials, and makes every table of a run. docs/statistics.md lists the tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from causalsweep.report.exported import (
    Export,
    conformed,
    layouts_of,
    own_folder,
    schemas,
    scoring_of,
)
from causalsweep.report.parts import Parts
from causalsweep.report.tables import cost, differences, scores
from causalsweep.report.tables.breakdown import as_search, breakdown_exhibits, breakdowns, is_search
from causalsweep.report.tables.drivers import driver_exhibits
from causalsweep.report.tables.effects import effect_tables
from causalsweep.stats.scores import SEQUENTIAL, STATUSES
from causalsweep.task_api.catalog import task_tables
from causalsweep.task_api.exhibits import ARM, Exhibit, Table, stacked, tidy
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import Task
from causalsweep.task_api.task_results import TaskResults, compact, is_scored
from causalsweep.task_api.user_code import blaming_code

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


class Tables(dict[str, Table]):
    """A run's tables by name, in reading order."""

    tasks: Sequence[TaskResults] = ()
    """The tasks that have trials, each with its own tables and other exhibits."""


def build_tables(
    results: Export, tasks: Sequence[Layout] | None = None, parts: Parts | None = None
) -> Tables:
    """A table that would have no row is left out. Only a user's own tasks need `tasks`."""
    read = (read_task(results, layout) for layout in tasks or layouts_of(results))
    begun = [_filled(task, parts) for task in read if not task.scan().head(1).collect().is_empty()]
    own: list[Table] = []
    usage: dict[str, dict[Layout, Table]] = {}
    for task in begun:
        for table in task.tables.values():
            if table.task:
                own.append(table)
            else:
                usage.setdefault(table.name, {})[task.layout] = table
    for by_task in usage.values():
        frame = stacked({task.name: table.frame for task, table in by_task.items()}, "task", [])
        own.append(replace(next(iter(by_task.values())), frame=frame, covers=list(by_task)))
    whole = [cost.judging(results), cost.timeline(results), cost.summary(results)]
    partial = " (partial run)" * (not results.complete)
    tables = Tables(
        (table.name, replace(table, title=table.title + partial, frame=tidy(table.frame)))
        for table in (*differences.profile(begun), *own, *whole)
        if not table.frame.is_empty()
    )
    tables.tasks = [task for task in begun if any(t.task for t in task.tables.values())]
    return tables


def _filled(task: TaskResults, parts: Parts | None) -> TaskResults:
    layout = task.layout

    def kept(make: Callable[[TaskResults], Iterator[Exhibit]]) -> Iterator[Exhibit]:
        if not (parts and isinstance(layout, Task)) or layout.code:  # a user's may read anything
            return make(task)
        rows = [path.name for path in parts.rows.get(layout.name, ())]
        source = make.__name__, rows, task.settings, task.models, task.stops
        return parts.exhibits(source, layout, make(task))

    task.add(kept(_exhibits))
    found = breakdowns(layout, task.frame, task.settings.get("level"))
    task.add(shown := [*breakdown_exhibits(task, found), *kept(driver_exhibits)])
    if found and is_search(task.settings):
        return as_search(task, found, shown)
    if not task.frame.is_empty():
        task.add(kept(_comparisons))
    return task


def _exhibits(task: TaskResults) -> Iterator[Exhibit]:
    """Each can be made from those before it. The cost tables are the task's rows of the run's."""
    yield from cost.usage_tables(task)
    if not task.frame.is_empty():
        yield from _with_scoring_note(task, scores.score_tables(task))
        yield from scores.chain_exhibits(task)
        yield from scores.class_tables(task)
        yield from scores.judge_agreement(task)
    with blaming_code(task.layout):
        for hook in filter(None, (task.layout.exhibits, task.layout.tables)):
            yield from _with_scoring_note(task, hook(task))


def _comparisons(task: TaskResults) -> Iterator[Exhibit]:
    """These pool the scores of all sizes."""
    yield from (scores.by_tag(task), scores.agreement(task), scores.reask_table(task))
    costs = cost.per_trial(task, task.scored(), ARM)
    yield differences.stopping_table(task, costs)
    yield cost.frontier(task.layout, task["overall"], costs)
    yield differences.lead_table(task)
    yield from effect_tables(task)
    yield from differences.difference_tables(task)
    yield differences.equal_spend(task, costs)


def _with_scoring_note(task: TaskResults, exhibits: Iterable[Exhibit]) -> Iterator[Exhibit]:
    with blaming_code(task.layout):
        scored = task.layout.scoring_note.format_map(task.settings)
    for one in exhibits:
        yield replace(one, note=f"{one.note} {scored}".strip()) if isinstance(one, Table) else one

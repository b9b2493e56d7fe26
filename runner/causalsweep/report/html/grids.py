"""A table as the page shows it: cells, what headers mean, and the trials behind scores."""

import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.report.html.clipping import Json, clipped
from causalsweep.report.html.listing import COUNTED, Listing, as_labels, counts_by, filter_columns
from causalsweep.report.tables.table import best_cells, display, shown_columns
from causalsweep.stats.scores import STATUSES
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table
from causalsweep.task_api.layout import Layout, Metric
from causalsweep.task_api.task_results import UNSCORED

MOST_ROWS = 1000
RANK = "#"

_MOST_CELLS, _CELLS_OF_A_PAGE, _LONGEST_CELL = 10_000, 200_000, 2000
_OF_STATUS = {f"{status}_{end}": status for status in STATUSES for end in ("share", "trials")}


def grid(table: Table, models: Collection[str], among: int = 1) -> Json:
    """`among` tables share the page's room for cells."""
    room, height = min(_MOST_CELLS, _CELLS_OF_A_PAGE // among), table.frame.height
    top = table.frame.head(min(MOST_ROWS, 1 + room // len(shown_columns(table))))
    table = replace(table, frame=top)
    names, (header, cells) = shown_columns(table), display(table)
    rows: list[Json] = [
        {"cells": [clipped(cell, _LONGEST_CELL) for cell in row], "trials": of, "best": []}
        for row, of in zip(cells, _trials_of_rows(table, top, models), strict=True)
    ]
    for row, column in sorted(best_cells(table)) if top.height == height else ():
        rows[row]["best"].append(column)
    axes = {axis.column for layout in table.layouts for axis in layout.axes}
    is_name = [name in (*axes, RANK) or not top.schema[name].is_numeric() for name in names]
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
                "order": _order(top[name]),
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
        is_known = {*names} <= {*filter_columns(layouts[task])}
        return counts_by(listing[layouts[task]], names) if is_known else {}

    def listed(task: str, /, **labels: str) -> int:
        del labels["task"]
        return counts(task, tuple(labels)).get(tuple(labels.values()), 0)

    for place, column in enumerate(shown["columns"]):
        for wanted in ({name: "true"} for name in COUNTED if column["title"] == "n"):
            if all(
                row["cells"][place] == f"{listed(own['task'], **own | wanted):,}"
                for row in shown["rows"]
                if (own := row["trials"])
            ):
                column["trials"] = wanted
                break


def _order(column: pl.Series) -> list[int | None] | None:
    """Numbers sort by their values, and not by how they are written."""
    return column.rank("dense").to_list() if column.dtype.is_numeric() else None


def _trials_of_rows(
    table: Table, frame: pl.DataFrame, models: Collection[str]
) -> Iterator[Json | None]:
    """The filters that give each row's trials. A baseline has none."""
    layouts = {layout.name: layout for layout in table.layouts}
    axes = [axis.column for layout in table.layouts for axis in layout.axes]
    labels = [as_labels(column) for column in frame if column.name in ("task", *ARM, *axes)]
    for row in range(frame.height):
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
        if column in layout.scores:
            return _block(layout, block) if block else {}
    return {} if name in ("score", "trials") else None


def _block(layout: Layout, heading: str) -> Json | None:
    """The value in a heading such as "8 nodes"."""
    if not layout.across:
        return None
    before, _, after = layout.across.across.partition("{}")
    return {layout.across.column: heading.removeprefix(before).removesuffix(after)}


def _meaning(column: str, layouts: Sequence[Layout]) -> str:
    """Nothing for a column of a task's own that the task does not explain."""
    block, _, name = column.rpartition(": ")
    known = next((text for pattern, text in _known() if pattern.fullmatch(name)), "")
    known = next((task.meanings[name] for task in layouts if name in task.meanings), known)
    for layout in layouts:
        for metric in layout.metrics:
            if name == metric.column:
                return f"{known} {_mean(metric, block)}".strip()
        for axis in layout.axes:
            if name == axis.column:
                return known or f"The {axis.name} of the row's cases."
    return known


def _mean(metric: Metric, block: str) -> str:
    low, high = metric.bounds
    span = "" if low is None or high is None else f", from {low:g} to {high:g}"
    where = f" with {block}" if block else ""
    return f"The mean over scored trials{where}{span}; {metric.better} is better."


@cache
def _known() -> list[tuple[re.Pattern[str], str]]:
    listed = tomllib.loads(files(__package__).joinpath("meanings.toml").read_text("utf-8"))
    return [(re.compile(pattern), text) for pattern, text in listed.items()]

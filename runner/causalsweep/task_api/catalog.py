"""The task behind each table of a manifest, and what it need not declare."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.manifest.base import TaskSettings
from causalsweep.task_api.case import Series
from causalsweep.task_api.layout import COLUMN_TYPES, Axis, Layout, Metric, Row, from_json
from causalsweep.task_api.task import AnyTask, Context

_FOLDERS = (path.parent.name for path in Path(__file__).parent.parent.glob("tasks/*/task.py"))
BUILT_IN = tuple(sorted(name for name in _FOLDERS if name != "dataset"))
"""Each is the `TASK` in `tasks/NAME/task.py`, and has the table `[NAME]` in a manifest."""

RESERVED_COLUMNS = frozenset(
    (
        *("trial", "task", "model", "strategy", "case", "repeat", "status", "failed_step", "error"),
        *("agreement", "reasks", "case_id", "cluster", "run", "n", "cases", "trials", "calls"),
        *("metric", "versus", "score", "difference", "p", "step", "sample", "key", "tag", "value"),
    )
)
_RESERVED_NAMES = ("calls", "cost", "latency", "frontier", "timeline", "run", "profile")
_TABLE_SUFFIX = re.compile(
    "overall|main|lead|agreement|reask|effects|equal_spend|latency|runs|by_.*|vs_.*|.*differences"
)


def built_in(name: str) -> AnyTask:
    task: AnyTask = import_module(f"causalsweep.tasks.{name}.task").TASK
    return task


def dataset_module() -> Any:
    """Has `DatasetSettings`, and `build`, which makes the task of a table with a `dataset` key."""
    return import_module("causalsweep.tasks.dataset.task")


def exhibits_in(module: str, results: Any) -> Any:
    """Calls `exhibits` in a module of `tasks`. It loads only now, as planning needs no polars."""
    return import_module(f"causalsweep.tasks.{module}").exhibits(results)


@cache
def built_in_settings() -> Mapping[str, type[TaskSettings]]:
    return {name: built_in(name).settings for name in BUILT_IN}


def renamed(task: AnyTask, name: str) -> AnyTask:
    """The task under the name of its table in a manifest."""
    return task if name == task.name else replace(task, name=name, title=name)


def find_metric(task: Layout, given: str) -> Metric:
    """The metric that is named by its column or as the tables do, in any letter case."""
    known = {m.name.lower(): m for m in task.metrics} | {m.column.lower(): m for m in task.metrics}
    if given.lower() not in known:
        raise InputError(f"no metric {given!r}. {did_you_mean(given, task.scores)}")
    return known[given.lower()]


def with_headline(task: AnyTask, headline: str | None) -> AnyTask:
    """The task, ranked by this metric. What makes a trial correct stays as it was."""
    if headline is None or (first := find_metric(task, headline)) == task.headline:
        return task
    column = task.headline.column
    return replace(
        task,
        metrics=(first, *(metric for metric in task.metrics if metric != first)),
        verdicts=task.verdicts or {"correct": column},
        correct=task.correct or [column] * (task.columns.get(column) is bool),
    )


def task_tables(manifest: Mapping[str, Any]) -> dict[str, Row]:
    """Each task's table in a stored manifest, by the task's name."""
    own = {name: manifest[name] for name in BUILT_IN if manifest.get(name)}
    return own | dict(manifest.get("tasks", {}))


def stored_layouts(manifest: Mapping[str, Any], stored: Iterable[Row]) -> list[Layout]:
    """The tasks of a stored run, with no user's code: built-in ones whole, others as layouts."""
    layouts = {layout["name"]: layout for layout in stored}
    found: list[Layout] = []
    for name, table in task_tables(manifest).items():
        kind = name if name in BUILT_IN else table.get("task")
        if kind not in BUILT_IN:
            found.append(from_json(layouts[name]))
            continue
        task = renamed(built_in(kind).for_table(table), name)
        if own := layouts.get(name):  # ranked and clustered as when its rows were written
            task = with_headline(replace(task, cluster=own["cluster"]), own["metrics"][0]["column"])
        found.append(task if own else with_headline(task, table.get("headline")))
    return found


def check_name(name: str, others: Iterable[str]) -> None:
    """A task's name becomes that of files, and the start of its tables' names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise InputError("use up to 40 letters, digits, _ and -, starting with a letter.")
    frames = [frame for task in BUILT_IN for frame in built_in(task).frames]
    for other in map(str.lower, (*_RESERVED_NAMES, *BUILT_IN, *frames, *others)):
        rest = name.lower().removeprefix(f"{other}_")
        if other == name.lower() or (rest != name.lower() and _TABLE_SUFFIX.fullmatch(rest)):
            raise InputError(f"its files would clash with those of {other!r}. Choose another name.")


def series_of(task: AnyTask, settings: TaskSettings, context: Context) -> list[Series[Any]]:
    given = task.series(settings, context)
    series = list(given) if isinstance(given, Iterable) else None
    if series is None or not all(hasattr(one, "labels") for one in series):
        raise InputError("`series` must yield what `context.cases(count, make)` returns.")
    return series


def completed(task: AnyTask, series: Sequence[Series[Any]]) -> AnyTask:
    """The task with what it need not declare: an axis for each label, and its columns' types."""
    labels = [one.labels for one in series]
    if not series or not all(map(len, series)):
        raise InputError("a series has no case, or there is no series. Check the settings.")
    if any(own.keys() != labels[0].keys() or labels.count(own) > 1 for own in labels):
        raise InputError("its series must have the same labels, and differ in their values.")
    if missing := [column for column in task.conditions if column not in labels[0]]:
        raise InputError(f"no series has the label {missing[0]!r}. Give it, or remove the axis.")
    axes = [*task.axes, *(Axis(label) for label in labels[0] if label not in task.conditions)]
    examples = [*labels, *(one.case(0).columns for one in series)]
    named = [*(axis.column for axis in axes), *task.features]
    named += (column for column in (task.cluster, task.scored_if) if column not in ("case_id", ""))
    known = {column for row in (*examples, task.columns) for column in row}
    if missing := [column for column in named if column not in known]:
        hint = did_you_mean(missing[0], known)
        raise InputError(f"neither the cases' `fields` nor `columns` has {missing[0]!r}. {hint}")
    inferred = {name: common_type(type(row.get(name)) for row in examples) for name in named}
    inferred |= {metric.column: float for metric in task.metrics}
    columns = {column: kind for column, kind in inferred.items() if column not in task.columns}
    columns |= task.columns
    for column, kind in columns.items():
        if column in RESERVED_COLUMNS or not re.fullmatch(r"\w[^\n]*", column):
            raise InputError(f"{column!r} can't be the name of a column. Choose another.")
        if kind not in COLUMN_TYPES.values():
            raise InputError(f"column {column!r}: give one type of {', '.join(COLUMN_TYPES)}.")
    if odd := [name for name in task.features if columns[name] not in (int, float, bool)]:
        raise InputError(f"the feature {odd[0]!r} should be a number. Give its type in `columns`.")
    if task.faults and columns.setdefault(task.faults, str) not in (str, list[str]):
        raise InputError("`faults` should name a column of `str` or `list[str]`.")
    return replace(task, axes=axes, columns=columns)


def common_type(found: Iterable[type]) -> type | None:
    """The type of a column that has values of these types, unless they don't go together."""
    kinds = set(found) - {type(None)} or {str}
    return float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else None

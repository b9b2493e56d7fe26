"""A summary of each task that fits about one screen of 100 columns."""

from collections.abc import Iterator, Mapping

import polars as pl

from causalsweep.report.tables.build import tasks_in
from causalsweep.report.tables.scores import notable
from causalsweep.report.tables.table import marked
from causalsweep.stats.scores import ON_ALL, is_uneven
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, by_axis, percent, with_interval
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import best_first, shown_baselines

MOST_ARMS = 10

_MOST_ARMS_BROKEN_DOWN, _MOST_VALUES = 8, 6
_COSTS = {"latency_p50_s": "p50_s", "tokens_per_trial": "tokens", "usd_per_trial": "usd_per_trial"}


def headline(tables: Mapping[str, Table]) -> list[Table]:
    """Each has the `task` that it is about, unless the run has no task's table."""
    found = [table for layout in tasks_in(tables) for table in _headline(layout, tables)]
    return found or [tables["run"]]


def _headline(layout: Layout, tables: Mapping[str, Table]) -> Iterator[Table]:
    complete = tables["run"].frame["complete"].item()
    costs = tables["cost"].frame if "cost" in tables else None
    if overall := tables.get(f"{layout.name}_overall"):
        yield (shown := ranking(layout, overall.frame, costs, complete))
        yield from _breakdown(layout, tables, shown.frame.select(ARM), complete)
        return
    # No trial is scored.
    yield from [table for table in tables.values() if table.task is layout and table.leading][:1]
    if costs is not None and layout.name in costs["task"]:
        title = marked(f"{layout.title}: latency, tokens and cost per trial", complete)
        yield Table(f"{layout.name}_cost", title, _costs(layout, costs), task=layout)


def ranking(
    layout: Layout, overall: pl.DataFrame, costs: pl.DataFrame | None, complete: bool
) -> Table:
    """The best models and strategies and the main baselines, with what a trial of each takes."""
    metric, models = layout.headline, overall.filter(IS_MODEL)
    unscored = models.filter(pl.col(metric.column).is_null())
    ranked = pl.concat([best_first(models, layout), unscored])
    shown = pl.concat([ranked.head(MOST_ARMS), shown_baselines(overall, layout, 1)])
    mishaps = _mishaps(layout, models)
    columns = [*ARM, "n", *with_interval(metric.column), *(m.column for m in layout.leading[1:])]
    columns += [metric.column + ON_ALL] * is_uneven(layout, overall)
    columns += ["ok_share"] * (models["ok_share"] < 1).any()
    frame = shown.select(*columns, *["tool_calls"] * ("tool_calls" in overall))
    notes = [f"Brackets hold the 95% interval of {metric.name}; n counts scored trials."]
    notes += [f"No interval with {why}." for why in shown["no_interval"].drop_nulls().unique()]
    notes.append(f"Over all models: {mishaps}." if mishaps else "Every trial is ok.")
    notes += ["Scores are on the cases that all arms have."] * is_uneven(layout, overall)
    if costs is not None:
        frame = frame.join(_costs(layout, costs), ARM, "left", maintain_order="left")
        notes.append("Seconds (the median) and tokens are per trial.")
    if models.height > MOST_ARMS:
        notes.append(f"These are the best {MOST_ARMS} of {models.height:,} rows.")
    title = marked(f"{layout.title}: scores over all cases, best first", complete)
    return Table(f"{layout.name}_overall", title, frame, " ".join(notes), layout)


def _costs(layout: Layout, costs: pl.DataFrame) -> pl.DataFrame:
    return costs.filter(task=layout.name).select(*ARM, *_COSTS).rename(_COSTS)


def _mishaps(layout: Layout, models: pl.DataFrame) -> str:
    """The share of each thing that went amiss."""
    names = [name for name in notable(layout, models) if name != "tool_calls"]
    if not names:
        return ""
    trials = pl.col("trials")
    shares = models.select((pl.col(names) * trials).sum() / trials.sum()).row(0, named=True)
    return ", ".join(
        f"{percent(share)} {name.removesuffix('_share').replace('_', ' ')}"
        for name, share in shares.items()
    )


def _breakdown(
    layout: Layout, tables: Mapping[str, Table], arms: pl.DataFrame, complete: bool
) -> Iterator[Table]:
    """The headline score along one axis that varies, if the screen has room for it."""
    if arms.filter(IS_MODEL).height > _MOST_ARMS_BROKEN_DOWN:
        return
    metric = layout.headline
    for axis in sorted(layout.axes, key=lambda axis: axis.role != "case"):
        table = tables.get(f"{layout.name}_{by_axis(axis)}")
        if table and axis.main and 1 < table.frame[axis.column].n_unique() <= _MOST_VALUES:
            parts = table.frame.sort(axis.column).partition_by(axis.column, as_dict=True)
            for (value,), rows in parts.items():
                name = (axis.across or f"{axis.column} {{}}").format(value)
                scores = rows.select(*ARM, pl.col(metric.column).alias(f"{name}: {metric.column}"))
                arms = arms.join(scores, ARM, "left", maintain_order="left")
            title = marked(f"{layout.title}: scores by {axis.name}", complete)
            yield Table(table.name, title, arms, task=layout)
            return

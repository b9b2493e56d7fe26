"""Why each arm falls short of the reference: its experiments, or its inference."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from causalsweep.stats.scores import estimate
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    BRACKETS,
    IS_MODEL,
    Chart,
    Exhibit,
    Finding,
    PlotAxis,
    arm_name,
    percent,
    share_of,
    stacked,
    with_interval,
)
from causalsweep.task_api.task_results import TaskResults, by_arms

_COSTS = {"experiment_cost": "experiments", "inference_cost": "inference"}
_shown = partial(share_of, shown="{:z.2f}".format)


def exhibits(task: TaskResults) -> Iterator[Exhibit]:
    if task.has_scores:
        metric = task.layout.metric("f1" if "f1" in task.layout.scores else "correct")
        yield from _losses(task, metric.column, metric.name)
        if metric.column == "f1":
            yield from _names(task)


def _losses(task: TaskResults, own: str, name: str) -> Iterator[Exhibit]:
    same, case = f"same_data_{own}", [*task.layout.conditions, "case"]
    trials = task.plus(same, "budget_used", "bad_moves").cast({own: float, same: float})
    planned = trials.filter(~IS_MODEL, pl.col("strategy").cast(str) == "planned_design")
    gaps = pl.col("planned") - pl.col(same), pl.col(same) - pl.col(own)
    split = (
        part.drop_nulls(same)
        .join(planned.select(*case, planned=own), case)
        .with_columns(**dict(zip(_COSTS, gaps, strict=True)))
        for part in by_arms(trials)
    )
    columns = [*_COSTS, "planned", same, own, "budget_used"]
    # Yes-or-no scores may all agree by luck, so their intervals must not rest on the scatter alone.
    bounds = dict.fromkeys(_COSTS, (None, None) if own == "f1" else (-1.0, 1.0))
    frame = pl.concat(
        estimate(p, ARM, columns, bounds=bounds, amounts=["bad_moves"]) for p in split
    )
    if frame.is_empty():
        return
    note = (
        f"The two costs add up to the gap in {name} between planned_design and the arm. They meet "
        "at the reference search on the arm's own experiments, and are negative where the arm "
        f"does better. {BRACKETS}"
    )
    yield task.table("losses", "why models fall short", frame, note, leading=True)
    parts = {
        words: task.rows("losses", "n", *with_interval(column)).rename(
            dict(zip(with_interval(column), with_interval("cost"), strict=True))
        )
        for column, words in _COSTS.items()
    }
    yield Chart(
        task.name("losses"),
        "Why models fall short",
        f"The two parts of the gap in {name} to planned_design. Lower is better. {BARS}",
        "points",
        stacked(parts, "cause", ARM),
        PlotAxis("cause", "Lost to poor", "category"),
        PlotAxis("cost", f"Loss of {name}", "difference"),
        leading=True,
    )
    # An arm that chose its own experiments says more than one that was given them.
    ranked = task.ranking().select(ARM).join(task["losses"], ARM, maintain_order="left")
    row = ranked.sort(pl.col("strategy") == "given", maintain_order=True).row(0, named=True)
    costs = " and ".join(f"{_shown(row, key)} to its {words}" for key, words in _COSTS.items())
    gain = " A negative part is a gain." * any(row[key] < 0 for key in _COSTS)
    yield Finding(
        f"{arm_name(row)} has {name} {row[own]:.2f} where planned_design has {row['planned']:.2f}. "
        f"Of the gap it owes {costs}.{gain} "
        f"It used {percent(row['budget_used'])} of its experiments."
    )


def _names(task: TaskResults) -> Iterator[Exhibit]:
    misled = task.plus("names_f1").drop_nulls("names_f1")
    if misled.filter(IS_MODEL).is_empty():
        return
    note = (
        "Trials with misleading names. F1 holds the answer against the graph behind the data, and "
        f"names F1 against the graph that the names imply. Baselines ignore names. {BRACKETS}"
    )
    frame = estimate(misled, ARM, ["f1", "names_f1"])
    yield task.table("misled", "data against names", frame, note)
    row = task.ranking().select(ARM).join(task["misled"], ARM, maintain_order="left").to_dicts()[0]
    yield Finding(
        f"Under misleading names, {arm_name(row)} has F1 {_shown(row, 'f1')} against the graph "
        f"behind the data, and {_shown(row, 'names_f1')} against the one that the names imply."
    )

"""The score tables that every task has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from causalsweep.manifest.models import as_written
from causalsweep.stats.scores import (
    LOSSES,
    SEQUENTIAL,
    estimate,
    is_uneven,
    scores_by,
    scoring_note,
    without_answer,
)
from causalsweep.task_api.exhibits import (
    ARM,
    BRACKETS,
    IS_MODEL,
    Table,
    by_axis,
    side_by_side,
    stacked,
    with_interval,
)
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.scoring import WITHOUT_REASK
from causalsweep.task_api.task_results import UNSCORED, TaskResults, shown_baselines

_MOST_BLOCKS, _LETTERS_OF_A_BLOCK, _MOST_BASELINES = 3, 12, 2
_AFTER_STOPPING = (
    " An arm's cases depended on its scores, and the intervals allow for that. Rows may rest on "
    "different cases, so compare arms by their paired differences or ratios."
)


def score_tables(task: TaskResults) -> Iterator[Table]:
    """The scores over all cases, for a paper, by every cell of the grid, and by each axis alone."""
    layout = task.layout
    frame = task.plus(*(axis.column for axis in layout.axes), *layout.shares)
    constant = {axis.column for axis in layout.axes if frame[axis.column].n_unique() == 1}

    @cache  # tables that differ only in constant labels have the same numbers
    def scores_for(*varied: str) -> pl.DataFrame:
        return scores_by(layout, frame, varied)

    def table(suffix: str, title: str, by: Sequence[str]) -> Table:
        found = scores_for(*(name for name in by if name not in constant))
        fixed = frame.head(1).select(name for name in by if name in constant)
        scores = found.with_columns(pl.lit(column).first() for column in fixed)
        scores = scores.select(*ARM, *by, pl.exclude(*ARM, *by))
        note = scoring_note(layout, scores) + _AFTER_STOPPING * (SEQUENTIAL in frame.columns)
        return task.table(suffix, title, scores, note)

    yield table("overall", "scores over all cases", [])
    *first, last = [*ARM, *(a.name for a in layout.axes if a.column in layout.main_labels)]
    yield table("", f"scores by {', '.join(first)} and {last}", layout.cell)
    for axis in layout.axes:
        is_fixed_label = axis.column in constant and axis.role != "case"
        if axis.report != "none" and (axis.main or not is_fixed_label):
            found = table(by_axis(axis), f"scores by {axis.name}", [axis.column])
            yield found if axis.main else replace(found, frame=found.frame.drop_nulls(axis.column))
    yield _for_a_paper(task)


def _for_a_paper(task: TaskResults) -> Table:
    """A row for each arm: its leading scores, its cost, and how its trials ended.

    A few sizes get a block of columns each, unless they belong to different named graphs.
    """
    layout, overall, axis = task.layout, task["overall"], task.layout.across
    headline, *others = (metric.column for metric in layout.leading)
    baselines = shown_baselines(overall, layout, _MOST_BASELINES)
    rows = pl.concat([overall.filter(IS_MODEL), baselines])
    frame = rows.select(*ARM, *with_interval(headline))
    blocks = task[by_axis(axis)] if axis and by_axis(axis) in task else overall
    is_named = "graph" in task.frame and task.frame["graph"].n_unique() > 1
    if axis and overall.height < blocks.height <= _MOST_BLOCKS * overall.height and not is_named:
        fit = sum(len(metric.name) for metric in layout.leading) <= _LETTERS_OF_A_BLOCK
        across = side_by_side(blocks, ARM, axis, [headline, *others * fit])
        frame, others = frame.join(across, ARM, "left", maintain_order="left"), others * (not fit)
    frame = frame.hstack([rows[name] for name in others])
    if "cost" in task.tables and (costs := task.tables["cost"].frame)["usd_per_trial"].sum():
        frame = frame.join(costs.select(*ARM, "usd_per_trial"), ARM, "left", maintain_order="left")
    endings = notable(layout, overall)
    frame = frame.hstack(rows.select(*(pl.when(IS_MODEL).then(name) for name in endings), "n"))
    note = BRACKETS + " Scores are on the cases that all arms have." * is_uneven(layout, overall)
    if any(name in endings for name in LOSSES):
        note += f" Percentages are of a row's trials. {without_answer(layout)}"
        note += " A failed one is left out." * ("failed_share" in endings)
    note += " A reasked trial got a follow-up for its answer." * ("reasked_share" in endings)
    return task.table("main", "main results", frame, note, leading=True)


def notable(layout: Layout, scores: pl.DataFrame) -> list[str]:
    """A score table's columns on lost trials and follow-ups that aren't all 0, and tool calls."""
    shares = [
        name for name in (*LOSSES, UNSCORED, *layout.losses, "reasked_share") if name in scores
    ]
    models = scores.filter(IS_MODEL)
    return [name for name in shares if models[name].sum()] + ["tool_calls"] * (
        "tool_calls" in scores
    )


def agreement(task: TaskResults) -> Table:
    layout, share, score = task.layout, pl.col("agreement"), task.layout.headline
    split = {f"{score.column}_if_unanimous": share == 1, f"{score.column}_if_split": share < 1}
    frame = estimate(
        task.plus("agreement").drop_nulls(["agreement", score.column]),
        ARM,
        [
            "agreement",
            (share == 1).alias("unanimous"),
            *(pl.when(kind).then(score.column).alias(name) for name, kind in split.items()),
        ],
        unit=layout.unit,
        bounds=dict.fromkeys(split, score.bounds),
    )
    note = f"Agreement is the share of a vote's answers that are with the majority. {BRACKETS}"
    return task.table("agreement", "agreement in votes", frame, note)


def by_tag(task: TaskResults) -> Table:
    layout, models = task.layout, task.models
    frames = {}
    for tag in sorted({tag for model in models for tag in model["tags"]}):
        given = {model["name"]: model["tags"][tag] for model in models if tag in model["tags"]}
        order = sorted(given.values(), key=lambda value: (isinstance(value, str), value))
        value = (
            pl.col("model")
            .cast(pl.String)
            .replace_strict(
                {name: as_written(value) for name, value in given.items()},
                default=None,
                return_dtype=pl.Enum(list(dict.fromkeys(map(as_written, order)))),
            )
        )
        tagged = task.frame.with_columns(value=value).drop_nulls("value")
        scores = estimate(
            tagged, ["value", "strategy"], layout.scores, unit=layout.unit, bounds=layout.bounds
        )
        frames[tag] = scores.cast({"value": pl.String})
    note = f"Models with the same value are pooled, and are not a sample of models. {BRACKETS}"
    return task.table("by_tag", "scores by the models' tags", stacked(frames, "tag", []), note)


def reask_table(task: TaskResults) -> Table:
    layout = task.layout
    without = {name: name + WITHOUT_REASK for name in (*layout.compared, "status")}
    frame = pl.DataFrame()
    if "reasks" in task.frame.columns and task.frame["reasks"].sum():
        rows = task.plus(*without.values()).filter(IS_MODEL).drop_nulls("reasks")
        scores = [column for name in layout.compared for column in (name, without[name])]
        shares = [
            (pl.col("reasks") > 0).alias("reasked_share"),
            (pl.col("status") == "unparsed").alias("unparsed_share"),
            (pl.col(without["status"]).cast(pl.String) == "unparsed").alias("unparsed_first_share"),
        ]
        bounds = layout.bounds | {without[name]: layout.bounds[name] for name in layout.compared}
        frame = estimate(rows, ARM, scores, unit=layout.unit, shares=shares, bounds=bounds)
    note = (
        "A score without reask is what the same trials got before any follow-up, and unparsed "
        "first is the share that had no answer then. All other tables include the follow-ups. "
        f"{BRACKETS}"
    )
    return task.table("reask", "scores with and without follow-ups", frame, note)

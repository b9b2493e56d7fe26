"""The tables and charts that only the identification task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.report.figures.chart import Chart, PlotAxis
from causalsweep.report.figures.selecting import INTERVALS as CHART_INTERVALS
from causalsweep.report.figures.selecting import TaskTables
from causalsweep.report.tables.loading import ARM, IS_MODEL, Trials
from causalsweep.report.tables.scores import INTERVALS
from causalsweep.report.tables.table import Table, stacked, with_interval
from causalsweep.stats.means import estimate
from causalsweep.tasks.identification.strategies import CHAIN

_CHAIN_NOTE = (
    "How often each step is right, among the trials that reached it. The formula is asked for "
    "only after the verdict that the effect is identifiable."
)


def own_tables(trials: Trials) -> Iterator[Table]:
    yield from _chain(trials)
    yield from _faults(trials)


def own_charts(task: TaskTables) -> Iterator[Chart]:
    if "chain" in task:
        yield Chart(
            task.name("chain"),
            "The chain, step by step",
            f"{_CHAIN_NOTE} {CHART_INTERVALS}",
            "lines",
            task.rows("chain", "part", "n", *with_interval("vs_truth")),
            PlotAxis("part", "Step of the chain", "category"),
            PlotAxis("vs_truth", "Share right"),
        )


def _chain(trials: Trials) -> Iterator[Table]:
    chains = trials.plus("first_wrong_step", *(f"{step}_vs_truth" for step in CHAIN.columns))
    if (chains := chains.drop_nulls("ancestors_vs_truth")).is_empty():
        return
    frames = {}
    for step in CHAIN.columns:
        right = pl.col(f"{step}_vs_truth")
        first = pl.when(right.is_not_null()).then(pl.col("first_wrong_step").eq_missing(step))
        shares = [first.alias("first_error_share")]
        frame = estimate(chains, ARM, [right.alias("vs_truth")], shares=shares)
        frames[step] = frame.filter(pl.col("n") > 0)
    note = (
        f"{_CHAIN_NOTE} First error is the share of those trials in which the step is the first "
        f"that is wrong. {INTERVALS}"
    )
    yield trials.table("chain", "the chain, step by step", stacked(frames, "part", ARM), note)


def _faults(trials: Trials) -> Iterator[Table]:
    wrong = trials.plus("fault").filter(IS_MODEL).drop_nulls("fault")
    if wrong.is_empty():
        return
    answers = pl.col("answers")
    counts = wrong.group_by(*ARM, "fault").len("answers").sort(*ARM, -answers.cast(int), "fault")
    frame = counts.with_columns(wrong_answers_share=answers / answers.sum().over(ARM))
    note = "Each kind of fault, as a count and as a share of the wrong answers that could be read."
    yield trials.table("faults", "why answers are wrong", frame, note)

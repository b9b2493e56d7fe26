"""The tables, the figures and the findings that only the questions task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.report.figures.chart import Chart, PlotAxis
from causalsweep.report.figures.selecting import INTERVALS as BARS
from causalsweep.report.figures.selecting import TaskTables
from causalsweep.report.tables.loading import ARM, IS_MODEL, Trials, best_first
from causalsweep.report.tables.scores import INTERVALS
from causalsweep.report.tables.table import Table, percent, stacked, with_interval
from causalsweep.stats.means import estimate
from causalsweep.task_api.layout import BASELINE
from causalsweep.tasks.questions.queries import RUNGS
from causalsweep.tasks.questions.scoring import MISTAKES
from causalsweep.tasks.questions.strategies import CHAIN


def own_tables(trials: Trials) -> Iterator[Table]:
    frame = trials.plus("rung", "mistake", *(f"{step}_right" for step in CHAIN.columns))
    upper = frame.filter(pl.col("rung") > 1)
    if not upper.is_empty():
        kind = pl.col("mistake").cast(pl.String)
        shares = [kind.eq_missing(name).alias(f"{name}_share") for name in MISTAKES]
        note = (
            "The share of trials on rungs 2 and 3 that made each kind of mistake, as far as the "
            f"number gives it away. {INTERVALS}"
        )
        mistakes = estimate(upper, ARM, ["correct"], shares=shares)
        yield trials.table("mistakes", "kinds of mistake on the upper rungs", mistakes, note)
    chains = frame.filter(pl.col("number_right").is_not_null())
    if not chains.is_empty():
        steps, so_far = {}, pl.lit(True)
        for step in CHAIN.columns:
            right = pl.col(f"{step}_right")
            first = (~right & so_far).alias("first_error_share")
            steps[step] = estimate(chains, ARM, [right.alias("right")], shares=[first])
            so_far &= right.fill_null(True)
        note = (
            "How often each step is right. A step that was not reached or not answered is wrong. "
            f"First error is the share of trials in which it is the first wrong step. {INTERVALS}"
        )
        yield trials.table("chain", "the chain, step by step", stacked(steps, "part", ARM), note)


def own_charts(task: TaskTables) -> Iterator[Chart]:
    if "by_query" in task:
        scores = task.rows("by_query", "query", "n", *with_interval("correct")).filter(IS_MODEL)
        asked = pl.Enum([query for query in RUNGS if query in set(scores["query"])])
        yield Chart(
            task.name("correct_by_query"),
            "Accuracy by query",
            f"The queries are in the order of their rungs. {BARS}",
            "points",
            scores.cast({"query": pl.String}).cast({"query": asked}).sort("query"),
            PlotAxis("query", "Query", "category"),
            PlotAxis("correct", "Accuracy"),
        )
    if "chain" in task:
        yield Chart(
            task.name("chain"),
            "The chain, step by step",
            f"How often the graph, the query, the estimand and the number are right. {BARS}",
            "lines",
            task.rows("chain", "part", "n", *with_interval("right")),
            PlotAxis("part", "Step of the chain", "category"),
            PlotAxis("right", "Share right"),
        )


def own_findings(task: TaskTables) -> Iterator[str]:
    """The best arm against the associational answer, on the rungs where that answer fails."""
    if "mistakes" not in task:
        return
    best = best_first(task["overall"].filter(IS_MODEL), task.layout).row(0, named=True)
    own = task["mistakes"].filter(model=best["model"], strategy=best["strategy"]).to_dicts()
    rule = task["mistakes"].filter(model=BASELINE, strategy="associational").to_dicts()
    if own and rule and own[0]["correct"] is not None:
        yield (
            f"On interventions and counterfactuals, {best['model']} with {best['strategy']} is "
            f"correct on {_share(own[0])}, and the associational answer on {_share(rule[0])}. It "
            f"wrongly gives the associational answer on {percent(own[0]['conditioning_share'])}."
        )


def _share(row: dict[str, float]) -> str:
    share, low, high = (row[column] for column in with_interval("correct"))
    doubt = "" if low is None else f" (95% interval {percent(low)} to {percent(high)})"
    return percent(share) + doubt

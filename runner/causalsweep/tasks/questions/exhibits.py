"""The table and the finding that only the questions task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.stats.scores import estimate
from causalsweep.task_api.exhibits import (
    ARM,
    BRACKETS,
    Exhibit,
    Finding,
    arm_name,
    percent,
    share_of,
)
from causalsweep.task_api.layout import BASELINE
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.questions.queries import MISTAKES


def exhibits(task: TaskResults) -> Iterator[Exhibit]:
    if not task.has_scores:
        return
    upper = task.plus("rung", "mistake").filter(pl.col("rung") > 1)
    kind = pl.col("mistake").cast(pl.String)
    shares = [kind.eq_missing(name).alias(f"{name}_share") for name in MISTAKES]
    note = (
        "The share of trials on rungs 2 and 3 that made each kind of mistake, as far as the "
        f"number gives it away. {BRACKETS}"
    )
    mistakes = estimate(upper, ARM, ["correct"], shares=shares)
    yield task.table("mistakes", "kinds of mistake on the upper rungs", mistakes, note)
    if "by_query" in task:
        query = next(axis for axis in task.layout.axes if axis.column == "query")
        yield task.score_chart(task.layout.headline, query)
    if "mistakes" not in task:
        return
    # The best arm against the associational answer, on the rungs where that answer fails.
    best = task.ranking().row(0, named=True)
    own = task["mistakes"].filter(model=best["model"], strategy=best["strategy"]).to_dicts()
    rule = task["mistakes"].filter(model=BASELINE, strategy="associational").to_dicts()
    if own and rule and own[0]["correct"] is not None:
        yield Finding(
            f"On interventions and counterfactuals, {arm_name(best)} is correct on "
            f"{share_of(own[0], 'correct')}, and the associational answer on "
            f"{share_of(rule[0], 'correct')}. It wrongly gives the associational answer on "
            f"{percent(own[0]['conditioning_share'])}."
        )

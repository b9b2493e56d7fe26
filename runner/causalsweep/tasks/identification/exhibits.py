"""The table that only the identification task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table
from causalsweep.task_api.task_results import TaskResults


def exhibits(task: TaskResults) -> Iterator[Table]:
    wrong = task.plus("fault").filter(IS_MODEL).drop_nulls("fault")
    if wrong.is_empty():
        return
    answers = pl.col("answers")
    counts = wrong.group_by(*ARM, "fault").len("answers").sort(*ARM, -answers.cast(int), "fault")
    frame = counts.with_columns(wrong_answers_share=answers / answers.sum().over(ARM))
    note = "Each kind of fault, as a count and as a share of the wrong answers that could be read."
    yield task.table("faults", "why answers are wrong", frame, note)

"""Questions: the model reads a story with probabilities, and gives a number if there is one."""

from collections.abc import Iterable
from typing import Any

from causalsweep.task_api.layout import Axis, Metric
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_task import GRAPH_AXES, GRAPH_COLUMNS, GraphTask
from causalsweep.tasks.questions.case import QuestionCase
from causalsweep.tasks.questions.scoring import COLUMNS, MISTAKES, draw, explain, score
from causalsweep.tasks.questions.series import QuestionPool, QuestionSettings
from causalsweep.tasks.questions.strategies import CHAIN, STRATEGIES

_MEANINGS = {
    "right": "The share of trials in which the step is right.",
    "first_error_share": "The share of trials in which it is the first wrong step.",
    **{
        f"{kind}_share": f"The share of trials whose answer has this mistake. {words}."
        for kind, words in MISTAKES.items()
    },
}


def _exhibits(results: Any) -> Iterable[Any]:
    from causalsweep.tasks.questions.exhibits import exhibits  # planning needs no polars

    return exhibits(results)


TASK: Task[QuestionCase, QuestionSettings] = GraphTask(
    name="questions",
    title="Questions",
    settings=QuestionSettings,
    series=QuestionPool.series,
    strategies=STRATEGIES,
    bases={"self_consistency": "cot"},
    score=score,
    scoring=("tolerance",),
    scoring_note="A number within {tolerance:g} of the truth is correct.",
    restore=QuestionCase.restore,
    explain=explain,
    draw=draw,
    columns=GRAPH_COLUMNS | COLUMNS,
    axes=(
        *GRAPH_AXES,
        Axis("rung", role="case"),
        Axis("query", role="case", report="table", main=False),
        Axis("determined", role="case", report="table", main=False),
        Axis("family", role="case", report="table", main=False),
    ),
    metrics=(
        Metric("correct", "accuracy"),
        Metric("verdict", "right verdict", compared=False, beside_headline=False),
        Metric("absolute_error", bounds=(0, None), better="lower", compared=False, digits=3),
    ),
    correct=("correct",),
    meanings=_MEANINGS,
    steps=CHAIN.columns,
    exhibits=_exhibits,
)

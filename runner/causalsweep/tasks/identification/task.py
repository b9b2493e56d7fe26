"""Identification: the model sees a DAG with latent nodes, and writes a formula for an effect."""

from collections.abc import Iterable
from typing import Any

from causalsweep.task_api.layout import Axis, Metric
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_task import ENCODING, GRAPH_AXES, GraphTask
from causalsweep.tasks.identification.case import IdentificationCase
from causalsweep.tasks.identification.scoring import COLUMNS, draw, explain, score
from causalsweep.tasks.identification.series import IdentificationPool, IdentificationSettings
from causalsweep.tasks.identification.strategies import CHAIN, STRATEGIES

_MEANINGS = {
    "fault": "Why the answer is wrong.",
    "answers": "The number of answers with this fault.",
    "wrong_answers_share": "Their share of the wrong answers that could be read.",
    "vs_truth": "The share of trials in which the step is right.",
    "first_error_share": "The share of trials in which it is the first wrong step.",
}


def _exhibits(results: Any) -> Iterable[Any]:
    from causalsweep.tasks.identification.exhibits import exhibits  # planning needs no polars

    return exhibits(results)


TASK: Task[IdentificationCase, IdentificationSettings] = GraphTask(
    name="identification",
    title="Identification",
    settings=IdentificationSettings,
    series=IdentificationPool.series,
    strategies=STRATEGIES,
    bases={
        "self_consistency": "cot",
        **dict.fromkeys(("self_critique", "plan_and_solve", "debate"), "instructions"),
        "with_tools": "instructions",
    },
    placeholder="Answer: not identifiable",
    score=score,
    shows_graph=True,
    restore=IdentificationCase.restore,
    explain=explain,
    draw=draw,
    columns=COLUMNS,
    axes=(*GRAPH_AXES, ENCODING, Axis("stratum", role="case", main=False)),
    metrics=(
        Metric("correct", "accuracy"),
        Metric("right_verdict", "verdict accuracy"),
        Metric("unsound", "unsound claims", better="lower", compared=False),
    ),
    meanings=_MEANINGS,
    steps=CHAIN.columns,
    exhibits=_exhibits,
)

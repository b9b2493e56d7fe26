"""Adjustment sets: the model sees a DAG, and names a set that identifies an effect."""

from collections.abc import Iterable
from typing import Any

from causalsweep.task_api.layout import Axis, Metric
from causalsweep.task_api.task import Task
from causalsweep.tasks.adjustment.case import AdjustmentCase
from causalsweep.tasks.adjustment.scoring import COLUMNS, FEATURES, draw, explain, score
from causalsweep.tasks.adjustment.series import AdjustmentPool
from causalsweep.tasks.adjustment.settings import AdjustmentSettings
from causalsweep.tasks.adjustment.strategies import CHAIN, PLACEHOLDER, STRATEGIES
from causalsweep.tasks.graph_task import EDGE_PROBABILITY, ENCODING, GRAPH_AXES, GraphTask

_MEANINGS = {
    "precision": "Of the nodes chosen, the share that are in the true set.",
    "recall": "Of the true set, the share that was chosen.",
    "f1": "The harmonic mean of precision and recall.",
    "exact": "Whether the set is the true one.",
    "valid": "Whether the set is valid, be it the true one or another.",
    "stratum": "The kind of case, such as confounded or with no valid set.",
    "vs_truth": "How often the step is right.",
    "vs_input": "How often the step follows from the model's own earlier steps.",
    "first_error_share": "The share of trials in which this is the first wrong step.",
}


def _exhibits(results: Any) -> Iterable[Any]:
    from causalsweep.tasks.adjustment.exhibits import exhibits  # planning needs no polars

    return exhibits(results)


TASK: Task[AdjustmentCase, AdjustmentSettings] = GraphTask(
    name="adjustment",
    title="Adjustment sets",
    settings=AdjustmentSettings,
    series=AdjustmentPool.series,
    strategies=STRATEGIES,
    bases={
        "self_consistency": "cot",
        **dict.fromkeys(("self_critique", "plan_and_solve", "debate"), "instructions"),
        "with_tools": "instructions",
    },
    shows_graph=True,
    placeholder=PLACEHOLDER,
    score=score,
    restore=AdjustmentCase.restore,
    explain=explain,
    draw=draw,
    columns=COLUMNS,
    axes=(
        *GRAPH_AXES,
        ENCODING,
        Axis("shuffle", role="pooled", report="none", main=False, usual=0),
        EDGE_PROBABILITY,
        Axis("stratum", role="case", report="table", main=False),
    ),
    metrics=(
        Metric("valid"),
        Metric("f1", "F1", harmonic_mean_of=("precision", "recall")),
        Metric("precision", compared=False, beside_headline=False),
        Metric("recall", compared=False, beside_headline=False),
        Metric("exact"),
    ),
    meanings=_MEANINGS,
    verdicts={"correct": "exact", "valid only": "valid"},
    correct=("valid",),
    features=FEATURES,
    faults="faults",
    steps=CHAIN.columns,
    exhibits=_exhibits,
)

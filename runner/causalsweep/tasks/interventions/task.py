"""Interventions: the model experiments on a hidden system, and gives its graph or an effect."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from causalsweep.core.asking import Strategy
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_task import GRAPH, LEVEL, SIZE, GraphTask
from causalsweep.tasks.interventions import scoring, strategies
from causalsweep.tasks.interventions.case import InterventionCase
from causalsweep.tasks.interventions.series import InterventionPool, InterventionSettings

_MEANINGS = {
    "f1": "Twice the true edges that were found, over the edges claimed plus the true edges.",
    "shd": "Structural Hamming distance: the pairs that differ from the true graph.",
    "cyclic": "The share of answers that hold a cycle.",
    "correct": "The share of answers within the tolerance of the true effect.",
    "absolute_error": "The distance from the true effect, up to 1. No answer counts as 1.",
    "experiments": "The number of experiments that were run.",
    "budget_used": "The share of the allowed experiments that were run.",
    "bad_moves": "Moves that got a correction, for each trial.",
    "planned": "The score of planned_design on the same cases.",
    "same_data_f1": "The reference's F1 on the model's own experiments.",
    "same_data_correct": "The reference's accuracy on the model's own experiments.",
    "experiment_cost": "The score of planned_design, less the reference's on the model's data.",
    "inference_cost": "The reference's score on the model's data, less the model's own.",
    "names_f1": "F1 against the graph that the misleading names imply.",
}
_FEATURES = ("edges", "reversible_edges", "most_neighbours")
_COLUMNS: Row = {
    "graph": str,
    "size": int,
    "metadata": str,
    "names": str,
    "truth": str,
    "predicted": str,
    **dict.fromkeys((*_FEATURES, "experiments"), int),
    "bad_moves": int,
    "budget_used": float,
}
_USED = Metric("experiments", "", (0, None), "lower", compared=False, beside_headline=False)
_EFFECT: Row = {
    "metrics": (Metric("correct", "accuracy"), Metric("absolute_error", better="lower"), _USED),
    "columns": _COLUMNS
    | {"treatment": str, "outcome": str, "effect_size": float}
    | {"correct": bool, "absolute_error": float, "same_data_correct": bool},
    "features": (*_FEATURES, "effect_size"),
    "placeholder": "Answer: 0",
}


def _exhibits(results: Any) -> Iterable[Any]:
    from causalsweep.tasks.interventions.exhibits import exhibits  # planning needs no polars

    return exhibits(results)


class _InterventionTask(GraphTask[InterventionCase, InterventionSettings]):
    rivals = ("planned_design", "random_design", "observe_only")
    words: ClassVar = {"shd": "SHD"}

    def for_table(self, table: Row) -> Self:
        return replace(self, **_EFFECT) if table.get("question") == "effect" else self

    def from_template(self, template: str) -> Strategy:
        return partial(strategies.from_template, template)


TASK: Task[InterventionCase, InterventionSettings] = _InterventionTask(
    name="interventions",
    title="Interventions",
    settings=InterventionSettings,
    series=InterventionPool.series,
    strategies={
        "explore": strategies.explore,
        "with_tools": strategies.with_tools,
        "given": strategies.given,
    },
    bases={"self_consistency": "given"},
    refusals=strategies.REFUSALS,
    placeholder="Answer: none",
    review=scoring.review,
    score=scoring.score,
    restore=InterventionCase.restore,
    explain=scoring.explain,
    draw=scoring.draw,
    columns=_COLUMNS
    | {"f1": float, "shd": int, "cyclic": bool, "same_data_f1": float, "names_f1": float},
    axes=(
        GRAPH,
        SIZE,
        replace(LEVEL, report="table", usual="L1"),
        Axis("names", report="table", paired=True, usual="true"),
    ),
    metrics=(
        Metric("f1", "F1"),
        Metric("shd", "SHD", (0, None), "lower", digits=1),
        _USED,
        Metric("cyclic", "cycles", better="lower", compared=False, beside_headline=False),
    ),
    cluster="case_id",  # each system has weights and noise of its own
    features=_FEATURES,
    more_cases="Raise `cases`",
    meanings=_MEANINGS,
    exhibits=_exhibits,
)

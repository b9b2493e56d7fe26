"""Identification: the model sees a DAG with latent nodes, and writes a formula for an effect."""

from contextlib import suppress
from typing import Any

from causalsweep.graphs.algorithms.formula_tree import Unreadable
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.graphs.algorithms.identification import Projection, adjustment_formula
from causalsweep.task_api.case import Outcome, why_unanswered
from causalsweep.task_api.chain import first_wrong
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_features import GRAPH_FEATURES
from causalsweep.tasks.graph_series import QuerySettings
from causalsweep.tasks.graph_task import ENCODING, GRAPH_AXES, GRAPH_COLUMNS, GraphTask
from causalsweep.tasks.identification.case import (
    NOT_IDENTIFIABLE,
    Answer,
    IdentificationCase,
    written_set,
)
from causalsweep.tasks.identification.series import IdentificationPool
from causalsweep.tasks.identification.strategies import CHAIN, STRATEGIES

FEATURES = (*GRAPH_FEATURES, "districts", "formula_terms")
COLUMNS: dict[str, Any] = {
    **GRAPH_COLUMNS,
    **dict.fromkeys(("encoding", "treatment", "outcome", "stratum", "truth", "predicted"), str),
    **dict.fromkeys(("correct", "right_verdict", "unsound"), bool),
    "fault": str,
    **dict.fromkeys(FEATURES, int),
    **CHAIN.column_types,
}

_STRATA = {
    "no_effect": "is identifiable, since no directed path leads from the one to the other",
    "unconfounded": "is identifiable without adjustment",
    "adjustment": "is identifiable by adjustment",
    "front_door": "is identifiable by the front-door criterion, and not by adjustment",
    "general": "is identifiable, though neither by adjustment nor by the front-door criterion",
    "not_identifiable": "is not identifiable",
}
_FAULTS = {
    "unsound_claim": "no formula equals the effect in every model of this graph",
    "missed_formula": "a formula exists",
    "conditioning": "it equals the plain conditional probability, which differs from the effect",
    "do_operator": "it still holds do()",
    "unknown_name": "it uses {name!r}, which is not a node",
    "latent_node": "it uses {name}, which is latent",
    "two_values": "it gives {name} two values within one probability",
    "division_by_zero": "it divides by zero",
    "free_symbol": "its value depends on a value of {name} that no sum runs over",
    "wrong_value": "its value differs from the effect",
    "past_limits": "it is too large to be graded",
}

_MEANINGS = {
    "fault": "Why the answer is wrong.",
    "answers": "The number of answers with this fault.",
    "wrong_answers_share": "Their share of the wrong answers that could be read.",
    "vs_truth": "The share of trials in which the step is right.",
    "first_error_share": "The share of trials in which it is the first wrong step.",
}


def score(case: IdentificationCase, outcome: Outcome, settings: QuerySettings) -> Row:
    is_identifiable = case.true_answer is not None
    row: Row = {"correct": False, "right_verdict": False}
    if outcome.status == "ok":
        fault, _ = fault_of(case, outcome.answer)
        row = {
            "predicted": outcome.answer or NOT_IDENTIFIABLE,
            "correct": fault is None,
            "right_verdict": (outcome.answer is not None) == is_identifiable,
            "fault": fault,
        }
    row["unsound"] = None if is_identifiable else row.get("fault") == "unsound_claim"
    return row | CHAIN.scores(case, outcome, row["correct"])


def fault_of(case: IdentificationCase, answer: Answer) -> tuple[str | None, str]:
    """The kind of fault, or None if the answer is right, and the name that is at fault if any."""
    if case.true_answer is None:
        return None if answer is None else "unsound_claim", ""
    if answer is None:
        return "missed_formula", ""
    try:
        graded = grade(case.query, answer)
    except Unreadable:  # a baseline's formula has not been through the reader
        return "past_limits", ""
    if graded.fault == "wrong_value":
        with suppress(Unreadable):
            if graded.value == grade(case.query, adjustment_formula(case.query, 0)).value:
                return "conditioning", ""
    return graded.fault, graded.name


def explain(case: IdentificationCase, outcome: Outcome, settings: QuerySettings) -> list[str]:
    said = [f"The effect of {case.treatment} on {case.outcome} {_STRATA[case.stratum]}."]
    if hedge := Projection.of(case.query).hedge():
        inner, outer = (written_set(case.query.dag.named(nodes)) for nodes in hedge)
        said.append(
            f"Hidden causes join all of {outer}, and each of these nodes has a directed path "
            f"within that set to its part {inner}, which the outcome depends on (a hedge)."
        )
    else:
        said.append(f"One right formula: {case.true_answer}")
    is_correct = False
    if outcome.status == "ok":
        fault, name = fault_of(case, outcome.answer)
        is_correct = fault is None
        said.append(f"The answer: {outcome.answer or NOT_IDENTIFIABLE}")
        reason = fault and _FAULTS[fault].format(name=name[:200])
        said.append(f"It is wrong: {reason}." if reason else "It is correct.")
    else:
        said.append(f"{why_unanswered(outcome)}.")
    if slip := first_wrong(CHAIN.judge(case, outcome, is_correct)):
        right = case.right_replies[slip]
        said.append(f"The chain first erred at `{slip}`, where the right answer is: {right}")
    return said


TASK: Task[IdentificationCase, QuerySettings] = GraphTask(
    name="identification",
    title="Identification",
    settings=QuerySettings,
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
    draw=lambda case, outcome, settings: case.drawing(),
    columns=COLUMNS,
    axes=(*GRAPH_AXES, ENCODING, Axis("stratum", role="case", main=False)),
    metrics=(
        Metric("correct", "accuracy"),
        Metric("right_verdict", "verdict accuracy"),
        Metric("unsound", "unsound claims", better="lower", compared=False),
    ),
    meanings=_MEANINGS,
    steps=CHAIN.columns,
    features=FEATURES,
    faults="fault",
)

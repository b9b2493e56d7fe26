"""A trial's columns."""

from typing import Any

from causalsweep.graphs.algorithms.estimands import adjustment_formula
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.graphs.algorithms.formulas.tree import Unreadable
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Row
from causalsweep.tasks.graph_task import GRAPH_COLUMNS
from causalsweep.tasks.identification.case import NOT_IDENTIFIABLE, Answer, IdentificationCase
from causalsweep.tasks.identification.series import IdentificationSettings
from causalsweep.tasks.identification.strategies import CHAIN

COLUMNS: dict[str, Any] = {
    **GRAPH_COLUMNS,
    **dict.fromkeys(("encoding", "treatment", "outcome", "stratum", "truth", "predicted"), str),
    **dict.fromkeys(("correct", "right_verdict", "unsound"), bool),
    "fault": str,
    **CHAIN.column_types,
}


def score(case: IdentificationCase, outcome: Outcome, settings: IdentificationSettings) -> Row:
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
    if graded.fault == "wrong_value" and graded.value == _conditional(case):
        return "conditioning", ""
    return graded.fault, graded.name


def _conditional(case: IdentificationCase) -> str | None:
    try:
        return grade(case.query, adjustment_formula(case.query, 0)).value
    except Unreadable:
        return None

"""Identification: the model sees a DAG with latent nodes, and writes a formula for an effect."""

from contextlib import suppress
from functools import cache
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.graphs.algorithms.dag import Dag, Query
from causalsweep.graphs.algorithms.formula_tree import Unreadable
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.graphs.algorithms.identification import (
    Projection,
    adjustment_formula,
    estimand,
    factor_formula,
)
from causalsweep.task_api.answer_types import nodes
from causalsweep.task_api.case import Outcome, ask_answer, direct, from_template, why_unanswered
from causalsweep.task_api.chain import Chain, Step, first_wrong, is_names
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks import graph_task
from causalsweep.tasks.graph_series import QuerySettings
from causalsweep.tasks.identification.case import (
    NOT_IDENTIFIABLE,
    Answer,
    IdentificationCase,
    parse_sets,
    parse_verdict,
    written_set,
    written_sets,
)
from causalsweep.tasks.identification.series import IdentificationPool

_NAMES = {"type": "array", "items": {"type": "string"}}

CHAIN: Chain[IdentificationCase] = Chain(
    [
        Step(
            "ancestors",
            lambda case, text: sorted(nodes(case.names, text)),
            lambda case, names: sorted(names) == case.true_ancestors,
            is_names,
            written_set,
            expects="the list of their names",
            schema=_NAMES,
        ),
        Step(
            "districts",
            parse_sets,
            lambda case, sets: sorted(sorted(set(one)) for one in sets) == case.true_districts,
            lambda sets: isinstance(sets, list | tuple) and all(map(is_names, sets)),
            written_sets,
            expects="the districts, each as a list of names in its own square brackets",
            schema={"type": "array", "items": _NAMES},
        ),
        Step(
            "verdict",
            parse_verdict,
            lambda case, verdict: verdict is (case.true_answer is not None),
            lambda verdict: isinstance(verdict, bool),
            ends=lambda verdict: not verdict,
            expects="one word, yes or no",
            schema={"type": "string", "enum": ["yes", "no"]},
            placeholder=True,
            note="identifiable",
        ),
    ],
    last="formula",
)

FEATURES = (*graph_task.GRAPH_FEATURES, "districts", "formula_terms")
COLUMNS: dict[str, Any] = {
    **graph_task.GRAPH_COLUMNS,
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
    "vs_truth": "The share of trials in which the step is right.",
    "first_error_share": "The share of trials in which it is the first wrong step.",
}


async def cot(case: IdentificationCase, ask: Ask) -> Any:
    """The instructions, a worked example, and a request to reason step by step."""
    return await ask_answer("identification/cot", case, ask, example=_worked_example())


async def multi_step(case: IdentificationCase, ask: Ask, *, conversation: bool = False) -> Any:
    """Up to four calls, each fed with what the model itself said before."""
    return await CHAIN.ask(case, ask.conversation() if conversation else ask)


@cache
def _worked_example() -> Row:
    """A mediator M between W and R, which share the hidden cause H, solved as any case is."""
    dag = Dag.of("WMRKH", ["WM", "MR", "MK", "HW", "HR"])
    query = Query.of(dag, "W", "R", ("H",))
    graph = Projection.of(query)
    ancestors, avoiding = graph.outcome_ancestors(), graph.ancestors_avoiding_treatment()
    factors = [
        {
            "target": written_set(dag.named(target)),
            "district": written_set(dag.named(district)),
            "kept": written_set(dag.named(kept)),
            "formula": factor_formula(query, target),
        }
        for target in graph.districts(avoiding)
        for district, kept in graph.narrowing(target)
    ]
    return {
        "treatment": "W",
        "outcome": "R",
        "latent": "H",
        "edges": ", ".join(f"{source} -> {target}" for source, target in dag.edges()),
        "ancestors": written_set(dag.named(ancestors)),
        "districts": written_sets(map(dag.named, graph.districts(ancestors))),
        "avoiding": written_set(dag.named(avoiding)),
        "factors": factors,
        "formula": estimand(query),
    }


STRATEGIES: dict[str, Strategy] = {
    "simple": from_template("identification/simple"),
    "direct": direct,
    "instructions": from_template("identification/instructions"),
    **{strategy.__name__: strategy for strategy in (cot, multi_step)},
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


TASK: Task[IdentificationCase, QuerySettings] = graph_task.GraphTask(
    name="identification",
    title="Identification",
    settings=QuerySettings,
    series=IdentificationPool.series,
    strategies=STRATEGIES,
    bases=graph_task.QUERY_BASES,
    placeholder="Answer: not identifiable",
    score=score,
    shows_graph=True,
    restore=IdentificationCase.restore,
    explain=explain,
    draw=lambda case, outcome, settings: case.drawing(),
    columns=COLUMNS,
    axes=(*graph_task.GRAPH_AXES, graph_task.ENCODING, Axis("stratum", role="case", main=False)),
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

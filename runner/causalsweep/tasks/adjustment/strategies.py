"""The shipped ways of asking for an adjustment set, and how a chain's steps are judged."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.graphs.algorithms.dag import Dag, Query
from causalsweep.task_api.answer_types import nodes
from causalsweep.task_api.case import Outcome, ask_answer, direct, from_template
from causalsweep.task_api.chain import Chain, Step, is_names
from causalsweep.tasks.adjustment.case import (
    AdjustmentCase,
    Answer,
    Truth,
    ancestors_for,
    candidate_set,
    minimal_within,
    parents_of,
    true_set,
)

LABELS = {
    "descendants": "Descendants",
    "ancestors": "Ancestors",
    "intersection": "Intersection",
    "forbidden": "Forbidden set",
    "candidate": "Candidate set",
}
"""The sets that a chain asks for, and the label that each has where one reply gives several."""

PLACEHOLDER = "\n".join(f"{label}: []" for label in [*LABELS.values(), "Answer"])


def _step(part: str) -> Step[AdjustmentCase]:
    def is_right(case: AdjustmentCase, names: list[str]) -> bool:
        said, true = compared_sets(case, part, names)
        return said == true

    def parse(case: AdjustmentCase, text: str) -> list[str]:
        return nodes(case.names, text)

    return Step(part, parse, is_right, is_names, expects=LABELS[part])


CHAIN = Chain([_step(part) for part in LABELS], last="final")
PARTS = tuple(CHAIN.columns)
OVERLAPS = ("precision", "recall", "f1")


def true_part(case: AdjustmentCase, part: str) -> frozenset[str]:
    query, dag = case.query, case.query.dag
    masks: dict[str, Callable[[], int]] = {
        "descendants": lambda: dag.descendants(dag.children[query.x]),
        "ancestors": lambda: case.ancestors,
        "intersection": query.causal,
        "forbidden": query.forbidden,
        "candidate": lambda: candidate_set(query, case.truth),
    }
    return frozenset(dag.named(masks[part]()))


def compared_sets(
    case: AdjustmentCase, part: str, names: list[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """The model's set and the true one, without the nodes that are right either way."""
    moot = _moot(case, part)
    return frozenset(names) - moot, true_part(case, part) - moot


def follows(case: AdjustmentCase, outcome: Outcome) -> dict[str, bool]:
    """Whether each step follows from the model's own earlier sets, where it and they are given."""
    noted = CHAIN.said(outcome).items()
    said = {part: frozenset(names) for part, names in noted if names is not None}
    found = {
        part: said[part] - _moot(case, part) == implied - _moot(case, part)
        for part in said
        if (implied := _implied(case, part, said)) is not None
    }
    candidate = said.get("candidate", _implied(case, "candidate", said))
    if candidate is not None and outcome.status == "ok":
        found["final"] = _answer_follows(case, outcome.answer, candidate)
    return found


def _moot(case: AdjustmentCase, part: str) -> set[str]:
    """Textbooks differ on whether X and Y belong to these sets, and the answer is the same."""
    if part in ("ancestors", "forbidden"):
        return {case.treatment, case.outcome}
    return {case.treatment} if part == "descendants" else set()


def _implied(
    case: AdjustmentCase, part: str, said: Mapping[str, frozenset[str]]
) -> frozenset[str] | None:
    """What the step's prompt gives when it is carried out on the model's own sets."""
    query, dag = case.query, case.query.dag
    is_optimal = case.truth == "optimal"
    match part, said:
        case "descendants" | "ancestors", _:
            return true_part(case, part)
        case "intersection", {"descendants": descendants, "ancestors": ancestors}:
            return (descendants & (ancestors | {case.outcome})) - {case.treatment}
        case "forbidden", {"intersection": intersection}:
            return intersection.union(dag.named(dag.descendants(case.mask(intersection))))
        case "candidate", {"intersection": intersection, "forbidden": forbidden} if is_optimal:
            parents = frozenset(dag.named(parents_of(query, case.mask(intersection))))
            return parents - forbidden - {case.treatment, case.outcome}
        case "candidate", {"ancestors": ancestors, "forbidden": forbidden} if not is_optimal:
            return ancestors - forbidden - {case.treatment, case.outcome, *case.latent}
    return None


def _answer_follows(case: AdjustmentCase, answer: Answer, candidate: frozenset[str]) -> bool:
    query, tested = case.query, case.mask(candidate)
    if case.truth == "outcome_ancestors":
        tested |= query.dag.ancestors(1 << query.x) & ~query.latent
    given = None if answer is None else frozenset(answer)
    implied = candidate if query.separates(tested & ~query.ends) else None
    if case.truth == "minimal" and implied is not None and given is not None:
        z = case.mask(given) & ~query.ends
        is_minimal = query.separates(z) and minimal_within(query, z).bit_count() == len(given)
        return given <= implied and is_minimal
    return given == implied


async def cot(case: AdjustmentCase, ask: Ask) -> Any:
    """The instructions, a worked example, and a request to reason step by step."""
    return await ask_answer("adjustment/cot", case, ask, **_worked_example(case.truth))


async def multi_step(case: AdjustmentCase, ask: Ask, *, conversation: bool = False) -> Any:
    """Three calls, each fed with what the model itself said before."""
    calls = {"sets": CHAIN.steps[:3], "forbidden": CHAIN.steps[3:4]}
    return await CHAIN.ask(case, ask.conversation() if conversation else ask, calls)


async def multi_step_fine(case: AdjustmentCase, ask: Ask, *, conversation: bool = False) -> Any:
    """One call for each set, and one for the validity check."""
    return await CHAIN.ask(case, ask.conversation() if conversation else ask, last="check")


@cache
def _worked_example(truth: Truth) -> dict[str, Any]:
    """A confounder C, an instrument I, a mediator M and its child K, solved as any case is."""
    dag = Dag.of("CITMKR", ["CT", "CR", "IT", "TM", "MR", "MK"])
    query = Query.of(dag, "T", "R")
    return {
        "example_edges": ", ".join(f"{source} -> {target}" for source, target in dag.edges()),
        "example_causal": str(dag.named(query.causal())),
        "example_forbidden": str(dag.named(query.forbidden())),
        "example_ancestors": str(dag.named(ancestors_for(query, truth))),
        "example_parents": str(dag.named(parents_of(query, query.causal()))),
        "example_candidate": str(dag.named(candidate_set(query, truth))),
        "example_answer": str(dag.named(true_set(query, truth) or 0)),
    }


STRATEGIES: dict[str, Strategy] = {
    "simple": from_template("adjustment/simple"),
    "direct": direct,
    "instructions": from_template("adjustment/instructions"),
    **{strategy.__name__: strategy for strategy in (cot, multi_step, multi_step_fine)},
}

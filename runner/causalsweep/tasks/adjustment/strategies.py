"""The shipped ways of asking for an adjustment set."""

from functools import cache
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.task_api.case import ask_answer, direct
from causalsweep.tasks.adjustment.case import AdjustmentCase
from causalsweep.tasks.adjustment.chain import CHAIN, LABELS
from causalsweep.tasks.adjustment.settings import Truth
from causalsweep.tasks.adjustment.targets import ancestors_for, candidate_set, parents_of, true_set

PLACEHOLDER = "\n".join(f"{label}: []" for label in [*LABELS.values(), "Answer"])


async def simple(case: AdjustmentCase, ask: Ask) -> Any:
    """The graph and the question."""
    return await ask_answer("adjustment/simple", case, ask)


async def instructions(case: AdjustmentCase, ask: Ask) -> Any:
    """Also the definitions and the recipe."""
    return await ask_answer("adjustment/instructions", case, ask)


async def cot(case: AdjustmentCase, ask: Ask) -> Any:
    """Also a worked example, and a request to reason step by step."""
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
    strategy.__name__: strategy
    for strategy in (simple, direct, instructions, cot, multi_step, multi_step_fine)
}

"""The shipped ways of asking for a formula."""

from functools import cache
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.graphs.algorithms.identification import Projection, estimand, factor_formula
from causalsweep.task_api.answer_types import nodes
from causalsweep.task_api.case import ask_answer, direct, from_template
from causalsweep.task_api.chain import Chain, Step, is_names
from causalsweep.task_api.layout import Row
from causalsweep.tasks.identification.case import (
    IdentificationCase,
    parse_sets,
    parse_verdict,
    written_set,
    written_sets,
)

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

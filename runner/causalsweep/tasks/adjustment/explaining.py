"""Says in sentences why an answer is wrong, and marks it on the graph."""

from collections.abc import Collection, Iterator
from itertools import pairwise

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.chain import first_wrong
from causalsweep.task_api.view import MOST_NODES_DRAWN, Drawing, NodeMark, compared, why_unanswered
from causalsweep.tasks.adjustment.case import AdjustmentCase, Answer
from causalsweep.tasks.adjustment.chain import CHAIN, compared_sets
from causalsweep.tasks.adjustment.scoring import barred, colliders_on, is_valid
from causalsweep.tasks.adjustment.settings import AdjustmentSettings

_MOST_NAMES = 30
_BARRED = {
    "unknown_name": "Not in the graph",
    "treatment_or_outcome": "The treatment and the outcome can't be adjusted for",
    "latent": "Latent, so it can't be adjusted for",
    "mediator": "Forbidden, as it lies on a causal path",
    "mediator_descendant": "Forbidden, as it descends from a node on a causal path",
}


def explain(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> list[str]:
    truth = case.truth_for(outcome.answer)
    is_one_of_many = case.truth == "minimal" and truth is not None
    lead = "A minimal set" if is_one_of_many else "The truth"
    sentences = [f"{lead} for the effect of {case.treatment} on {case.outcome}: {_said(truth)}."]
    if outcome.status == "ok":
        sentences += [
            f"The answer: {_said(outcome.answer)}.",
            *_verdict(case, outcome.answer, truth),
        ]
    else:
        scored = "is left out of the scores" if outcome.status == "failed" else "scores 0"
        sentences.append(f"{why_unanswered(outcome)}, so it {scored}.")
    if outcome.status != "failed":
        sentences += _first_slip(case, outcome)
    return sentences


def draw(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> Drawing | None:
    if len(case.nodes) > MOST_NODES_DRAWN:
        return None
    marks: dict[str, list[NodeMark]] = {node: [] for node in case.nodes}
    marks[case.treatment].append("treatment")
    marks[case.outcome].append("outcome")
    truth = case.truth_for(outcome.answer)
    for node in case.nodes:
        if node in case.latent:
            marks[node].append("latent")
        if mark := compared(node in (outcome.answer or ()), node in (truth or ())):
            marks[node].append(mark)
    return Drawing(case.nodes, [(source, target, "") for source, target in case.edges], marks)


def _verdict(case: AdjustmentCase, answer: Answer, truth: Answer) -> Iterator[str]:
    exact = (answer is None) == (truth is None) and set(answer or ()) == set(truth or ())
    if is_valid(case, answer):
        if exact:
            yield "It is correct."
        elif case.truth == "minimal":
            spare = [name for name in answer or () if name not in (truth or ())]
            yield f"It is valid, but not minimal: it stays valid without {_listed(spare)}."
        else:
            yield f"It is valid, but not exact: {_difference(answer or (), truth or ())}."
        return
    query = case.query
    if answer is None:
        yield f"It is wrong: {_said(case.named(query.canonical() or 0))} is valid."
        return
    if exact:
        yield "It matches the formula asked for, which on this graph does not give a valid set."
    elif truth is not None:
        yield f"It is not valid, and {_difference(answer, truth)}."
    yield from _faults(case, answer)
    if truth is None:
        yield "It is wrong, as any set would be."


def _faults(case: AdjustmentCase, answer: list[str]) -> Iterator[str]:
    query, z = case.query, case.mask(answer)
    for fault, names in barred(case, answer).items():
        if names:
            yield f"{_BARRED[fault]}: {_listed(names)}."
    usable = z & query.allowed()
    if path := query.open_path(usable):
        lead = "It leaves" if usable.bit_count() == len(answer) else "The rest of it leaves"
        yield f"{lead} this non-causal path open: {spelt_path(query, path)}."
        yield from _colliders(case, path, usable)
        if hidden := query.latent & sum(1 << node for node in path):
            yield f"Latent on that path: {_listed(case.named(hidden))}."


def spelt_path(query: Query, path: list[int]) -> str:
    dag = query.dag
    steps = (
        f" {'->' if dag.children[here] >> there & 1 else '<-'} {dag.names[there]}"
        for here, there in pairwise(path)
    )
    return dag.names[path[0]] + "".join(steps)


def _colliders(case: AdjustmentCase, path: list[int], z: int) -> Iterator[str]:
    dag = case.query.dag
    for node in colliders_on(case.query, path):
        below = _listed(case.named(z & dag.descendants(1 << node)))
        opener = "it" if z >> node & 1 else f"its descendant {below}"
        yield f"{dag.names[node]} is a collider there, opened by adjusting for {opener}."


def _first_slip(case: AdjustmentCase, outcome: Outcome) -> list[str]:
    answer, truth = outcome.answer, case.truth_for(outcome.answer)
    is_exact = outcome.status == "ok" and (answer and set(answer)) == (truth and set(truth))
    if (slip := first_wrong(CHAIN.judge(case, outcome, is_exact))) is None:
        return []
    if (said := CHAIN.said(outcome).get(slip)) is not None:
        what = _difference(*compared_sets(case, slip, said))
    elif slip != CHAIN.last or outcome.status != "ok":
        what = "nothing readable was given"
    elif answer is None or truth is None:
        what = "it misjudged whether a valid set exists"
    else:
        what = _difference(answer, truth)
    return [f"The chain first erred at `{slip}`: {what}."]


def _difference(given: Collection[str], true: Collection[str]) -> str:
    missing, extra = sorted(set(true) - set(given)), sorted(set(given) - set(true))
    clauses = [f"lacks {_listed(missing)}"] * bool(missing)
    clauses += [f"adds {_listed(extra)}"] * bool(extra)
    return f"it {' and '.join(clauses)}"


def _said(answer: Answer) -> str:
    if answer is None:
        return "no valid set exists"
    return f"{{{_listed(answer)}}}" if answer else "the empty set"


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    shown = ", ".join(name[:200] for name in names[:_MOST_NAMES])
    return f"{shown} and {more:,} more" if more > 0 else shown

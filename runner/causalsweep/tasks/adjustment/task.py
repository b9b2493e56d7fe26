"""Adjustment sets: the task, which scores a model's set and says why it is wrong."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from causalsweep.graphs.algorithms.dag import Query
from causalsweep.task_api.case import MOST_NODES_DRAWN, Drawing, Outcome, compared, why_unanswered
from causalsweep.task_api.catalog import exhibits_in
from causalsweep.task_api.chain import first_wrong
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks import graph_task
from causalsweep.tasks.adjustment.case import AdjustmentCase, Answer, spelt_path
from causalsweep.tasks.adjustment.series import AdjustmentPool, AdjustmentSettings
from causalsweep.tasks.adjustment.strategies import (
    CHAIN,
    OVERLAPS,
    PARTS,
    PLACEHOLDER,
    STRATEGIES,
    compared_sets,
    follows,
)

FEATURES = (*graph_task.GRAPH_FEATURES, "answer_size")

COLUMNS: dict[str, Any] = {
    **graph_task.GRAPH_COLUMNS,
    "encoding": str,
    "shuffle": int,
    "treatment": str,
    "outcome": str,
    "stratum": str,
    "edge_probability": float,
    "twins": str,
    "truth": list[str],
    "predicted": list[str],
    "answer_id": str,
    "faults": list[str],
    **dict.fromkeys(FEATURES, int),
    **dict.fromkeys(OVERLAPS, float),
    "exact": bool,
    "valid": bool,
    **CHAIN.column_types,
    **{f"{part}_vs_input": bool for part in PARTS},
    **{f"{part}_{name}": float for part in PARTS[:-1] for name in OVERLAPS},
}

_ZERO = {"precision": 0.0, "recall": 0.0, "f1": 0.0, "exact": False, "valid": False}

_MOST_NAMES = 30
_BARRED = {
    "unknown_name": "Not in the graph",
    "treatment_or_outcome": "The treatment and the outcome can't be adjusted for",
    "latent": "Latent, so it can't be adjusted for",
    "mediator": "Forbidden, as it lies on a causal path",
    "mediator_descendant": "Forbidden, as it descends from a node on a causal path",
}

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


def score(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> Row:
    row: Row = _ZERO
    if outcome.status == "ok":
        key = None if outcome.answer is None else tuple(outcome.answer)
        row = case.scores[key] = case.scores.get(key) or _answer_scores(case, outcome.answer)
    row = dict(row)
    if outcome.notes.keys() - {"reask"}:  # it may be a chain
        row |= CHAIN.scores(case, outcome, row["exact"])
        row |= {f"{part}_vs_input": right for part, right in follows(case, outcome).items()}
        for part, names in CHAIN.said(outcome).items():
            found = _ZERO if names is None else _overlap(*compared_sets(case, part, names))
            row |= {f"{part}_{name}": found[name] for name in OVERLAPS}
    return row


def _answer_scores(case: AdjustmentCase, answer: Answer) -> Row:
    truth, valid = case.truth_for(answer), is_valid(case, answer)
    # The mark keeps an invented name apart from a real name that the model was not shown.
    real = sorted(case.real_name_of.get(name, f"?{name}") for name in answer or ())
    return _overlap(answer, truth) | {
        "truth": truth,
        "predicted": answer,
        "answer_id": "none" if answer is None else orjson.dumps(real).decode(),
        "valid": valid,
        "faults": None if valid else _faults(case, answer),
    }


def is_valid(case: AdjustmentCase, answer: Answer) -> bool:
    """Whether the answer is any valid set, or a correct "none"."""
    if answer is None:
        return case.true_set is None
    mask = case.mask(answer)
    return (mask & case.allowed).bit_count() == len(set(answer)) and case.query.separates(mask)


def _faults(case: AdjustmentCase, answer: Answer) -> list[str]:
    """All that is wrong with an answer that is not valid."""
    if answer is None:
        return ["wrong_verdict"]
    query, z = case.query, case.mask(answer)
    found = ["unknown_name"] * (z.bit_count() < len(set(answer)))
    found += [fault for fault, nodes in case.barred.items() if z & nodes]
    if case.true_set is None:  # then some path is always open
        found.append("wrong_verdict")
    elif path := query.open_path(z & case.allowed):
        found.append("opened_collider" if colliders_on(query, path) else "open_path")
    return found


def colliders_on(query: Query, path: list[int]) -> list[int]:
    parents, triples = query.dag.parents, zip(path, path[1:], path[2:], strict=False)
    return [at for before, at, after in triples if parents[at] >> before & parents[at] >> after & 1]


def _overlap(answer: Collection[str] | None, truth: Collection[str] | None) -> Row:
    if not answer or not truth:
        same = answer == truth
        return {"precision": float(same), "recall": float(same), "f1": float(same), "exact": same}
    given = set(answer)
    shared = len(given.intersection(truth))
    return {
        "precision": shared / len(given),
        "recall": shared / len(truth),
        "f1": 2 * shared / (len(given) + len(truth)),
        "exact": shared == len(given) == len(truth),
    }


def explain(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> list[str]:
    truth = case.truth_for(outcome.answer)
    is_one_of_many = case.truth == "minimal" and truth is not None
    lead = "A minimal set" if is_one_of_many else "The truth"
    sentences = [f"{lead} for the effect of {case.treatment} on {case.outcome}: {_said(truth)}."]
    if outcome.status == "ok":
        sentences.append(f"The answer: {_said(outcome.answer)}.")
        sentences += _verdict(case, outcome.answer, truth)
    else:
        scored = "is left out of the scores" if outcome.status == "failed" else "scores 0"
        sentences.append(f"{why_unanswered(outcome)}, so it {scored}.")
    if outcome.status != "failed":
        sentences += _first_slip(case, outcome, truth)
    return sentences


def draw(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> Drawing | None:
    drawing, truth = case.drawing(), case.truth_for(outcome.answer)
    marks = {node: list(drawing.marks.get(node, ())) for node in case.nodes}
    for node in case.nodes:
        if mark := compared(node in (outcome.answer or ()), node in (truth or ())):
            marks[node].append(mark)
    return replace(drawing, marks=marks) if len(case.nodes) <= MOST_NODES_DRAWN else None


def _verdict(case: AdjustmentCase, answer: Answer, truth: Answer) -> Iterator[str]:
    exact = _overlap(answer, truth)["exact"]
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
    barred = {fault: case.named(case.mask(answer) & nodes) for fault, nodes in case.barred.items()}
    unknown = [name for name in answer if name not in case.real_name_of]
    for fault, names in {"unknown_name": unknown, **barred}.items():
        if names:
            yield f"{_BARRED[fault]}: {_listed(names)}."
    usable = case.mask(answer) & case.allowed
    if path := query.open_path(usable):
        lead = "It leaves" if usable.bit_count() == len(answer) else "The rest of it leaves"
        yield f"{lead} this non-causal path open: {spelt_path(query, path)}."
        for node in colliders_on(query, path):
            below = _listed(case.named(usable & query.dag.descendants(1 << node)))
            opener = "it" if usable >> node & 1 else f"its descendant {below}"
            yield f"{query.dag.names[node]} is a collider there, opened by adjusting for {opener}."
        if hidden := query.latent & sum(1 << node for node in path):
            yield f"Latent on that path: {_listed(case.named(hidden))}."
    if truth is None:
        yield "It is wrong, as any set would be."


def _first_slip(case: AdjustmentCase, outcome: Outcome, truth: Answer) -> list[str]:
    answer = outcome.answer
    is_exact = outcome.status == "ok" and _overlap(answer, truth)["exact"]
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


TASK: Task[AdjustmentCase, AdjustmentSettings] = graph_task.GraphTask(
    name="adjustment",
    title="Adjustment sets",
    settings=AdjustmentSettings,
    series=AdjustmentPool.series,
    strategies=STRATEGIES,
    bases=graph_task.QUERY_BASES,
    shows_graph=True,
    placeholder=PLACEHOLDER,
    score=score,
    restore=AdjustmentCase.restore,
    explain=explain,
    draw=draw,
    columns=COLUMNS,
    axes=(
        *graph_task.GRAPH_AXES,
        graph_task.ENCODING,
        Axis("shuffle", role="pooled", report="none", main=False, usual=0),
        graph_task.EDGE_PROBABILITY,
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
    exhibits=partial(exhibits_in, "adjustment.exhibits"),
)

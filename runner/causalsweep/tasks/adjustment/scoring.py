"""A trial's columns."""

from collections.abc import Collection
from typing import Any

import orjson

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Row
from causalsweep.tasks.adjustment.case import AdjustmentCase, Answer
from causalsweep.tasks.adjustment.chain import CHAIN, PARTS, compared_sets, follows
from causalsweep.tasks.adjustment.settings import AdjustmentSettings
from causalsweep.tasks.graph_features import GRAPH_FEATURES
from causalsweep.tasks.graph_task import GRAPH_COLUMNS

FEATURES = (*GRAPH_FEATURES, "answer_size")
OVERLAPS = ("precision", "recall", "f1")

COLUMNS: dict[str, Any] = {
    **GRAPH_COLUMNS,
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
    "precision": float,
    "recall": float,
    "f1": float,
    "exact": bool,
    "valid": bool,
    **CHAIN.column_types,
    **{f"{part}_vs_input": bool for part in PARTS},
    **{f"{part}_{name}": float for part in PARTS[:-1] for name in OVERLAPS},
}

_ZERO = {"precision": 0.0, "recall": 0.0, "f1": 0.0, "exact": False, "valid": False}


def score(case: AdjustmentCase, outcome: Outcome, settings: AdjustmentSettings) -> Row:
    row: Row = _ZERO
    if outcome.status == "ok":
        key = None if outcome.answer is None else tuple(outcome.answer)
        row = case.scores[key] = case.scores.get(key) or _answer_scores(case, outcome.answer)
    is_chain = outcome.notes.keys() - {"reask"}
    return row | (_chain_scores(case, outcome, row["exact"]) if is_chain else {})


def _answer_scores(case: AdjustmentCase, answer: Answer) -> Row:
    truth, valid = case.truth_for(answer), is_valid(case, answer)
    return _overlap(answer, truth) | {
        "truth": truth,
        "predicted": answer,
        "answer_id": _answer_id(case, answer),
        "valid": valid,
        "faults": None if valid else _faults(case, answer),
    }


def _chain_scores(case: AdjustmentCase, outcome: Outcome, is_exact: bool) -> Row:
    row = CHAIN.scores(case, outcome, is_exact)
    row |= {f"{part}_vs_input": right for part, right in follows(case, outcome).items()}
    for part, names in CHAIN.said(outcome).items():
        found = _ZERO if names is None else _overlap(*compared_sets(case, part, names))
        row |= {f"{part}_{name}": found[name] for name in OVERLAPS}
    return row


def is_valid(case: AdjustmentCase, answer: Answer) -> bool:
    """Whether the answer is any valid set, or a correct "none"."""
    if answer is None:
        return case.true_set is None
    mask = case.mask(answer)
    return mask.bit_count() == len(set(answer)) and case.is_valid(mask)


def _faults(case: AdjustmentCase, answer: Answer) -> list[str]:
    """All that is wrong with an answer that is not valid."""
    if answer is None:
        return ["wrong_verdict"]
    query = case.query
    found = {fault: bool(names) for fault, names in barred(case, answer).items()}
    if case.true_set is None:  # then some path is always open
        found["wrong_verdict"] = True
    elif path := query.open_path(case.mask(answer) & query.allowed()):
        found["opened_collider" if colliders_on(query, path) else "open_path"] = True
    return [fault for fault, is_there in found.items() if is_there]


def barred(case: AdjustmentCase, answer: list[str]) -> dict[str, list[str]]:
    """The names that no valid set may hold, by the reason."""
    query, z = case.query, case.mask(answer)
    causal, others = query.causal(), z & ~query.ends
    return {
        "unknown_name": [name for name in answer if name not in case.real_name_of],
        "treatment_or_outcome": case.named(z & query.ends),
        "latent": case.named(z & query.latent),
        "mediator": case.named(others & causal),
        "mediator_descendant": case.named(others & query.forbidden() & ~causal),
    }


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


def _answer_id(case: AdjustmentCase, answer: Answer) -> str:
    if answer is None:
        return "none"
    real = case.real_name_of
    # The mark keeps an invented name apart from a real name that the model was not shown.
    return orjson.dumps(sorted(real.get(name, f"?{name}") for name in answer)).decode()

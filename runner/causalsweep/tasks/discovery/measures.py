"""A trial's measures, from the stored probabilities."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from graphlib import CycleError, TopologicalSorter
from statistics import fmean
from typing import NamedTuple, get_args

from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Row
from causalsweep.tasks.discovery.case import DiscoveryCase
from causalsweep.tasks.discovery.scoring import Counts, Decision, decide, ratio, tally
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.discovery.truth import FalseEdge, Truth

CALIBRATION_BINS = 10
LOSSES = ("unparsed", "truncated", "refused", "too_long")


class Judged(NamedTuple):
    pair: Edge
    p_edge: float | None
    p_no_edge: float | None
    is_edge: bool
    decision: Decision


def score(case: DiscoveryCase, outcome: Outcome, settings: DiscoverySettings) -> Row:
    truth = case.truth
    judged = judge(truth, outcome, settings.threshold)
    lost = {f"{status}_calls": lost_calls(outcome).get(status, 0) for status in LOSSES}
    if not truth.is_known:
        missing = sum(pair.decision == "missing" for pair in judged)
        return lost | {"missing": missing, "missing_share": missing / len(judged)}
    predicted = {pair.pair for pair in judged if pair.decision == "edge"}
    counts = counts_of(judged)
    row = asdict(counts) | counts.scores(settings.alpha, settings.beta)._asdict()
    row |= {"abstained": counts.abstained, "coverage": counts.coverage}
    row["abstained_share"] = counts.abstained / len(judged)
    row["missing_share"] = counts.missing / len(judged)
    row |= _overlap("classical", predicted, truth.edges)
    row |= _overlap("skeleton", _skeleton(predicted), _skeleton(truth.edges))
    row |= _by_hint(truth, judged, settings)
    row |= lost
    if outcome.answer is not None:
        row |= _structure(truth, predicted) | _calibration(judged)
    return row


def pair_rows(case: DiscoveryCase, outcome: Outcome) -> Iterator[Row]:
    """A row for each ordered pair, in real names. A trial with no answer has none."""
    if outcome.answer is None:
        return
    truth, answer = case.truth, outcome.answer
    for pair, edge, no_edge in zip(truth.pairs, answer["p_edge"], answer["p_no_edge"], strict=True):
        yield {
            "source": pair[0],
            "target": pair[1],
            "p_edge": edge,
            "p_no_edge": no_edge,
            "is_edge": pair in truth.edges if truth.is_known else None,
            "hinted": pair in truth.hinted,
        }


def judge(truth: Truth, outcome: Outcome, threshold: float) -> list[Judged]:
    """With no answer every pair is missing, which makes every score 0."""
    pairs = truth.pairs
    answer = outcome.answer or dict.fromkeys(("p_edge", "p_no_edge"), [None] * len(pairs))
    return [
        Judged(pair, edge, no_edge, pair in truth.edges, decide(edge, no_edge, threshold))
        for pair, edge, no_edge in zip(pairs, answer["p_edge"], answer["p_no_edge"], strict=True)
    ]


def lost_calls(outcome: Outcome) -> dict[str, int]:
    return dict((outcome.answer or outcome.notes).get("lost_calls", {}))


def counts_of(judged: Sequence[Judged]) -> Counts:
    return tally((pair.decision, pair.is_edge) for pair in judged)


def _skeleton(edges: Collection[Edge]) -> set[Edge]:
    return {(min(edge), max(edge)) for edge in edges}


def _overlap(name: str, predicted: set[Edge], true: Collection[Edge]) -> Row:
    shared = len(predicted.intersection(true))
    return {
        f"{name}_precision": ratio(shared, len(predicted)),
        f"{name}_recall": ratio(shared, len(true)),
        f"{name}_f1": ratio(2 * shared, len(predicted) + len(true)),
    }


def _by_hint(truth: Truth, judged: Sequence[Judged], settings: DiscoverySettings) -> Row:
    row: Row = {}
    if truth.hinted:
        hinted = counts_of([pair for pair in judged if pair.pair in truth.hinted])
        row["hinted_recall"] = hinted.scores(settings.alpha, settings.beta).recall
    if truth.edges - truth.hinted:
        rest = counts_of([pair for pair in judged if pair.pair not in truth.hinted])
        precision, recall, f1, _ = rest.scores(settings.alpha, settings.beta)
        row |= {"unhinted_precision": precision, "unhinted_recall": recall, "unhinted_f1": f1}
    return row


def _structure(truth: Truth, predicted: set[Edge]) -> Row:
    kinds = Counter(map(truth.kind_of, predicted - truth.edges))
    row: Row = {
        "shd": len(_skeleton(predicted ^ truth.edges)),
        "optimism": len(predicted) / len(truth.edges) if truth.edges else None,
        "acyclic": _is_acyclic(predicted),
        **{f"fp_{kind}": kinds[kind] for kind in get_args(FalseEdge)},
    }
    return row | _intervention_distances(truth, predicted) if row["acyclic"] else row


def _is_acyclic(edges: Collection[Edge]) -> bool:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for source, target in edges:
        sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True


def _intervention_distances(truth: Truth, predicted: set[Edge]) -> Row:
    import gadjid
    import numpy as np

    index = {name: position for position, name in enumerate(truth.nodes)}
    true, guess = np.zeros((2, len(index), len(index)), dtype=np.int8)
    for matrix, edges in ((true, truth.edges), (guess, predicted)):
        for source, target in edges:
            matrix[index[source], index[target]] = 1
    return {
        name: distance(true, guess, edge_direction="from row to column")[1]
        for name, distance in (("sid", gadjid.sid), ("aid", gadjid.ancestor_aid))
    }


def _calibration(judged: Sequence[Judged]) -> Row:
    given = [
        (edge, no_edge, is_edge)
        for _, edge, no_edge, is_edge, _ in judged
        if edge is not None and no_edge is not None
    ]
    if not given:
        return {}
    excess = [0.0] * CALIBRATION_BINS
    for edge, _, is_edge in given:
        excess[min(int(edge * CALIBRATION_BINS), CALIBRATION_BINS - 1)] += edge - is_edge
    return {
        "incoherence": fmean(abs(edge + no_edge - 1) for edge, no_edge, _ in given),
        "brier": fmean((edge - is_edge) ** 2 for edge, _, is_edge in given),
        "calibration_error": sum(map(abs, excess)) / len(given),
    }

"""A trial's columns, from its stored probabilities, and the trial in words and as a drawing."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from statistics import fmean
from typing import NamedTuple

from causalsweep.core.text import count
from causalsweep.graphs.algorithms.dag import Dag, Edge
from causalsweep.task_api.case import MOST_NODES_DRAWN, Drawing, EdgeMark, Outcome, compared
from causalsweep.task_api.layout import Axis, Row
from causalsweep.tasks.discovery.case import DiscoveryCase
from causalsweep.tasks.discovery.evidence import Recipe
from causalsweep.tasks.discovery.scoring import Counts, Decision, Truth, decide, ratio, tally
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.graph_task import GRAPH_COLUMNS

CALIBRATION_BINS = 10
LOSSES = ("unparsed", "truncated", "refused", "too_long")

MAX_EDGES_LISTED = 50
DOUBTS_PER_NODE = 2
"""More uncertain pairs than this would hide the graph, so drawings keep to the likeliest."""

OVERLAP = ("precision", "recall", "f1")
FALSE_EDGES = ("fp_reversed", "fp_indirect", "fp_confounded", "fp_unrelated")
_USUAL = asdict(Recipe(dropped=0, noise=0))
EVIDENCE = tuple(_USUAL)
EVIDENCE_AXES = [Axis(name, report="none", main=False, usual=_USUAL[name]) for name in EVIDENCE]

PAIR_COLUMNS = {
    "source": str,
    "target": str,
    "p_edge": float,
    "p_no_edge": float,
    "is_edge": bool,
    "hinted": bool,
}

# docs/discovery.md defines each.
COLUMNS = {
    **GRAPH_COLUMNS,
    **dict(zip(EVIDENCE, (str, int, float, float, int), strict=True)),
    "edges": int,
    "density": float,  # true edges per unordered pair
    "edge_probability": float,  # the `density` setting that a random DAG was drawn with
    "hinted_edges": int,
    "colliders": int,  # nodes with two parents or more
    "most_neighbours": int,
    "has_truth": bool,
    "treatment": str,
    "outcome": str,
    "records_file": str,
    **dict.fromkeys((counted.name for counted in fields(Counts)), int),
    "abstained": int,  # ue + un - missing
    "abstained_share": float,
    "missing_share": float,
    "coverage": float,
    **dict.fromkeys((*OVERLAP, "accuracy"), float),
    **{f"{kind}_{name}": float for kind in ("classical", "skeleton") for name in OVERLAP},
    "hinted_recall": float,
    **{f"unhinted_{name}": float for name in OVERLAP},
    # These are null, not 0, for a trial with no answer: 0 would be their best value.
    "shd": int,
    "acyclic": bool,
    "sid": int,
    "aid": int,
    "optimism": float,
    "incoherence": float,
    "brier": float,
    "calibration_error": float,
    **dict.fromkeys(FALSE_EDGES, int),
    # Calls that left all their pairs missing.
    **{f"{status}_calls": int for status in LOSSES},
}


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
    counts, weights = counts_of(judged), (settings.alpha, settings.beta)
    row = lost | vars(counts.scores(*weights))
    row |= {"abstained": counts.abstained, "coverage": counts.coverage}
    row["abstained_share"] = counts.abstained / len(judged)
    row["missing_share"] = counts.missing / len(judged)
    row |= _overlap("classical", predicted, truth.edges)
    row |= _overlap("skeleton", _skeleton(predicted), _skeleton(truth.edges))
    if truth.hinted:
        hinted = counts_of(pair for pair in judged if pair.pair in truth.hinted)
        row["hinted_recall"] = hinted.scores(*weights).recall
    if truth.edges - truth.hinted:
        rest = counts_of(pair for pair in judged if pair.pair not in truth.hinted).scores(*weights)
        row |= {f"unhinted_{name}": getattr(rest, name) for name in OVERLAP}
    if outcome.answer is not None:
        row |= _structure(truth, predicted) | _calibration(judged)
    return row


def pair_rows(case: DiscoveryCase, outcome: Outcome) -> Iterator[Row]:
    """A row for each ordered pair, in real names. A trial with no answer has none."""
    if outcome.answer is None:
        return
    truth, answer = case.truth, outcome.answer
    for pair, edge, no_edge in zip(truth.pairs, answer["p_edge"], answer["p_no_edge"], strict=True):
        marks = pair in truth.edges if truth.is_known else None, pair in truth.hinted
        yield dict(zip(PAIR_COLUMNS, (*pair, edge, no_edge, *marks), strict=True))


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


def counts_of(judged: Iterable[Judged]) -> Counts:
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


def _structure(truth: Truth, predicted: set[Edge]) -> Row:
    import gadjid
    import numpy as np

    kinds = Counter(f"fp_{truth.kind_of(edge)}" for edge in predicted - truth.edges)
    row: Row = {
        "shd": len(_skeleton(predicted ^ truth.edges)),
        "optimism": len(predicted) / len(truth.edges) if truth.edges else None,
        "acyclic": not Dag.of(truth.nodes, predicted).has_cycle(),
        **{kind: kinds[kind] for kind in FALSE_EDGES},
    }
    if row["acyclic"]:
        true, guess = (
            np.array([[(a, b) in edges for b in truth.nodes] for a in truth.nodes], np.int8)
            for edges in (truth.edges, predicted)
        )
        for name, distance in ("sid", gadjid.sid), ("aid", gadjid.ancestor_aid):
            row[name] = distance(true, guess, edge_direction="from row to column")[1]
    return row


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


def explain(case: DiscoveryCase, outcome: Outcome, settings: DiscoverySettings) -> list[str]:
    truth = case.truth
    unknown = "The true graph is unknown, so this trial is not scored."
    lines = [_listing("True edges", truth.edges) if truth.is_known else unknown]
    if case.nodes != truth.nodes:
        codes = (f"{code} = {name}" for code, name in zip(case.nodes, truth.nodes, strict=True))
        lines.append(f"Shown as: {', '.join(codes)}.")
    if truth.hinted:
        lines.append(_listing("Hinted edges", truth.hinted))
    for status, calls in lost_calls(outcome).items():
        lines.append(f"{count(calls, f'{status} call')} left pairs missing.")
    if outcome.notes.get("no_logprobs"):
        lines.append("The server sent no log-probabilities. Use this model without `logprobs`.")
    if outcome.answer is None:
        return [*lines, f"There is no answer: the trial's status is {outcome.status}."]

    judged = judge(truth, outcome, settings.threshold)
    counts = counts_of(judged)
    decided = f"{count(counts.tp, 'true edge')} found, {counts.fp:,} false, {counts.fn:,} denied"
    lines.append(
        f"At threshold {settings.threshold:g}: "
        f"{decided if truth.is_known else count(counts.fp, 'edge')}; "
        f"{count(counts.abstained, 'pair')} uncertain, {counts.missing:,} missing."
    )
    kinds: dict[str, list[Edge]] = {}
    for pair in judged:
        if kind := _kind(truth, pair):
            kinds.setdefault(kind, []).append(pair.pair)
    return lines + [_listing(kind, pairs) for kind, pairs in sorted(kinds.items())]


def draw(case: DiscoveryCase, outcome: Outcome, settings: DiscoverySettings) -> Drawing | None:
    truth = case.truth
    if len(truth.nodes) > MOST_NODES_DRAWN:
        return None
    names = zip(truth.nodes, case.nodes, strict=True)
    label = {real: real if shown == real else f"{real} ({shown})" for real, shown in names}
    judged = judge(truth, outcome, settings.threshold)
    marks: dict[Edge, EdgeMark] = dict.fromkeys(truth.edges, "")
    if outcome.answer:
        for pair in sorted(judged, key=lambda pair: -(pair.p_edge or 0)):
            if pair.decision in ("uncertain", "missing") and not pair.is_edge:
                marks[pair.pair] = "uncertain"
            elif (is_said := pair.decision == "edge") or pair.is_edge:
                marks[pair.pair] = compared(is_said, pair.is_edge) if truth.is_known else ""
        doubts = [pair for pair, mark in marks.items() if mark == "uncertain"]
        for unlikely in doubts[DOUBTS_PER_NODE * len(label) :]:
            del marks[unlikely]
    edges = [(label[a], label[b], marks[a, b]) for a, b in truth.pairs if (a, b) in marks]
    return Drawing(list(label.values()), edges)


def _kind(truth: Truth, pair: Judged) -> str | None:
    if not truth.is_known:
        return {"edge": "Edges", "uncertain": "Uncertain pairs"}.get(pair.decision)
    if pair.is_edge:
        return {
            "no_edge": "True edges denied",
            "uncertain": "True edges left uncertain",
            "missing": "True edges with no usable probability",
        }.get(pair.decision)
    if pair.decision == "uncertain":
        return "Uncertain pairs with no true edge, which lower precision"
    return f"False edges, {truth.kind_of(pair.pair)}" if pair.decision == "edge" else None


def _listing(heading: str, edges: Collection[Edge]) -> str:
    listed = [f"{source} -> {target}" for source, target in sorted(edges)[:MAX_EDGES_LISTED]]
    if len(edges) > len(listed):
        listed.append(f"and {len(edges) - len(listed):,} more")
    return f"{heading} ({len(edges):,}): {', '.join(listed) or 'none'}."

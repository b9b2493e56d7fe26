"""Causal discovery: the model sees the variables, and judges every ordered pair."""

from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

from causalsweep.core.asking import Strategy
from causalsweep.task_api.layout import Metric
from causalsweep.task_api.task import Frame, Task
from causalsweep.tasks.discovery.case import DiscoveryCase
from causalsweep.tasks.discovery.columns import COLUMNS, EVIDENCE_AXES, PAIR_COLUMNS
from causalsweep.tasks.discovery.measures import draw, explain, pair_rows, score
from causalsweep.tasks.discovery.series import DiscoveryPool, notices
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.discovery.strategies import all_pairs, by_source, from_template, pairwise
from causalsweep.tasks.graph_task import EDGE_PROBABILITY, GRAPH_AXES, GraphTask

_ABBREVIATIONS = ("shd", "sid", "aid", "tp", "fp", "fn", "tn", "ue", "un", "pc", "ges")

_MEANINGS = {
    "precision": "Of the claimed edges, the share that are true. Uncertain pairs count in part.",
    "recall": "Of the true edges, the share that were found. Uncertain pairs count in part.",
    "f1": "The harmonic mean of precision and recall.",
    "coverage": "The share of pairs that were decided.",
    "abstained_share": "The share of pairs that the model left uncertain.",
    "missing_share": "The share of pairs that got no usable probability.",
    "missing": "Pairs that got no usable probability.",
    "tp": "True edges that were found.",
    "fp": "Edges that were claimed and are false.",
    "fn": "True edges that were denied.",
    "tn": "Pairs with no edge that were rightly denied.",
    "ue": "True edges that were left uncertain.",
    "un": "Pairs with no edge that were left uncertain.",
    "fp_reversed": "False edges from a node to one of its ancestors.",
    "fp_indirect": "False edges from a node to a descendant.",
    "fp_confounded": "False edges between nodes that only share an ancestor.",
    "fp_unrelated": "False edges between unrelated nodes.",
    "shd": "Structural Hamming distance: the pairs that differ from the true graph.",
    "sid": "Structural intervention distance, in pairs.",
    "aid": "Ancestor adjustment distance, in pairs.",
    "acyclic": "Whether the predicted graph has no cycle.",
    "optimism": "Predicted edges divided by true edges.",
    "incoherence": "How far P(edge) and P(no edge) are from adding up to 1.",
    "brier": "The mean squared error of P(edge).",
    "calibration_error": "The mean gap between P(edge) and how often such pairs are edges.",
    "threshold": "What a probability must pass for a pair to be decided.",
    "policy": "The name of this pair of weights, alpha and beta.",
    "from": "The lowest P(edge) of the bin.",
    "to": "The highest P(edge) of the bin.",
    "pairs": "The number of pairs in the bin.",
    "stated": "The mean P(edge) that the model gave those pairs.",
    "observed": "The share of those pairs that are edges.",
    "alpha": "The weight of uncertainty on a pair with no edge.",
    "beta": "The weight of uncertainty on a true edge.",
    **{
        f"{kind}_{measure}": f"The usual measure of the {edges}. An uncertain pair is no edge."
        for kind, edges in (("classical", "directed edges"), ("skeleton", "undirected edges"))
        for measure in ("precision", "recall", "f1")
    },
}


def _exhibits(results: Any) -> Iterable[Any]:
    from causalsweep.tasks.discovery.exhibits.tables import exhibits  # planning needs no polars

    return exhibits(results)


class _DiscoveryTask(GraphTask[DiscoveryCase, DiscoverySettings]):
    """A trial judges every pair, and not just one question."""

    correct_noun = "correct pair"
    rivals = ("pc", "ges")
    shares = ("abstained_share", "missing_share")
    losses: ClassVar = {
        "missing_share": "Many pairs got no probability, and count as uncertain: {}."
    }
    words: ClassVar = {word: word.upper() for word in _ABBREVIATIONS}

    @property
    def frames(self) -> dict[str, Frame]:
        name = "pairs" if self.name == "discovery" else f"{self.name}_pairs"
        return {name: Frame(PAIR_COLUMNS, pair_rows)}

    def from_template(self, template: str) -> Strategy:
        return partial(from_template, template)


TASK: Task[DiscoveryCase, DiscoverySettings] = _DiscoveryTask(
    name="discovery",
    title="Causal discovery",
    settings=DiscoverySettings,
    series=DiscoveryPool.series,
    notices=notices,
    strategies={"all_pairs": all_pairs, "by_source": by_source, "pairwise": pairwise},
    # No one reply can name every graph's pairs, but no strategy stops at a call that it can't read.
    placeholder='{"probability": 0.5}',
    score=score,
    restore=DiscoveryCase.restore,
    from_first_reply=DiscoveryCase.from_first_reply,
    explain=explain,
    draw=draw,
    columns=COLUMNS,
    axes=(*GRAPH_AXES, *EVIDENCE_AXES, EDGE_PROBABILITY),
    metrics=(
        Metric("f1", "F1", harmonic_mean_of=("precision", "recall")),
        Metric("precision", compared=False, beside_headline=False),
        Metric("recall", compared=False, beside_headline=False),
        Metric("coverage", compared=False),
        Metric("accuracy", beside_headline=False),
    ),
    features=("edges", "colliders", "most_neighbours"),
    scored_if="has_truth",
    unit="graphs",
    more_cases="Add `graphs` or `sizes`",
    correct=("tp", "tn"),
    meanings=_MEANINGS,
    scoring=("threshold", "alpha", "beta"),
    scoring_note=(
        "Threshold {threshold:g}, α = {alpha:g}, β = {beta:g}, unless a column says otherwise."
    ),
    exhibits=_exhibits,
)

"""The true graph, the decision on each pair, and the scores of Patel et al. (2026)."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from numbers import Real
from typing import Any, Literal

from causalsweep.core.errors import Problems
from causalsweep.graphs.algorithms.dag import Dag, Edge, reach
from causalsweep.graphs.network import Network

Decision = Literal["edge", "no_edge", "uncertain", "missing"]
DECISIONS = ("edge", "no_edge", "uncertain")

POLICIES: Mapping[str, tuple[float, float]] = {
    "balanced": (0.5, 0.5),
    "decisive": (1.0, 1.0),
    "prefers_abstaining": (0.8, 0.4),
    "prefers_guessing": (0.4, 0.8),
    "aggressive": (0.2, 0.8),
    "conservative": (0.8, 0.2),
}
"""The publication's named settings of (alpha, beta)."""


@dataclass(frozen=True)
class Truth:
    nodes: tuple[str, ...]
    """The observed variables, in the order that the prompt lists them."""
    edges: frozenset[Edge]
    hinted: frozenset[Edge] = frozenset()
    hidden_causes: tuple[tuple[str, ...], ...] = ()
    """For each latent common cause, the observed variables that it affects directly."""
    edge_probability: float | None = None
    is_known: bool = True
    """If not, `edges` is empty, and the case is not scored."""
    effect: Edge | None = None
    """The treatment and the outcome that the user asks about, where the graph is unknown."""

    @cached_property
    def id(self) -> str:
        content = [sorted(self.nodes), sorted(self.edges), self.hidden_causes]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    @property
    def pairs(self) -> list[Edge]:
        return list(permutations(self.nodes, 2))

    def kind_of(self, false_edge: Edge) -> str:
        """How the ends of a pair that is not an edge are related."""
        (source, above_source), (target, above_target) = (self._lineage[end] for end in false_edge)
        if target & above_source:
            return "reversed"
        if source & above_target:
            return "indirect"
        return "confounded" if above_source & above_target else "unrelated"

    @cached_property
    def dag(self) -> Dag:
        """The observed variables, and after them a node for each hidden cause."""
        # No real name holds a line break, so these can't clash with one.
        hidden = {f"\n{number}": effects for number, effects in enumerate(self.hidden_causes)}
        hidden_edges = [(cause, effect) for cause in hidden for effect in hidden[cause]]
        return Dag.of([*self.nodes, *hidden], [*self.edges, *hidden_edges])

    @cached_property
    def _lineage(self) -> dict[str, tuple[int, int]]:
        """Each variable's own bit, and the mask of its ancestors, hidden ones included."""
        bits = {name: 1 << node for node, name in enumerate(self.nodes)}
        return {name: (bit, self.dag.ancestors(bit)) for name, bit in bits.items()}


def without_latents(network: Network) -> tuple[Network, tuple[tuple[str, ...], ...]]:
    """The graph on the observed variables, and the effects of each latent common cause.

    A path through latent nodes alone is an edge, since no listed variable mediates it.
    """
    if not network.latent:
        return network, ()
    dag = Dag.of(network.nodes, network.edges)
    latent = dag.mask(network.latent)
    onward = [children if latent >> node & 1 else 0 for node, children in enumerate(dag.children)]
    effects = {
        name: tuple(sorted(dag.named(reach(onward, children) & ~latent)))
        for name, children in zip(dag.names, dag.children, strict=True)
    }
    observed = tuple(dag.named((1 << len(dag.names)) - 1 & ~latent))
    edges = tuple((cause, effect) for cause in observed for effect in effects[cause])
    shared = sorted({effects[cause] for cause in network.latent if len(effects[cause]) > 1})
    return replace(network, nodes=observed, edges=edges, tables={}, latent=()), tuple(shared)


@dataclass(frozen=True)
class Counts:
    """Ordered pairs by decision and truth, or polars columns of such counts.

    Missing pairs are also in `ue` and `un`.
    """

    tp: int
    fp: int
    fn: int
    tn: int
    ue: int
    un: int
    missing: int

    @property
    def abstained(self) -> int:
        """Pairs that the model gave both probabilities for, and left uncertain."""
        return self.ue + self.un - self.missing

    @property
    def coverage(self) -> float:
        decided = self.tp + self.fp + self.fn + self.tn
        return ratio(decided, decided + self.ue + self.un)

    def scores(self, alpha: float, beta: float) -> "DiscoveryScore":
        """Uncertainty costs `alpha` of an error on a non-edge, and `beta` of one on a true edge."""
        tp, fp, fn, tn, ue, un = self.tp, self.fp, self.fn, self.tn, self.ue, self.un
        precision, recall = ratio(tp, tp + fp + alpha * un), ratio(tp, tp + fn + beta * ue)
        f1 = ratio(2 * precision * recall, precision + recall)
        accuracy = ratio(tp + tn, tp + tn + fp + fn + alpha * un + beta * ue)
        return DiscoveryScore(tp, fp, fn, tn, ue, un, self.missing, precision, recall, f1, accuracy)


@dataclass(frozen=True)
class DiscoveryScore(Counts):
    precision: float
    recall: float
    f1: float
    accuracy: float


def score_discovery(
    dag: Any,
    p_edge: Mapping[tuple[Any, Any], float | None],
    p_no_edge: Mapping[tuple[Any, Any], float | None],
    threshold: float = 0.7,
    alpha: float = 0.5,
    beta: float = 0.5,
) -> DiscoveryScore:
    """Score two probabilities per ordered pair `(a, b)` against `dag`, a `networkx.DiGraph`.

    A pair without a number in [0, 1] in both mappings is missing, and counts as uncertain.
    """
    problems = Problems()
    for name, value in {"threshold": threshold, "alpha": alpha, "beta": beta}.items():
        if probability(value) is None:
            problems.add(f"{name} is {value!r}. Give a number from 0 to 1.")
    for name, given in {"p_edge": p_edge, "p_no_edge": p_no_edge}.items():
        for key in given:
            if not (isinstance(key, tuple) and len(key) == 2 and all(end in dag for end in key)):
                problems.add(f"{name} has the key {key!r}. Use pairs (a, b) of the graph's nodes.")
                break
    problems.raise_if_any()
    judged = []
    for pair in permutations(dag, 2):
        edge, no_edge = probability(p_edge.get(pair)), probability(p_no_edge.get(pair))
        judged.append((decide(edge, no_edge, threshold), dag.has_edge(*pair)))
    return tally(judged).scores(alpha, beta)


def decide(p_edge: float | None, p_no_edge: float | None, threshold: float) -> Decision:
    if p_edge is None or p_no_edge is None:
        return "missing"
    if (p_edge > threshold) == (p_no_edge > threshold):
        return "uncertain"
    return "edge" if p_edge > threshold else "no_edge"


def tally(pairs: Iterable[tuple[Decision, bool]]) -> Counts:
    """Count pairs, each given as its decision and whether it is a true edge."""
    seen = Counter(pairs)
    return Counts(
        tp=seen["edge", True],
        fp=seen["edge", False],
        fn=seen["no_edge", True],
        tn=seen["no_edge", False],
        ue=seen["uncertain", True] + seen["missing", True],
        un=seen["uncertain", False] + seen["missing", False],
        missing=seen["missing", True] + seen["missing", False],
    )


def probability(value: Any) -> float | None:
    """`value` if it is a number in [0, 1]."""
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    return float(value) if is_number and 0 <= value <= 1 else None


def ratio(part: float, whole: float) -> float:
    """0 for 0/0. It works on arrays too."""
    return part / (whole + (whole == 0))

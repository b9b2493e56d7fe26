"""The graph that a trial is scored against, in real names."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Literal

from causalsweep.graphs.algorithms.dag import Dag, Edge, reach
from causalsweep.graphs.network import Network

FalseEdge = Literal["reversed", "indirect", "confounded", "unrelated"]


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

    def kind_of(self, false_edge: Edge) -> FalseEdge:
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

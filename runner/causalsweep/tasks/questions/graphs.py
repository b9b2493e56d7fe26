"""The graphs that stories are told about: classic families, random DAGs and users' graphs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from random import Random
from typing import TypeVar

from causalsweep.graphs.algorithms.dag import Dag, Edge, pick, random_dag, shuffled

T = TypeVar("T")

FAMILIES = {
    "direct": "XY",
    "chain": "XM MY",
    "confounding": "ZX ZY XY",
    "mediation": "XM MY XY",
    "collider": "XC YC",
    "effect_and_collider": "XY XC YC",
    "hidden_confounding": "UX UY XY",
    "iv": "UX UY ZX XY",
    "invalid_iv": "UX UY ZX ZY XY",
    "front_door": "UX UY XM MY",
    "confounded_mediation": "ZX ZM ZY XM MY XY",
    "diamond": "XM XN MY NY",
    "two_confounders": "ZW ZX WX WY XY",
    "recanting_witness": "XL XM XY LM LY MY",
    "mediator_outcome_confounder": "ZM ZY XM MY XY",
    "hidden_mediator_outcome_confounder": "UM UY XM MY XY",
    "hidden_treatment_mediator_confounder": "UX UM XM MY XY",
    "m_bias": "UX UC VC VY XY",
}
"""Each pair of letters is an edge. U and V are unobserved."""


@dataclass(frozen=True, slots=True)
class Graph:
    family: str
    dag: Dag
    """Causes come before their effects."""
    latent: int
    x: int | None = None
    y: int | None = None

    @classmethod
    def of(
        cls,
        family: str,
        nodes: Iterable[str],
        edges: Sequence[Edge],
        latent: Iterable[str],
        ends: tuple[str | None, str | None] = (None, None),
    ) -> "Graph":
        sorter = TopologicalSorter({node: [a for a, b in edges if b == node] for node in nodes})
        sorter.prepare()
        order: list[str] = []
        while ready := sorted(sorter.get_ready()):
            order += ready
            sorter.done(*ready)
        dag = Dag.of(order, edges)
        x, y = (None if end is None else order.index(end) for end in ends)
        return cls(family, dag, dag.mask(latent), x, y)


def some(rng: Random, options: Sequence[T], count: int) -> list[T]:
    return [options[place] for place in shuffled(rng, len(options))[:count]]


def classic_graph(rng: Random, size: int) -> Graph:
    """A family, with further causes of one node and further effects until it has that size."""
    family = pick(rng, [name for name, text in FAMILIES.items() if len({*text} - {" "}) <= size])
    edges = [(pair[0], pair[1]) for pair in FAMILIES[family].split()]
    nodes = sorted({node for edge in edges for node in edge})
    latent = [node for node in nodes if node in "UV"]
    for extra in map(str, range(size - len(nodes))):
        observed = [node for node in nodes if node not in latent]
        if (kind := rng.random()) < 0.6:
            edges.append((extra, pick(rng, observed)))
            latent += [extra] * (kind < 0.25)
        else:
            edges += [(cause, extra) for cause in some(rng, observed, pick(rng, (1, 2)))]
        nodes.append(extra)
    return Graph.of(family, nodes, edges, latent, ("X", "Y"))


def random_graph(rng: Random, size: int) -> Graph:
    """Every node has an edge. Up to two are unobserved, and cause one or two observed nodes."""
    hidden = pick(rng, (0, 1, 1, 1 + (size > 4)))
    while True:
        dag = random_dag(rng, size - hidden, min(0.75, 2.6 / (size - hidden)))
        if all(up | down for up, down in zip(dag.parents, dag.children, strict=True)):
            break
    latent, edges = [f"U{number}" for number in range(hidden)], dag.edges()
    for node in latent:
        edges += [(node, child) for child in some(rng, dag.names, pick(rng, (1, 2, 2, 2)))]
    return Graph.of("random", [*dag.names, *latent], edges, latent)

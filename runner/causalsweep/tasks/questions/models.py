"""The graphs that stories are told about, and models that give exactly a story's numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, fsum
from random import Random

from causalsweep.graphs.algorithms.causal_model import Model, row_of
from causalsweep.graphs.algorithms.dag import Dag, members, pick, random_dag, some
from causalsweep.graphs.network import Network
from causalsweep.tasks.questions.queries import Monotone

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

Percents = Mapping[int, Sequence[int]]
"""For each observed node, how often it is 1 in each row of its `conditions`."""


@dataclass(frozen=True, slots=True)
class Graph:
    family: str
    dag: Dag
    """Causes come before their effects."""
    latent: int
    x: int | None = None
    y: int | None = None

    @classmethod
    def of(cls, network: Network) -> "Graph":
        left, order = set(network.nodes), list[str]()
        while roots := left - {effect for cause, effect in network.edges if cause in left}:
            order += sorted(roots)
            left -= roots
        dag, ends = Dag.of(order, network.edges), (network.treatment, network.outcome)
        x, y = (None if end is None else order.index(end) for end in ends)
        return cls(network.name, dag, dag.mask(network.latent), x, y)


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
    network = Network(family, tuple(nodes), tuple(edges), latent=tuple(latent))
    return Graph.of(replace(network, treatment="X", outcome="Y"))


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
    return Graph.of(Network("random", (*dag.names, *latent), tuple(edges), latent=tuple(latent)))


def conditions(dag: Dag, latent: int, node: int) -> list[int]:
    """The earlier observed nodes given which a node is independent of the other earlier ones.

    They are its parents, unless it has an unobserved one.
    """
    earlier = dag.ancestors((2 << node) - 1 & ~latent)
    families = [1 << member | dag.parents[member] for member in members(earlier)]
    reached, before = 1 << node, 0
    while reached != before:
        before = reached
        for family in families:
            if family & reached & (latent | 1 << node):
                reached |= family
    return list(members(reached & ~(latent | 1 << node)))


def fitted(
    model: Model, latent: int, monotone: Sequence[Monotone], percents: Percents | None = None
) -> tuple[Model, Percents] | None:
    """A model near this one that is `monotone` and gives exactly `percents`, if one is found.

    By default they are the model's own, rounded. Rounding alone could show numbers that no model
    of the graph gives, and that two right formulas turn into different answers.
    """
    tables, shown = list(model.p), {}
    near = Model(model.dag, tables, model.flipped)
    for node, parents in enumerate(model.parents):
        if model.dag.parents[node] & latent and not latent >> node & 1:
            mixtures = _mixtures(near, conditions(model.dag, latent, node), parents)
            own = [_percent(_dot(mixture, tables[node])) for mixture in mixtures]
            shown[node] = percents[node] if percents else own
            table = _nearest(tables[node], mixtures, [percent / 100 for percent in shown[node]])
            if table is None or not all(0.001 < p < 0.999 for p in table):
                return None
            tables[node] = table
        elif not latent >> node & 1:
            shown[node] = [_percent(p) for p in tables[node]]
    return (near, shown) if all(near.is_monotone(*pair) for pair in monotone if pair) else None


def _percent(p: float) -> int:
    return floor(p * 100 + 0.5 + 1e-7)  # a tie goes up, whatever the last bit is


def _mixtures(model: Model, shown: Sequence[int], parents: Sequence[int]) -> list[list[float]]:
    """For each row of `shown`, the distribution over the rows of `parents`."""
    weights = [[0.0] * (1 << len(parents)) for _ in range(1 << len(shown))]
    for state, weight in model.joint([*shown, *parents]).items():
        weights[row_of(shown, state)][row_of(parents, state)] += weight
    return [[weight / total for weight in row] for row in weights if (total := fsum(row))]


def _nearest(
    point: Sequence[float], rows: Sequence[Sequence[float]], targets: Sequence[float]
) -> Sequence[float] | None:
    """The nearest point whose product with each row is its target, by Gram-Schmidt.

    Plain floats give the same cases on every machine, which a linear algebra library might not.
    """
    basis: list[Sequence[float]] = []
    for row, target in zip(rows, targets, strict=True):
        direction = row
        for earlier in basis:
            direction = _moved(direction, earlier, -_dot(direction, earlier))
        miss, length = target - _dot(row, point), _dot(direction, direction) ** 0.5
        if length > 1e-4:
            basis.append([part / length for part in direction])
            point = _moved(point, basis[-1], miss / length)
        elif abs(miss) > 1e-11:
            return None
    return point


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return fsum(a * b for a, b in zip(first, second, strict=True))


def _moved(point: Sequence[float], direction: Sequence[float], by: float) -> list[float]:
    return [a + by * b for a, b in zip(point, direction, strict=True)]

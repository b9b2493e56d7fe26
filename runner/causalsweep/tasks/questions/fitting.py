"""The numbers that a story shows, and models that give exactly those numbers."""

from collections.abc import Mapping, Sequence
from math import floor, fsum

from causalsweep.graphs.algorithms.causal_model import Model, row_of
from causalsweep.graphs.algorithms.dag import Dag, members

Percents = Mapping[int, Sequence[int]]
"""For each observed node, how often it is 1 in each row of its `conditions`."""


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
    model: Model, latent: int, percents: Percents | None = None
) -> tuple[Model, Percents] | None:
    """A model near this one whose observed distribution is exactly `percents`, if one is found.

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
    return near, shown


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

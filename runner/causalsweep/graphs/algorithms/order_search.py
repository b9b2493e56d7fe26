"""Finds a linear Gaussian DAG from experiments, by a search over causal orders.

It is BOSS (Andrews et al., 2023) with the score of Hauser and Bühlmann (2012), in which a variable
pools the experiments that left it alone. It assumes that no cause is hidden.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, combinations
from math import log
from random import Random

import numpy as np

from causalsweep.graphs.algorithms.dag import members, shuffled
from causalsweep.graphs.algorithms.linear_system import Arrow, Matrix

_STARTS = 4
_DIGITS = 4
"""Scores are compared to this many places, so that no machine's rounding decides a tie."""


@dataclass(frozen=True)
class Experiment:
    """What a model is told of an experiment."""

    randomised: tuple[int, ...]
    units: int
    deviations: Matrix
    correlations: Matrix

    @classmethod
    def of(cls, randomised: Sequence[int], rows: Matrix) -> "Experiment":
        deviations, correlations = rows.std(axis=0, ddof=1), np.corrcoef(rows, rowvar=False)
        return cls(
            tuple(randomised), len(rows), deviations.round(2), np.array(correlations).round(2)
        )

    @property
    def covariance(self) -> Matrix:
        return self.correlations * np.outer(self.deviations, self.deviations)


class Regressions:
    """Regressions of one variable on the others. Sets of variables are bit masks."""

    def __init__(self, node: int, data: Sequence[Experiment]) -> None:
        own = [experiment for experiment in data if node not in experiment.randomised]
        self.node, self.units = node, sum(experiment.units for experiment in own)
        self.covariance = np.mean([experiment.covariance for experiment in own or data], axis=0)
        # Twice BIC's usual penalty, since no true effect is near zero.
        self._penalty = 2 * log(max(self.units, 2))
        self._fit, self._pruned = cache(self._fit_once), cache(self._prune)

    def best(self, allowed: int) -> tuple[float, int]:
        """The BIC of the best parents among those allowed, and those parents. Lower is better."""
        parents = 0
        while added := next((bit for bit in self._fit(parents)[1] if bit & allowed), 0):
            parents |= added
        return self._pruned(parents)

    def _prune(self, parents: int) -> tuple[float, int]:
        options = (parents, *(parents ^ 1 << parent for parent in members(parents)))
        score, kept = min((self._fit(option)[0], option) for option in options)
        return (score, kept) if kept == parents else self._pruned(kept)

    def _fit_once(self, parents: int) -> tuple[float, list[int]]:
        """The BIC, and the variables that would lower it as one more parent, best first."""
        left, node = self.covariance, self.node
        for parent in members(parents):
            left = left - np.outer(left[parent], left[parent] / left[parent, parent])
        variances = np.maximum(left.diagonal(), 1e-3)  # rounded correlations may not be consistent
        explained = np.minimum(left[node] ** 2 / (variances * variances[node]), 0.999)
        changes = (self.units * np.log1p(-explained) + self._penalty).round(_DIGITS).tolist()
        useful = sorted((change, other) for other, change in enumerate(changes) if change < 0)
        score = self.units * log(variances[node]) + self._penalty * parents.bit_count()
        return score, [1 << other for _, other in useful if other != node]


def search(data: Sequence[Experiment], known: Arrow | None = None) -> set[Arrow]:
    """The best DAG found from a few random orders. Directions that the data leave open are luck.

    `known` has a variable and one of its descendants.
    """
    size, rng = len(data[0].deviations), Random(0)
    fits = [Regressions(node, data) for node in range(size)]
    ends = (_improved(shuffled(rng, size), fits, known) for _ in range(_STARTS))
    return _arrows(min(ends, key=lambda order: round(sum(_scores(order, fits)), _DIGITS)), fits)


def in_order(order: Sequence[int], data: Sequence[Experiment]) -> set[Arrow]:
    """Each variable's best parents among those before it."""
    return _arrows(order, [Regressions(node, data) for node in range(len(order))])


def _before(order: Iterable[int]) -> list[int]:
    return list(accumulate((1 << node for node in order), initial=0))


def _arrows(order: Sequence[int], fits: Sequence[Regressions]) -> set[Arrow]:
    places = zip(order, _before(order), strict=False)
    return {(cause, node) for node, mask in places for cause in members(fits[node].best(mask)[1])}


def _scores(order: Sequence[int], fits: Sequence[Regressions], also: int = 0) -> list[float]:
    places = zip(order, _before(order), strict=False)
    return [fits[node].best(mask | also)[0] for node, mask in places]


def _improved(order: list[int], fits: Sequence[Regressions], known: Arrow | None) -> list[int]:
    """Moves each variable to its best place, until none has a better one."""
    if known:
        first, second = sorted(map(order.index, known))
        order[first], order[second] = known
    while True:
        start = order
        for node in start:
            rest = [other for other in order if other != node]
            gains = np.subtract(_scores(rest, fits), _scores(rest, fits, 1 << node))
            own = [fits[node].best(mask)[0] for mask in _before(rest)]
            totals = own + np.cumsum([0, *gains])
            if known and node == known[0]:
                totals[rest.index(known[1]) + 1 :] = np.inf
            elif known and node == known[1]:
                totals[: rest.index(known[0]) + 1] = np.inf
            changes = (totals - totals[order.index(node)]).round(_DIGITS)
            if changes[place := int(changes.argmin())] < 0:
                order = [*rest[:place], node, *rest[place:]]
        if order is start:
            return order


def undirected(arrows: set[Arrow], design: Iterable[Sequence[int]]) -> set[Arrow]:
    """The edges whose direction the experiments leave open (Hauser and Bühlmann's Theorem 18)."""
    shown = {(a, b) for chosen in design for a, b in arrows if (a in chosen) != (b in chosen)}
    joined, directed = arrows | {(b, a) for a, b in arrows}, set(arrows)

    def is_forced(a: int, b: int) -> bool:
        into_a, into_b = ({c for c, d in directed if d == end and c != a} for end in (a, b))
        return (
            any((c, b) not in joined for c in into_a)
            or any((c, a) not in joined or (a, c) in directed for c in into_b)
            or any(pair not in joined for pair in combinations(into_b - into_a, 2))
        )

    while loose := {arrow for arrow in directed - shown if not is_forced(*arrow)}:
        directed -= loose
    return arrows - directed
